import numpy as np
import pytest
from scipy import sparse

from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.kinds import node_columns
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from spikeloom.migrations.reading import reading_rules
from tests.graphs.readers.reading import events, features, labels, read, save

SHOP = "user_id,item_id,timestamp\n0,0,5\n1,0,6\n2,1,7\n"


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        (SHOP, {}, ("user:0", "item:0", 5)),
        ("Time,Customer ID,qty,Product ID\n5,0,3,0\n", {}, ("customer:0", "product:0", 5)),
        ("userId,movieId,rating,timestamp\n0,0,4.5,5\n", {}, ("user:0", "movie:0", 5)),
        ("0 0 5\n1 0 6\n", {"bipartite": True}, ("source:0", "target:0", 5)),
        (SHOP, {"one_kind": True}, ("0", "0", 5)),
        ("buyer,seller,time\n0,0,5\n", {}, ("0", "0", 5)),
        ("user,item,time\nann,pen,5\n", {}, ("ann", "pen", 5)),
    ],
)
def test_kinds(tmp_path, text, options, first):
    assert events(read(save(tmp_path, text), **options))[0] == first


def test_jodies_last_name_stands_for_a_list(tmp_path):
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"
    dataset = read(save(tmp_path, header + "0,0,0.0,0,0.1,0.2,0.3,0.4\n1,0,36.0,1,0.5,0.6,0.7,0.8\n"))
    assert events(dataset) == [("user:0", "item:0", 0), ("user:1", "item:0", 36)]
    assert "unused: 'state_label', 'comma_separated_list_of_features'" in dataset.notes[-1]


@pytest.mark.parametrize(
    "text",
    [
        "item_id,label\n0,a\n1,b\n",
        "node,label\nitem:0,a\nitem:1,b\n",
        "node,kind,label\n0,item,a\n1,Item,b\n",
        "kind,id,team\ntarget,0,a\ntarget,1,b\n",
    ],
)
def test_labels_say_which_kind_an_id_is(tmp_path, text):
    dataset = read(save(tmp_path, SHOP), labels=save(tmp_path, text, "labels.csv"))
    assert labels(dataset) == {"item:0": "a", "item:1": "b"}


def test_an_id_that_only_one_kind_has_needs_no_kind(tmp_path):
    assert labels(read_dataset(save(tmp_path, SHOP), DataSettings(), labels={2: "a"})) == {"user:2": "a"}


@pytest.mark.parametrize("given", [{"labels": {0: "a"}}, {"features": np.eye(3)}])
def test_an_id_of_either_kind_is_refused(tmp_path, given):
    with pytest.raises(InputError, match="'0' could be user:0 or item:0"):
        read_dataset(save(tmp_path, SHOP), DataSettings(), **given)


def test_features_say_which_kind_an_id_is(tmp_path):
    dataset = read(save(tmp_path, SHOP), features=save(tmp_path, "node,kind,p\n0,user,1\n0,item,2\n", "x.csv"))
    assert (features(dataset), dataset.warnings) == ({"user:0": [1], "item:0": [2]}, ())


def test_predictions_say_which_kind_an_id_is():
    assert node_columns(["user:0", "item:a:b"], ("user", "item")) == {"node": ["0", "a:b"], "kind": ["user", "item"]}
    assert node_columns(["user:0"], None) == {"node": ["user:0"]}


@pytest.mark.parametrize("later", ["7 1 9\n", "item,user,time\n1,7,9\n", "from,to,time\n7,1,9\n"])
def test_a_later_file_keeps_the_runs_kinds(tmp_path, later):
    earlier = Schema.from_json(read(save(tmp_path, SHOP)).schema.to_json())
    assert events(read_dataset(save(tmp_path, later), DataSettings(), earlier=earlier)) == [("user:7", "item:1", 9)]


def test_a_run_that_merged_the_kinds_goes_on_merging(tmp_path):
    dataset = read_dataset(save(tmp_path, SHOP), DataSettings(), earlier=Schema(reading=reading_rules(1)))
    assert dataset.ids == ("0", "1", "2")
    assert "the run has one kind of node" in dataset.warnings[0]


def test_two_numberings_without_a_header_are_warned_of(tmp_path):
    path = save(tmp_path, "".join(f"{n % 10 + 1} {n * 7 % 23 + 1}\n" for n in range(60)))
    assert "pass --bipartite" in read(path).warnings[0]
    assert read(path, one_kind=True).warnings == ()


def test_a_matrix_with_rows_and_columns_of_two_kinds():
    assert events(read(sparse.eye(1, 3), bipartite=True)) == [("source:0", "target:0", 0)]
