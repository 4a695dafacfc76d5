import pytest

from spikeloom.base.errors import InputError
from tests.graphs.readers.reading import labels, read, save


def read_labelled(folder, text, **options):
    return read(save(folder, "a,b,1\nb,c,2\n"), labels=save(folder, text, "labels.csv"), **options)


@pytest.mark.parametrize(
    "text",
    [
        "node,label\na,red\nb,blue\nz,red\n",
        "a\tred\nb\tblue\nz\tred\n",
        "person,team\na,red\nb,blue\nz,red\n",
        "Class;Age;ID\nred;1;a\nblue;2;b\n;3;c\nred;4;z\n",
        "node,label\na,red\nb,blue\nc,N/A\nz,red\na,red\n",
        "node,label\na,red\nb,blue\nz,red\nz,RED\na,red.\nz,\uff52\uff45\uff44\n",
    ],
)
def test_labels_as_users_save_them(tmp_path, text):
    dataset = read_labelled(tmp_path, text)
    assert dataset.ids == ("a", "b", "c", "z")
    assert dataset.classes == ("blue", "red")
    assert labels(dataset) == {"a": "red", "b": "blue", "z": "red"}


def test_whole_numbers_sort_as_numbers(tmp_path):
    assert read_labelled(tmp_path, "a,10.0\nb,9.0\nc,\n").classes == ("9", "10")


def test_na_is_a_class_among_other_codes(tmp_path):
    assert read_labelled(tmp_path, "node,label\na,EU\nb,NA\n").classes == ("EU", "NA")


def test_label_columns(tmp_path):
    text = "key,colour,size\na,red,big\n"
    assert labels(read_labelled(tmp_path, text, label_columns="key,size")) == {"a": "big"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node,label\na,x\nb,y\na,y\n", "line 4: node 'a' is labelled 'y' here and 'x' in line 2"),
        ("node,label\na,x\n,y\n", "line 3: the node id is missing"),
        ("node,label\na,x\nb\n", "line 3: the row is too short"),
        ("node,colour,size\na,red,big\n", "cannot tell the label"),
    ],
)
def test_wrong_labels(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"labels\.csv.*{message}"):
        read_labelled(tmp_path, text)


@pytest.mark.parametrize("mark", ["unknown", "Unlabelled", "None", "?", "-1"])
def test_marks_for_no_label_are_not_classes(tmp_path, mark):
    dataset = read_labelled(tmp_path, f"node,label\na,1\nb,2\nc,{mark}\n")
    assert labels(dataset) == {"a": "1", "b": "2"}
    assert f"{mark!r} is read as no label" in dataset.warnings[-1]


@pytest.mark.parametrize("classes", [("-1", "1"), ("fraud", "none")])
def test_a_mark_that_is_one_of_two_classes(tmp_path, classes):
    assert read_labelled(tmp_path, "node,label\na,{}\nb,{}\n".format(*classes)).classes == classes


def test_a_node_takes_one_label(tmp_path):
    with pytest.raises(InputError, match="a node takes one label"):
        read_labelled(tmp_path, "a 1\nb 2 3\nc 1\n")
    assert "a node takes one label" in read_labelled(tmp_path, "node,label\na,x\nb,x;y\n").warnings[-1]


def test_gephis_captions_are_not_classes(tmp_path):
    dataset = read_labelled(tmp_path, "Id,Label,timeset,modularity_class\na,Al,,0\nb,Bo,,1\nc,Cy,,0\nd,Di,,1\n")
    assert dataset.classes == ("0", "1")
    assert "unused: 'Label', 'timeset'" in "\n".join(dataset.notes)
