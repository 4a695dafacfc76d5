"""The presets, and the options that they are made of."""

import numpy as np
import pytest
import torch

import spikeloom
from spikeloom import InputError
from spikeloom.graphs import deepwalk
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.runs.folder import Run
from spikeloom.tasks.nodes import splitting
from spikeloom.training import preparation
from spikeloom.training.models import parse_settings
from spikeloom.training.models.spikenet.presets import PRESETS
from tests.tables import SMALL, graph_tables


@pytest.fixture(autouse=True)
def short_deepwalk(monkeypatch):
    monkeypatch.setattr(deepwalk, "WALKS", 32)


@pytest.mark.parametrize("preset", [None, *PRESETS])
def test_the_test_nodes_labels_change_no_prediction(preset, tmp_path, monkeypatch):
    edges, labels = graph_tables()
    options = SMALL | {"preset": preset, "feature_size": 16}
    assert spikeloom.train(edges, tmp_path / "true", labels=labels, **options)["float"]["micro_f1"] > 0.8
    data = Run(tmp_path / "true").data
    is_test = labels["node"].isin(np.array(data.whole.graph.ids)[data.split.test])
    labels.loc[is_test, "label"] = np.random.default_rng(0).permutation(labels.loc[is_test, "label"].to_numpy())
    monkeypatch.setattr(splitting, "stratified_split", lambda *_: data.split)  # which follows the labels
    assert spikeloom.train(edges, tmp_path / "scrambled", labels=labels, **options)["float"]["micro_f1"] < 0.6
    assert spikeloom.predict(tmp_path / "true", edges).equals(spikeloom.predict(tmp_path / "scrambled", edges))


def test_sparse_does_no_graded_work_and_its_report_names_the_teacher(graph_folder, tmp_path):
    spikeloom.train(graph_folder, tmp_path, preset="sparse", **SMALL)
    summary = spikeloom.report(tmp_path)
    assert summary["energy"]["work_per_node"]["graded"] == 0
    assert summary["integer"]["micro_f1"] > 0.8
    assert "It also learned from 132 other nodes" in (tmp_path / "report.html").read_text()


def test_recent_snapshots_have_the_whole_timelines_diffusion_and_a_silent_input_is_named():
    edges, labels = graph_tables()
    dataset = read_dataset(edges, parse_settings({}), labels=labels)
    default, sparse, silent = (
        preparation.prepare(dataset, parse_settings(SMALL | options | {"features": "diffusion", "label_input": "none"}))
        for options in ({}, {"preset": "sparse"}, {"input_threshold": 3})
    )
    assert np.array_equal(sparse.whole.features, default.whole.features[-2:])
    assert sparse.warnings == ()
    assert "100% of the nodes have no feature large enough" in silent.warnings[0]


def test_an_inductive_teacher_knows_no_test_node():
    edges, labels = graph_tables()
    settings = parse_settings(SMALL | {"preset": "accurate", "inductive": True})
    prepared = preparation.prepare(read_dataset(edges, settings, labels=labels), settings)
    assert (prepared.pseudo_labels[prepared.split.test] == -1).all()
    assert (prepared.pseudo_labels[prepared.split.validation] >= 0).all()
    assert not prepared.seen.features[:, prepared.split.test].any()


def test_options_override_a_preset():
    settings = parse_settings({"preset": " Paper", "epochs": 3})
    assert (settings.epochs, settings.widths, settings.features) == (3, (128, 10), "deepwalk")
    for options, message in ({"model": "gsat"}, "preset is not an option"), ({"window": 2}, "takes no window"):
        with pytest.raises(InputError, match=message):
            parse_settings({"preset": "sparse"} | options)


@pytest.mark.parametrize("epochs", [1, 9])
def test_the_kept_network_is_as_sparse_as_asked(epochs, graph_folder, tmp_path):
    spikeloom.train(graph_folder, tmp_path, **SMALL | {"prune": 0.75, "epochs": epochs, "patience": 1})
    matrices = [torch.cat(layer.conv.terms()[:2]) for layer in spikeloom.load(tmp_path).model.layers]
    assert [(matrix == 0).double().mean() for matrix in matrices] == [0.75, 0.75]


def test_recent_snapshots_keep_every_edge_and_the_last_features(tmp_path):
    edges, labels = graph_tables()
    numbered = {column: edges[column].str[1:] for column in ("source", "target")}
    edges, labels = edges.assign(**numbered), labels.assign(node=labels["node"].str[1:])
    features = np.random.default_rng(0).normal(size=(5, 240, 4))
    summary = spikeloom.train(edges, tmp_path, labels=labels, features=features, recent_snapshots=2, **SMALL)
    assert summary["data"]["snapshots"] == 2
    assert Run(tmp_path).manifest.description["events_by_snapshot"] == [
        sum(edges["time"] < 2019),
        sum(edges["time"] == 2019),
    ]
    assert np.corrcoef(Run(tmp_path).data.whole.features[:, :, :4].ravel(), features[3:].ravel())[0, 1] > 0.99
    assert len(spikeloom.predict(tmp_path, edges, features=features)) == 240
