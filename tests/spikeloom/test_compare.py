import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import spikeloom
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.propagation import Propagation, Weighting
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import TemporalGraph
from spikeloom.tasks.nodes.boosting import spread_shares
from spikeloom.tasks.nodes.spreading import Spreading
from spikeloom.tasks.registry import TASKS, task_for
from spikeloom.training.baselines.nodes import OrdinaryNetwork
from spikeloom.training.models import parse_settings
from tests.tables import SMALL, SMALL_FLAGS, command, graph_tables


def history_of(dataset, steps):
    rows = TemporalGraph(dataset.ids, dataset.source, dataset.target, steps, steps.max() + 1)
    return EdgeHistory.of_rows(rows, np.zeros((len(steps), 0), int))


def propagated(dataset, history, split, tunes):
    spreading = Spreading(TASKS["nodes"], history, dataset.labels, dataset.classes, np.ones(2))
    return spreading.answer(split, tunes, by_time=True)[0].argmax(1).tolist()


def test_a_run_is_compared_and_its_report_shows_the_table(run, graph_folder):
    quick = "majority", "logistic", "propagation", "tuned-propagation", "boosting"
    first = command("compare", graph_folder, "--out", run, "--models", "MLP, gru", "--json").summary
    assert list(first["comparison"]["models"]) == ["spikenet", *quick, "mlp", "gru"]
    rows = spikeloom.compare(graph_folder, run, models=["propagation", "tuned-propagation", "graphsage"])["comparison"][
        "models"
    ]
    assert list(rows) == ["spikenet", *quick, "mlp", "graphsage", "gru"]
    assert rows.pop("majority")["micro_f1"] == pytest.approx(1 / 3)
    assert min(row["micro_f1"] for row in rows.values()) > 0.8
    assert rows["spikenet"]["micro_f1"] == first["integer"]["micro_f1"]
    assert rows["mlp"]["parameters"] == 9 * 16 + 17 * 8 + 9 * 3
    assert rows["gru"]["synaptic_ops_per_node"] > rows["spikenet"]["synaptic_ops_per_node"]
    assert "GraphSAGE" in (run / "report.html").read_text()


def test_a_loss_is_stated(graph_folder, tmp_path):
    untrained = *SMALL_FLAGS, "--epochs=1", "--learning-rate=1e-6", "--models=propagation"
    assert re.search("SpikeNet loses to: .*Label propagation", command("compare", graph_folder, *untrained).out)
    command("compare", graph_folder, "--out", tmp_path, *untrained)
    assert "The spiking network loses here" in (tmp_path / "report.html").read_text()


def test_what_cannot_be_compared_is_refused(run, graph_folder):
    for flags in ["--models=gat"], ["--model=gsat"], ["--out", run, "--seed=1"]:
        assert command("compare", graph_folder, *flags).status == 2
    edges, labels = graph_tables(seed=1)
    with pytest.raises(spikeloom.InputError, match="other data"):
        spikeloom.compare(edges, run, labels=labels, **SMALL)


def test_propagation_weighs_edges_by_their_events():
    edges = pd.DataFrame({"source": list("aabe"), "target": list("cccf")})
    dataset = read_dataset(edges, parse_settings({}), labels={"a": "x", "b": "y", "d": "y"})
    split = Split(np.array([0, 1]), np.array([3]), np.array([2, 4, 5]))
    predicted = propagated(dataset, history_of(dataset, np.zeros(4, int)), split, False)
    assert [dataset.classes[label] for label in predicted] == ["x", "y", "y"]


def test_propagation_is_tuned_on_validation_nodes_and_teaches_only_where_it_has_a_majority():
    # c and d each met a twice long ago, and b once lately. e met a and b at once, and f met only the hidden g.
    edges = pd.DataFrame({"source": list("aaaabbabga"), "target": list("ccddcdeefg")})
    steps = np.array([0, 0, 0, 0, 5, 5, 5, 5, 5, 5])
    dataset = read_dataset(edges, parse_settings({}), labels={"a": "x", "b": "y", "c": "y", "d": "x"})
    split = Split(np.array([0, 1]), np.array([2]), np.array([3]))
    history = history_of(dataset, steps).without([6])
    propagation = Propagation(history, dataset.labels, np.ones(2))
    assert propagation.tune(split)[0] == Weighting(fading=1)
    assert [propagated(dataset, history, split, tunes) for tunes in (False, True)] == [[0], [1]]
    assert propagation.teach(split).tolist() == [0, 1, 1, 1, -1, -1, -1]


