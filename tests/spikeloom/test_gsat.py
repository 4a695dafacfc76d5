import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
import torch_geometric

import spikeloom
from spikeloom import CheckFailedError, InputError
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from spikeloom.reporting.attention import attention_stages, sparsity
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import execute
from spikeloom.sim.lava_runner import LavaSynapses
from spikeloom.training.trainer import Trainer
from tests.tables import CLASSES, command, graph_tables

GSAT = {"model": "gsat", "heads": 4, "widths": 4, "epochs": 80, "dropout": 0.3, "validation_ratio": 0.15}
EDGES, LABELS = graph_tables()


def words(nodes, seed=0, vocabulary=90):
    """Word counts that lean to the third of the vocabulary that is the node's class."""
    chances = np.where(np.arange(vocabulary) % 3 == nodes[:, None] % 3, 0.12, 0.05)
    return scipy.sparse.csr_matrix(np.random.default_rng(seed).poisson(chances))


NUMBERED = EDGES[["source", "target"]].apply(lambda ids: ids.str[1:])
NUMBERED_LABELS, WORDS = np.arange(240) % 3, words(np.arange(240))


def train(out, features=WORDS, **options):
    return spikeloom.train(NUMBERED, out, labels=NUMBERED_LABELS, features=features, **GSAT | options)


@pytest.fixture(scope="module")
def trained_gsat(tmp_path_factory):
    out = tmp_path_factory.mktemp("gsat") / "run"
    train(out, remove_edges=0.4)
    spikeloom.convert(out)
    return out


@pytest.fixture
def gsat(trained_gsat, tmp_path):
    return shutil.copytree(trained_gsat, tmp_path / "gsat")


def test_run_does_every_step_with_three_layers_and_diffusion(graph_folder, tmp_path):
    flags = "--model", "GSAT", "--widths", "4,6", "--heads", 3, "--epochs", 80, "--feature-size", 8, "--dropout", 0.2
    result = command("run", graph_folder, "--out", tmp_path, *flags, "--json")
    assert result.status == 0, result.err
    summary = result.summary
    assert summary["integer"]["micro_f1"] > 0.9
    assert {name: (check["nodes"], check["mismatches"]) for name, check in summary["verify"].items()} == dict.fromkeys(
        ["native", "lava", "lava-stock"], (240, 0)
    )
    assert len(summary["attention"]["layers"]) == 3
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("reconstruction", "layer 3 aggregation", "against a GAT", "native back end"))
    later = pd.DataFrame({"source": "new", "target": ["n0", "n3", "n6"]})
    assert spikeloom.predict(tmp_path, later).set_index("node")["class"]["new"] == CLASSES[0]


def test_the_share_asked_for_is_removed_and_integer_follows_float(gsat):
    summary = spikeloom.simulate(gsat)
    assert summary["attention"]["layers"][0]["by_head"] == pytest.approx([0.4] * 4, abs=0.07)
    assert summary["integer"]["micro_f1"] == pytest.approx(summary["float"]["micro_f1"], abs=0.021)
    assert summary["integer"]["micro_f1"] > 0.85
    assert summary["integer"]["range_violations"] == 0


def test_at_fixed_weights_sparsity_rises_with_mu_and_falls_with_steps(gsat):
    run = Run(gsat)

    def zero_share(**change):
        parts = tuple(replace(part, **change) for part in run.checkpoint.parts)
        network = replace(run.checkpoint, parts=parts).quantize()
        (batch,) = execute(network, run.data.whole, np.arange(240))
        return sparsity(attention_stages(network)[0].attention(batch))["zero_share"]

    assert zero_share(mu=0.2) < zero_share() < zero_share(mu=0.3)
    assert zero_share(steps=10) < zero_share() < zero_share(steps=6)


def test_aggregation_on_lava_is_exact_and_a_wrong_sum_is_noticed(gsat, monkeypatch):
    check = spikeloom.verify(gsat, backend="lava", aggregate_on_lava=True)["verify"]["lava"]
    assert (check["mismatches"], check["changed_logits"]) == (0, 0)
    kept = sum(heads for *_, heads in spikeloom.export_graph(gsat).edges(data="heads"))
    assert check["edge_synapses"] == kept + spikeloom.export_graph(gsat, layer=2).number_of_edges() + 5 * 240
    spikeloom.simulate(gsat, backend="lava", aggregate_on_lava=True)
    spikeloom.report(gsat)
    assert "Lava synapses" in (gsat / "report.html").read_text()

    monkeypatch.setattr(LavaSynapses, "__call__", lambda _, w, values: w @ values + 99 * (values.shape[1] == 3))
    with pytest.raises(CheckFailedError, match="logits differ"):
        spikeloom.verify(gsat, backend="lava", aggregate_on_lava=True)


