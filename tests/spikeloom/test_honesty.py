"""A result that should not be trusted says so, and all the work is counted."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import Sequential

import spikeloom
from spikeloom.graphs import diffusion
from spikeloom.graphs.feature_cost import feature_operations
from spikeloom.nn import Linear, Neurons
from spikeloom.runs.folder import Run
from tests.networks import random_source
from tests.tables import SMALL, SMALL_FLAGS, command, graph_tables

EDGES, LABELS = graph_tables()
CLASSES = torch.arange(30) % 3


def warnings_of(summary):
    return "\n".join(summary["data"]["warnings"])


def voters():
    """Channel c fires neuron c of each layer, which votes for class c. Channel 3 is all but unused."""
    model = Sequential(Linear(4, 3), Neurons(), Linear(3, 3), Neurons(), Linear(3, 3))
    for linear in model[::2]:
        linear.weight.data = 1.2 * torch.eye(*linear.weight.shape)
        linear.bias.data.zero_()
    return model, 0.9 * torch.eye(4)[CLASSES].repeat(4, 1, 1)


def large_first_weight(model, samples):
    model[0].weight.data[0, 3] = 400
    samples[0, 0, 3] = 0.9


def huge_hidden_weight(model, samples):
    model[2].weight.data[0, 0] = 1e7


def large_readout_weight(model, samples):
    model[4].weight.data[0, 0] = 5_000


def outlying_sample(model, samples):
    samples[:, 0] *= 10_000


@pytest.mark.parametrize("spoil", [large_first_weight, huge_hidden_weight, large_readout_weight, outlying_sample])
def test_an_outlier_changes_no_answer(spoil, tmp_path):
    model, samples = voters()
    spoil(model, samples)
    spikeloom.convert_stack(model, samples, tmp_path, labels=CLASSES)
    summary = spikeloom.simulate(tmp_path)
    assert (summary["float"]["micro_f1"], summary["integer"]["micro_f1"], warnings_of(summary)) == (1, 1, "")
    assert summary["agreement"] == {"nodes": 30, "changed": 0}
    assert len(Run(tmp_path).manifest.notes) == 2


@pytest.mark.parametrize("labels", [None, CLASSES])
def test_answers_that_rounding_must_change_are_named_at_the_top_with_the_layer(labels, tmp_path):
    model, samples = voters()
    model[2].weight.data = 0.999 + 0.002 * torch.eye(3)  # the classes differ by less than 8 bits can hold
    model[3] = Neurons(threshold_decay=1, threshold_gain=0)
    spikeloom.convert_stack(model, samples, tmp_path, labels=labels)
    first_line = command("report", tmp_path).out.splitlines()[0]
    assert "answers differently from the float model on 20 of 30" in first_line
    assert "layer 2 (model[3])" in first_line
    page = (tmp_path / "report.html").read_text()
    assert page.index("layer 2 (model[3])") < page.index('class="cards"')


def test_a_good_run_has_no_warning(run):
    assert warnings_of(spikeloom.simulate(run)) == ""


def test_constant_features_and_one_answer_for_all_are_named(tmp_path):
    features = LABELS[["node"]].assign(height=5.0)
    found = warnings_of(spikeloom.train(EDGES, tmp_path, labels=LABELS, features=features, label_input="none", **SMALL))
    assert "the features are constant" in found
    assert "predicts one class" in found


def test_random_labels_do_not_beat_the_majority_even_with_their_column_among_the_features(tmp_path):
    random = np.random.default_rng(0)
    nodes = LABELS[["node"]].assign(y=random.random(240) < 0.3, noise=random.normal(size=240), flat=1)
    nodes.astype({"y": int}).to_csv(tmp_path / "nodes.csv", index=False)
    options = SMALL | {"epochs": 1, "learning_rate": 1e-5, "validation_ratio": 0.02, "schedule": "constant"}
    summary = spikeloom.train(
        EDGES, tmp_path / "run", labels=tmp_path / "nodes.csv", features=tmp_path / "nodes.csv", **options
    )
    for text in "'y'", "constant, and tell the network nothing: 'flat'", "chosen on only 5 validation nodes":
        assert text in warnings_of(summary)
    graph = Run(tmp_path / "run").data
    wrong = np.eye(2)[1 - graph.labels[graph.split.test]]
    assert "does not beat the majority class" in Run(tmp_path / "run").task.warnings(graph, graph.split.test, wrong)[0]


def test_the_count_for_features_follows_the_calls_that_build_them(monkeypatch):
    graph = random_source(window=3).graph
    counted = []
    average, whiten = diffusion._average, diffusion._whiten

    def counting_average(links, vectors, out):
        counted.append((len(links.neighbours) + len(out)) * out.shape[1])
        return average(links, vectors, out)

    def counting_whiten(vectors):
        rows, width = vectors.shape
        counted.append(2 * rows * width**2 + 6 * width**3)
        whiten(vectors)

    monkeypatch.setattr(diffusion, "_average", counting_average)
    monkeypatch.setattr(diffusion, "_whiten", counting_whiten)
    diffusion.diffusion_features(graph, 64, fading=(0, 2))
    assert sum(feature_operations("diffusion", graph, 64, (0, 2))) == pytest.approx(sum(counted) / 60, rel=0.02)


def test_the_features_work_stands_in_the_summary_the_comparison_and_the_report(run, graph_folder):
    summary = spikeloom.compare(graph_folder, run, models="propagation,mlp")
    by_snapshot = Run(run).manifest.description["feature_ops_by_snapshot"]
    rows = summary["comparison"]["models"]
    whole = pytest.approx(sum(by_snapshot))  # the last snapshot's features go on from all the earlier ones
    assert [rows[name]["feature_ops_per_node"] for name in ("spikenet", "propagation", "mlp")] == [whole, 0, whole]
    figure = f"{summary['energy']['feature_ops_per_node']:,.0f}"
    assert f"Features   {figure} multiply-adds" in command("report", run).out
    assert f"Building the features took {figure}" in (run / "report.html").read_text()


def test_predict_prints_no_score(run, graph_folder, tmp_path):
    spikeloom.simulate(run)
    lines = command("predict", run, graph_folder, "--out", tmp_path / "out.csv").out.splitlines()
    assert [line.split()[0] for line in lines] == ["Predicted", "Run"]


def test_a_column_that_may_be_a_weight_is_named_by_every_command(graph_folder, tmp_path):
    path = tmp_path / "edges.txt"
    EDGES.assign(time=np.arange(len(EDGES)) % 3 + 1).to_csv(path, sep=" ", header=False, index=False)
    run = tmp_path / "run"
    for line in (
        ["inspect", path],
        ["train", path, "--labels", graph_folder / "labels.csv", "--out", run, *SMALL_FLAGS],
        ["convert", run],
        ["simulate", run],
        ["verify", run, "--backend", "native"],
        ["report", run],
        ["predict", run, path, "--out", tmp_path / "out.csv"],
    ):
        result = command(*line)
        assert "--weight-column" in result.out + result.err, line


def test_a_bipartite_run_says_which_kind_each_id_is(tmp_path):
    edges = pd.DataFrame(
        {"user_id": EDGES["source"].str[1:], "item_id": EDGES["target"].str[1:], "time": EDGES["time"]}
    )
    labels = pd.DataFrame({"item_id": range(240), "label": np.arange(240) % 3})
    assert spikeloom.train(edges, tmp_path / "run", labels=labels, **SMALL)["data"]["nodes"] > 470
    for _ in range(2):
        spikeloom.predict(tmp_path / "run", pd.DataFrame([[7, 7, 2019]], columns=edges.columns), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")[["node", "kind"]].to_numpy().tolist() == [[7, "item"], [7, "user"]]


def test_features_given_for_known_nodes_are_named(tmp_path, caplog):
    features = LABELS[["node"]].assign(x=np.random.default_rng(0).normal(size=240))
    spikeloom.train(EDGES, tmp_path, labels=LABELS, features=features, **SMALL | {"epochs": 1})
    spikeloom.predict(tmp_path, EDGES, features=features)
    assert "known nodes are not used ('n0'" in caplog.text


def test_the_papers_preset_scales_each_snapshot_of_an_array_as_one_vector(tmp_path):
    edges = EDGES.assign(source=EDGES["source"].str[1:], target=EDGES["target"].str[1:])
    values = np.random.default_rng(0).normal([0, 1, 2], 1, (5, 240, 3)) * np.arange(1, 6)[:, None, None]
    np.save(tmp_path / "features.npy", values)
    options = SMALL | {"preset": "paper", "features": tmp_path / "features.npy", "epochs": 1}
    spikeloom.train(edges, tmp_path / "run", labels=np.arange(240) % 3, **options)
    expected = (values - values.mean((1, 2), keepdims=True)) / values.std((1, 2), keepdims=True)
    assert (Run(tmp_path / "run").data.whole.features == np.rint(expected * 32)).all()
