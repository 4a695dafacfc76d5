import numpy as np
import pytest

from spikeloom.base.errors import InputError
from tests.graphs.readers.reading import features, read, save


def read_table(folder, text):
    return read(save(folder, "a,b,1\nb,c,2\n"), features=save(folder, text, "features.csv"))


def read_array(folder, array, edges="0,1,1\n1,2,2\n"):
    np.save(folder / "x.npy", array)
    return read(save(folder, edges), features=str(folder / "x.npy"))


@pytest.mark.parametrize(
    "text",
    [
        "node,p,q\nb,0.5,1\na,1200.25,0\nz,9,9\n",
        "p,Account Number,q\n0.5,b,1\n1200.25,a,0\n",
        "b 0.5 1\na 1200.25 0\n",
        ",0,1\nb,0.5,1\na,1200.25,0\n",
        "p;Node;q\n0,5;b;1\n1.200,25;a;0\n",
        'id,p,q\nb,50%,TRUE\na,"1,200.25",FALSE\n',
        "id,city,p,label,q\nb,Oslo,0.5,1,1\na,Rome,1200.25,0,0\n",
    ],
)
def test_a_table_is_keyed_by_id(tmp_path, text):
    dataset = read_table(tmp_path, text)
    assert features(dataset) == {"a": [1200.25, 0], "b": [0.5, 1]}
    assert dataset.features.take(0, [dataset.ids.index("c")]).tolist() == [[0, 0]]


def test_names_follow_their_columns(tmp_path):
    dataset = read_table(tmp_path, "q,node,label,p\n1,a,0,2\n")
    assert (dataset.features.names, features(dataset)) == (("q", "p"), {"a": [1, 2]})
    assert "left out 'label'" in dataset.warnings[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node,p\na,1\nb,NaN\n", "line 3: the feature 'p' is 'NaN'"),
        ("node,p,q\na,1,1\nb,,1\n", "line 3: the feature 'p' is missing"),
        ("node,p\na,1\nb,1e99\n", "line 3: the feature 'p' is '1e99'"),
        ("node,p\na,1\nb,about 2\n", "line 3: the feature 'p' is 'about 2'"),
        ("node,p\na,1\na,2\n", "line 3: node 'a' has other features in line 2"),
        ("node,p\nx,1\n", "no row belongs to a node"),
    ],
)
def test_wrong_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"features\.csv.*{message}"):
        read_table(tmp_path, text)


def test_an_array_in_node_order_stays_on_disk(tmp_path):
    array = np.arange(44, dtype=np.float32).reshape(2, 11, 2)
    dataset = read_array(tmp_path, array, "".join(f"{10 - n},0,1\n" for n in range(10)))
    assert isinstance(dataset.features.values, np.memmap)
    assert features(dataset, step=1)["10"] == [42, 43]


def test_row_i_belongs_to_the_id_i(tmp_path):
    dataset = read_array(tmp_path, np.arange(4).reshape(4, 1), "3,1,1\n01,9,2\n")
    assert features(dataset) == {"1": [1], "3": [3]}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1.0], [np.nan], [2.0]]), "row 1, column 0: the feature is nan"),
        (np.zeros(3), r"not float64 of shape \[3\]"),
        (np.array([[{}]], dtype=object), "not a whole .npy array of numbers"),
    ],
)
def test_wrong_arrays(tmp_path, array, message):
    with pytest.raises(InputError, match=message):
        read_array(tmp_path, array)


def test_a_very_wide_table(tmp_path):
    header = ",".join(f"f{column}" for column in range(7_000))
    dataset = read_table(tmp_path, f"node,{header}\na" + ",0.1234567890123456789" * 7_000)
    assert dataset.features.shape == (1, 3, 7_000)
