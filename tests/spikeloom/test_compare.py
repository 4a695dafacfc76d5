import re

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
from spikeloom.training.baselines.nodes import OrdinaryNetwork
from spikeloom.training.models import parse_settings
from tests.tables import SMALL, SMALL_FLAGS, command, graph_tables


def propagation_on(dataset, steps, hidden=()):
    rows = TemporalGraph(dataset.ids, dataset.source, dataset.target, steps, steps.max() + 1)
    history = EdgeHistory.of_rows(rows, np.zeros((len(steps), 0), int))
    return Propagation(history.without(hidden), dataset.labels, np.ones(2))


def test_a_run_is_compared_and_its_report_shows_the_table(run, graph_folder):
    quick = "majority", "logistic", "propagation", "tuned-propagation"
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
    predicted = (
        propagation_on(dataset, np.zeros(4, int)).predict(Split(np.array([0, 1]), np.array([3]), None), False).classes
    )
    assert [dataset.classes[label] for label in predicted[[2, 4, 5]]] == ["x", "y", "y"]


def test_propagation_is_tuned_on_validation_nodes_and_teaches_only_where_it_has_a_majority():
    # c and d each met a twice long ago, and b once lately. e met a and b at once, and f met only the hidden g.
    edges = pd.DataFrame({"source": list("aaaabbabga"), "target": list("ccddcdeefg")})
    steps = np.array([0, 0, 0, 0, 5, 5, 5, 5, 5, 5])
    dataset = read_dataset(edges, parse_settings({}), labels={"a": "x", "b": "y", "c": "y", "d": "x"})
    split = Split(np.array([0, 1]), np.array([2]), np.array([3]))
    propagation = propagation_on(dataset, steps, hidden=[6])
    assert propagation.tune(split)[0] == Weighting(fading=1)
    assert [propagation.predict(split, tunes).classes[3] for tunes in (False, True)] == [0, 1]
    assert propagation.teach(split).tolist() == [0, 1, 1, 1, -1, -1, -1]


def test_a_baselines_operations_worked_out_by_hand():
    model = OrdinaryNetwork("gru", parse_settings({"widths": 4, "fanouts": 2}), dimensions=3, classes=2, steps=2).eval()
    features = torch.ones(2, 1, 3, 3)
    features[0] = 0
    model(features)
    # One step has 6 inputs, one has 4 states before it, both have 3 products in 4 cells, and 8 states are read out.
    assert model.work == {"graded": 6 * 12 + 4 * 12 + 2 * 12 + 8 * 2, "host": 6}
