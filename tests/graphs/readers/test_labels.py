import shlex

import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from spikeloom.migrations.reading import reading_rules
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


@pytest.mark.parametrize("mark", ["unknown", "Unlabelled", "None", "?", "-1", "-999", "-9999.0", "-100"])
def test_marks_for_no_label_are_not_classes(tmp_path, mark):
    dataset = read_labelled(tmp_path, f"node,label\na,1\nb,2\nc,{mark}\n")
    assert labels(dataset) == {"a": "1", "b": "2"}
    assert f"{mark!r} is read as no label" in dataset.warnings[-1]


@pytest.mark.parametrize("classes", [("-1", "1"), ("fraud", "none"), ("-100", "100")])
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


def test_a_missing_code_beside_classes_of_both_signs(tmp_path):
    assert labels(read_labelled(tmp_path, "node,label\na,-1\nb,1\nc,-999\n")) == {"a": "-1", "b": "1"}


def test_a_run_that_took_a_missing_code_for_a_class_keeps_it(tmp_path):
    settings = DataSettings(labels=save(tmp_path, "node,label\na,0\nb,1\nc,-999\n", "labels.csv"))
    dataset = read_dataset(save(tmp_path, "a,b\nb,c\n"), settings, earlier=Schema(reading=reading_rules(5)))
    assert dataset.classes == ("-999", "0", "1")


@pytest.mark.parametrize(
    "text",
    [
        "user_id,fraud_label\na,x\nb,y\nc,x\n",
        "Customer Class,Region,Account Number\nx,north,a\ny,south,b\nx,south,c\n",
        "row_id,classSize,accountId,trueClass\n1,9,a,x\n2,8,b,y\n3,9,c,x\n",
        "name,user,predicted_label,label\nAl,a,y,x\nBo,b,y,y\nCy,c,y,x\n",
    ],
)
def test_the_words_in_a_header_decide(tmp_path, text):
    assert labels(read_labelled(tmp_path, text)) == {"a": "x", "b": "y", "c": "x"}


@pytest.mark.parametrize(
    "text",
    [
        "Account Number,age,is fraud\na,31,x\nb,45,y\nc,50,x\n",
        "user_id,type,fraud_label\na,p,x\nb,q,y\nc,q,x\n",
        "referrer_id,member_id,label\nb,a,x\na,b,y\na,c,x\n",
        "a,31,x\nb,45,y\nc,50,x\n",
    ],
)
def test_a_choice_is_left_to_the_user_with_the_likeliest_first(tmp_path, text):
    with pytest.raises(InputError, match="cannot tell") as refusal:
        read_labelled(tmp_path, text)
    first = shlex.split(str(refusal.value).split("--label-columns ")[1])[0]
    assert labels(read_labelled(tmp_path, text, label_columns=first)) == {"a": "x", "b": "y", "c": "x"}


@pytest.mark.parametrize("header", ["", "label\n"])
@pytest.mark.parametrize(("edges", "first"), [("0,1\n1,3\n", 0), ("1,2\n3,4\n", 1), ("2,3\n3,4\n", 1)])
def test_one_label_a_line(tmp_path, edges, first, header):
    dataset = read(save(tmp_path, edges), labels=save(tmp_path, header + "5\n5\n6\n7\n", "labels.txt"))
    assert labels(dataset) == {str(node): label for node, label in enumerate("5567", first)}


@pytest.mark.parametrize(
    ("edges", "text", "message"),
    [
        ("1,2\n2,3\n", "5\n5\n6\n6\n", "does not show which node the first is for"),
        ("0,1\n1,2\n", "0\n5\n6\n6\n", "does not show which node the first is for"),
        ("0,1\n1,4\n", "5\n5\n6\n6\n", "are not numbered from 0 or 1"),
        ("a,b\nb,c\n", "5\n5\n6\n", "are not numbered from 0 or 1"),
        ("0,1\n1,2\n", "5\n\n6\n6\n", "has empty lines"),
        ("0,1\n1,3\n", "node\n0\n1\n2\n3\n", "as if they were the ids"),
    ],
)
def test_labels_without_ids_must_fit_the_nodes_in_one_way(tmp_path, edges, text, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, edges), labels=save(tmp_path, text, "labels.txt"))