def test_deploying(gsat, standin):
    for name, summary in ("dry_run", spikeloom.deploy(gsat, dry_run=True)), ("loihi", spikeloom.deploy(gsat, nodes=9)):
        check = summary["deploy"][name]["simulator"]
        assert (check["nodes"], check["mismatches"]) == (240, 0)
        assert check["spikes"] > 1_000
    assert len(pd.read_csv(gsat / "loihi-predictions.csv")) == 9


def test_the_exported_table_is_the_graph(gsat, tmp_path):
    assert command("export-graph", gsat, "--out", tmp_path / "kept.csv").status == 0
    table, graph = (
        pd.read_csv(tmp_path / "kept.csv", dtype={"source": str, "target": str}),
        spikeloom.export_graph(gsat),
    )
    first = spikeloom.simulate(gsat)["attention"]["layers"][0]
    assert set(zip(table["source"], table["target"], strict=True)) == set(graph.edges)
    assert len(table) == round(first["edges"] * (1 - first["removed_in_every_head"])) < first["edges"]
    assert len(graph) == 240


def test_new_nodes_bring_sparse_features_and_change_no_other_component(gsat):
    before = spikeloom.predict(gsat, NUMBERED, features=WORDS).set_index("node")
    island = pd.DataFrame([(node % 3 + 240, node) for node in range(243, 288)], columns=NUMBERED.columns).astype(str)
    features = words(np.arange(288), seed=1)  # known nodes keep theirs
    after = spikeloom.predict(gsat, pd.concat([island, NUMBERED]), features=features).set_index("node")
    assert after.loc[before.index].equals(before)
    assert after["class"][["240", "241", "242"]].tolist() == ["0", "1", "2"]


def test_sparse_features_stay_sparse_and_equal_dense_ones(tmp_path, monkeypatch):
    train(tmp_path / "dense", WORDS.toarray(), epochs=5)
    monkeypatch.setattr("spikeloom.graphs.dataset.NodeFeatures.dense", None)
    train(tmp_path / "sparse", epochs=5)
    assert Run(tmp_path / "sparse").data.whole.features.nnz == WORDS.nnz
    assert Run(tmp_path / "sparse").manifest.files == Run(tmp_path / "dense").manifest.files


def test_resuming_ends_as_an_unbroken_run(trained_gsat, tmp_path, monkeypatch):
    train_epoch = Trainer.train_epoch
    with monkeypatch.context() as patch:
        patch.setattr("spikeloom.training.trainer._SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(Trainer, "train_epoch", lambda self, epoch: train_epoch(self, epoch) / (epoch != 13))
        with pytest.raises(ZeroDivisionError):
            train(tmp_path / "run", remove_edges=0.4)
    train(tmp_path / "run", resume=True)
    assert Run(tmp_path / "run").manifest.files == Run(trained_gsat).manifest.files


def test_what_does_not_apply_is_refused(gsat, run, tmp_path):
    for message, attempt in {
        "tau is not an option of the model gsat": lambda: train(tmp_path / "new", tau=2),
        "heads is not an option of the model spikenet": lambda: spikeloom.train(EDGES, tmp_path / "new", heads=2),
        "has no attention": lambda: spikeloom.export_graph(run),
        "layers 1 to 2": lambda: spikeloom.export_graph(gsat, layer=3),
        "needs a run of --model gsat": lambda: spikeloom.simulate(run, backend="lava", aggregate_on_lava=True),
        "not embeddings": lambda: spikeloom.predict(gsat, NUMBERED, embeddings=tmp_path / "spikes.npy"),
        "NIR cannot express": lambda: spikeloom.convert(gsat, nir=tmp_path / "network.nir"),
        "not one Lava graph": lambda: spikeloom.lava_graph(gsat),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_benchmark_loads_by_name_unless_a_file_has_it(monkeypatch, tmp_path):
    data = torch_geometric.data.Data(x=torch.eye(3), edge_index=torch.tensor([[0, 1], [1, 2]]), y=torch.arange(3))
    monkeypatch.setattr(torch_geometric.datasets, "Amazon", lambda root, name: {"Photo": [data]}[name])
    monkeypatch.chdir(tmp_path)
    assert read_dataset("Amazon-Photo", DataSettings()).ids == ("0", "1", "2")
    (tmp_path / "amazon-photo").write_text("a,b\n")
    assert read_dataset("amazon-photo", DataSettings()).ids == ("a", "b")


def test_patience_shorter_than_the_gap_between_validations_still_trains(tmp_path):
    training = train(tmp_path, patience=3)["training"]
    assert training["best_epoch"] > 1
    assert training["epochs"] == min(training["best_epoch"] + 5, 80)