def test_a_baselines_operations_worked_out_by_hand():
    model = OrdinaryNetwork("gru", parse_settings({"widths": 4, "fanouts": 2}), dimensions=3, classes=2, steps=2).eval()
    features = torch.ones(2, 1, 3, 3)
    features[0] = 0
    model(features)
    # One step has 6 inputs, one has 4 states before it, both have 3 products in 4 cells, and 8 states are read out.
    assert model.work == {"graded": 6 * 12 + 4 * 12 + 2 * 12 + 8 * 2, "host": 6}


def baseline_scores(edges, labels, names, **options):
    graph = spikeloom.read_graph(edges, labels=labels, feature_size=4, **options)
    task, truth = task_for(graph), graph.labels[graph.split.test]
    return [task.score(truth, task.baselines[name].run(None, graph, None).logits, graph.classes) for name in names]


def test_the_trees_find_classes_whose_neighbours_differ():
    ends = np.random.default_rng(0).integers(150, size=(2, 1_200))
    edges = pd.DataFrame({"source": 2 * ends[0], "target": 2 * ends[1] + 1})
    labels = {node: f"side {node % 2}" for node in range(300)}
    plain, trees = baseline_scores(edges, labels, ["propagation", "boosting"], train_ratio=0.4)
    assert plain["micro_f1"] < 0.5
    assert trees["micro_f1"] > 0.95


def test_tuned_propagation_stops_before_the_rounds_that_mislead():
    """Neighbours share a class, but many more unlabelled nodes each join the two classes."""
    random = np.random.default_rng(0)
    alike = 2 * random.integers(100, size=(2, 800)) + random.integers(2, size=800)
    bridges = np.tile(np.arange(200, 4_200), 2), 2 * random.integers(100, size=8_000) + np.arange(8_000) // 4_000
    edges = pd.DataFrame(np.hstack([alike, bridges]).T, columns=["source", "target"])
    labels = {node: f"side {node % 2}" for node in range(200)}
    plain, tuned = baseline_scores(edges, labels, ["propagation", "tuned-propagation"], train_ratio=0.4)
    assert plain["micro_f1"] < 0.5
    assert tuned["micro_f1"] > 0.9


@pytest.mark.parametrize("name", ["tuned-propagation", "boosting"])
def test_a_baseline_reads_no_test_label(name):
    edges, labels = graph_tables()
    graph = spikeloom.read_graph(edges, labels=labels, feature_size=4)
    changed = graph.labels.copy()
    changed[graph.split.test] = 0
    run = task_for(graph).baselines[name].run
    np.testing.assert_array_equal(run(None, graph, None).logits, run(None, replace(graph, labels=changed), None).logits)


def test_no_label_reaches_its_own_row_of_the_trees_table():
    edges, labels = graph_tables()
    graph = spikeloom.read_graph(edges, labels=labels, feature_size=4)
    node, changed = graph.split.train[0], graph.labels.copy()
    changed[node] = (changed[node] + 1) % 3
    before, after = (
        spread_shares(Propagation(graph.provenance.history, own, np.ones(3)), *graph.split[::2], graph)[0]
        for own in (graph.labels, changed)
    )
    np.testing.assert_array_equal(before[node], after[node])
    assert (before != after).any()


def test_a_baseline_gets_the_decision_rule():
    """Its logits are far too sure of the first class, which the held-out labels show."""
    random = np.random.default_rng(0)
    labels = (random.random(2_000) < 0.1).astype(int)
    logits = np.stack([np.full(2_000, 9.0), 4 * labels + random.normal(size=2_000)], 1)
    task = TASKS["nodes"].for_run({"class_weights": [1, 9]})
    answers = task.decided(logits[:1_000], logits[1_000:], labels[1_000:]).argmax(1)
    assert not logits.argmax(1).any()
    assert answers[labels[:1_000] == 1].mean() > 0.8
    assert answers[labels[:1_000] == 0].mean() < 0.1
