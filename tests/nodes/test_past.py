"""How many snapshots a network steps through."""

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom.base.errors import InputError
from spikeloom.runs.folder import Run
from tests.nodes.graphs import NODES, QUICK, communities, visitors
from tests.nodes.test_label_input import prepared


def score(run, edges, labels, **options):
    steps = spikeloom.train(edges, run, labels=labels, **QUICK | options)["data"]["steps"]
    return steps, spikeloom.simulate(run)["integer"]["micro_f1"]


def test_classes_that_only_the_order_of_events_reveals_keep_the_whole_past(tmp_path):
    steps, found = score(tmp_path / "default", *visitors())
    assert (steps, found > 0.95) == (20, True)
    assert score(tmp_path / "short", *visitors(), recent_snapshots=4)[1] < 0.65
    assert any("the order of early events may tell" in text for text in Run(tmp_path / "short").manifest.warnings)
    assert not Run(tmp_path / "default").manifest.warnings


def test_the_past_goes_back_as_far_as_it_adds_to_the_last_state():
    edges, labels = visitors(first_visit=11)
    hints = pd.DataFrame({"node": labels.index, "hint": labels.values + np.random.default_rng(0).normal(0, 0.7, NODES)})
    longer = pd.concat([edges.assign(time=edges["time"] + 20), edges[edges["time"] < 10]])
    settings = {"label_input": "none", "snapshots": "distinct"}
    graph = spikeloom.read_graph(longer, labels=labels, features=hints, recent_snapshots="auto", **settings)
    assert graph.snapshots == 10  # the visits begin 9 snapshots before the end
    assert graph.provenance.steps_count_alike


def test_communities_need_little_past_unless_the_user_asks_for_it():
    edges, labels = communities()
    graph = prepared(edges, labels, label_input="none")
    assert (graph.snapshots, graph.description["snapshots"], graph.provenance.steps_count_alike) == (4, 10, False)
    assert any("the last 4 of 10 snapshots" in note for note in graph.notes)
    for options in {"recent_snapshots": "ALL"}, {"window": 8}, {"preset": "paper", "features": "diffusion"}:
        assert prepared(edges, labels, **options).snapshots == 10
    assert prepared(edges, labels[:90]).snapshots == 10  # too few labels to choose by
    with pytest.raises(InputError, match="recent_snapshots"):
        prepared(edges, labels, recent_snapshots="some")


def test_a_short_past_resumes_and_moves_on(tmp_path):
    edges, labels = communities()
    early = edges[edges["time"] < 9]
    spikeloom.train(early, tmp_path / "old", labels=labels, label_input="none", **QUICK)
    assert spikeloom.train(early, tmp_path / "old", labels=labels, resume=True, epochs=11)["training"]["epochs"] == 11
    data = spikeloom.update(tmp_path / "old", edges, tmp_path / "new")["data"]
    assert (data["snapshots"], data["steps"]) == (9, 4)
    assert sum(Run(tmp_path / "new").manifest.description["events_by_snapshot"]) == len(edges)
