"""`--split FILE` and `--split time`."""

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.runs.folder import Run
from tests.tables import SMALL, graph_tables

EDGES, LABELS = graph_tables()
PARTS = pd.DataFrame({"node": LABELS["node"], "split": np.resize(["train", "val", "test", "train"], 240)})
BY_TIME = SMALL | {"split": "time", "train_ratio": 0.3, "validation_ratio": 0.06}


def parts_of(graph):
    return [sorted(np.array(graph.ids)[nodes]) for nodes in graph.split]


@pytest.mark.parametrize(
    "write",
    [
        lambda path: PARTS.to_csv(path, index=False),
        lambda path: PARTS.assign(split=PARTS["split"].str.upper()).to_csv(path, index=False, header=False, sep=";"),
        lambda path: PARTS.rename(columns={"node": "ID", "split": "Set"})[["Set", "ID"]].to_csv(path, sep="\t"),
        lambda path: pd.get_dummies(PARTS.set_index("node")["split"]).add_suffix("_mask").to_csv(path),
    ],
)
def test_a_split_file_is_used_as_given(tmp_path, write):
    write(tmp_path / "parts.csv")
    graph = spikeloom.read_graph(EDGES, labels=LABELS, split=tmp_path / "parts.csv", feature_size=4)
    assert parts_of(graph) == [sorted(PARTS["node"][PARTS["split"] == part]) for part in ("train", "val", "test")]


def test_what_a_split_leaves_out_is_named():
    parts = dict(PARTS.to_numpy()[1:]) | {"stranger": "test"}
    warnings = " ".join(spikeloom.read_graph(EDGES, labels=LABELS, split=parts, feature_size=4).warnings)
    assert "the graph lacks 1 node of it ('stranger')" in warnings
    assert "puts 1 labelled node in no part ('n0')" in warnings


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (EDGES, {"split": PARTS.replace("val", "later")}, "'later'; write train, validation or test"),
        (EDGES, {"split": pd.concat([PARTS, PARTS.assign(split="test")])}, "overlap"),
        (EDGES, {"split": PARTS, "train_ratio": 0.5}, "takes no train_ratio"),
        (EDGES, {"split": "parts.csv", "train_ratio": 0.5}, "takes no train_ratio"),
        (EDGES, {"split": "time", "inductive": True}, "takes no --inductive"),
        (EDGES.drop(columns="time"), {"split": "time"}, "needs times"),
        (EDGES, {"split": "time", "train_ratio": 0.9}, "no labelled node has its first event after that"),
    ],
)
def test_a_split_that_cannot_be_is_refused(edges, options, message):
    with pytest.raises(InputError, match=message):
        spikeloom.read_graph(edges, labels=LABELS, **options)


def test_the_test_nodes_come_after_the_cut(tmp_path):
    summary = spikeloom.train(EDGES, tmp_path, labels=LABELS, **BY_TIME)
    assert summary["float"]["micro_f1"] > 0.8
    first = EDGES.melt("time").groupby("value")["time"].min()
    train, validation, test = parts_of(spikeloom.load(tmp_path).graph)
    assert sorted(train + validation) == sorted(first.index[first < 2018])
    assert test == sorted(first.index[first >= 2018])


def test_a_count_of_snapshots_is_cut_at_the_share_itself():
    edges = EDGES.sort_values("time").assign(time=np.arange(2_000))
    provenance = spikeloom.read_graph(edges, labels=LABELS, split="time", train_ratio=0.33, snapshots=8).provenance
    assert provenance.timeline.starts[provenance.past] == 660


@pytest.mark.parametrize("options", [{}, {"preset": "sparse"}, {"features": "diffusion"}])
def test_later_events_change_nothing_that_training_reads(tmp_path, options):
    is_later = EDGES["time"] >= 2018
    other = EDGES.copy()
    other.loc[is_later, "target"] = np.random.default_rng(0).permutation(other["target"][is_later].to_numpy())
    runs = []
    for name, edges in ("one", EDGES), ("other", other):
        spikeloom.train(edges, tmp_path / name, labels=LABELS, **BY_TIME | options | {"epochs": 2})
        runs.append(Run(tmp_path / name))
    one, two = runs
    assert one.manifest.files["checkpoint.safetensors"] == two.manifest.files["checkpoint.safetensors"]
    assert one.manifest.decision_rule["calibration"] == two.manifest.decision_rule["calibration"]
    assert np.array_equal(one.data.seen.features, two.data.seen.features)
    assert not np.array_equal(one.data.whole.features, two.data.whole.features)


def test_a_class_with_no_training_node_is_named():
    parts = PARTS.assign(split=PARTS["split"].mask(LABELS["label"] == "red", "test"))
    warnings = spikeloom.read_graph(EDGES, labels=LABELS, split=parts).warnings
    assert any("no training node has the class 'red'" in warning for warning in warnings)


def test_an_attribute_that_is_no_number_is_named():
    edges = EDGES.assign(amount=["ca. 5", *range(len(EDGES) - 1)])
    warnings = spikeloom.read_graph(edges, labels=LABELS, attributes="amount").warnings
    assert any("row 0: 'amount' holds numbers, so 'ca. 5' counts as missing" in warning for warning in warnings)
