"""What large graphs get, tried on a small one by lowering the limits."""

import shutil

import numpy as np
import pytest
import safetensors.numpy

import spikeloom
from spikeloom import InputError
from spikeloom.base import mapping, memory, storage
from spikeloom.graphs import cache, diffusion
from spikeloom.graphs.rolling import averaging, clustering, ranges, recipe
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.training.trainer import Trainer
from tests.networks import random_source
from tests.tables import SMALL, graph_tables


@pytest.fixture
def map_features(monkeypatch):
    return lambda: monkeypatch.setattr(mapping, "MAX_BYTES_IN_MEMORY", 2_000)


@pytest.mark.parametrize("kind", ["default", "diffusion", "inductive", "own"])
def test_mapped_features_give_the_same_run_and_predictions(kind, map_features, tmp_path):
    edges, labels = graph_tables()
    options = SMALL | {"labels": labels, "inductive": kind == "inductive"}
    options |= {"features": "diffusion"} if kind == "diffusion" else {}
    later, own = edges.assign(source=edges["source"].where(edges.index % 9 > 0, "newcomer")), {}
    if kind == "own":
        table = labels.iloc[:, :1].assign(**{f"x{n}": np.random.default_rng(n).random(len(labels)) for n in range(30)})
        options["features"], own["features"] = table, table.replace(table.iloc[0, 0], "newcomer")
    spikeloom.train(edges, tmp_path / "held", **options)
    expected = spikeloom.predict(tmp_path / "held", later, **own)
    map_features()
    spikeloom.train(edges, tmp_path / "mapped", **options)
    assert {path.name for path in (tmp_path / "mapped").iterdir()} == set(staging.TRAINED)
    assert Run(tmp_path / "mapped").manifest.files == Run(tmp_path / "held").manifest.files
    assert spikeloom.predict(tmp_path / "mapped", later, **own).equals(expected)
    features = storage.load(tmp_path / "mapped" / staging.FEATURES, "features").arrays["values"]
    assert isinstance(features, np.memmap)
    assert (safetensors.numpy.load_file(tmp_path / "mapped" / "features.safetensors")["values"] == features).all()


@pytest.mark.parametrize(("module", "options"), [(recipe, {}), (cache, {"features": "diffusion"})])
def test_a_resumed_training_does_not_build_large_features_again(
    module, options, map_features, graph_folder, tmp_path, monkeypatch
):
    built, cached = [], cache.cached

    def counting(method, about, inputs, shape, compute, spill):
        return cached(method, about, inputs, shape, lambda out: built.append(method) or compute(out), spill)

    monkeypatch.setattr(module, "cached", counting)
    map_features()
    train_epoch = Trainer.train_epoch
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_epoch", lambda self, epoch: train_epoch(self, epoch) / (epoch != 2))
        with pytest.raises(ZeroDivisionError):
            spikeloom.train(graph_folder, tmp_path, **SMALL | options)
    assert len(built) == 1
    assert spikeloom.train(graph_folder, tmp_path, resume=True)["float"]["micro_f1"] > 0.8
    assert len(built) == 1


def test_the_default_features_in_blocks_of_rows_differ_only_by_rounding(graph_folder, tmp_path, monkeypatch):
    whole = spikeloom.read_graph(graph_folder, feature_size=8).whole.features
    monkeypatch.setenv("SPIKELOOM_CACHE", str(tmp_path))
    for module in averaging, clustering, ranges:
        monkeypatch.setattr(module, "ROWS_AT_ONCE", 8 * 7)
    in_blocks = spikeloom.read_graph(graph_folder, feature_size=8).whole.features
    assert list(tmp_path.rglob("rolling-*"))  # so they were computed anew
    assert np.abs(in_blocks.astype(int) - whole).max() <= 1 < whole.std()


def test_diffusion_features_in_blocks_of_rows_differ_only_by_rounding(monkeypatch):
    graph = random_source(nodes=400, events=4_000).graph
    whole = diffusion.diffusion_features(graph, 8)
    monkeypatch.setattr(diffusion, "ROWS_AT_ONCE", 37)
    in_blocks = diffusion.diffusion_features(graph, 8)
    assert np.abs(in_blocks.astype(int) - whole).max() <= 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (diffusion.diffusion_features(graph, 8) == in_blocks).all()


def test_a_full_disk_is_refused_and_leaves_nothing(map_features, graph_folder, tmp_path, monkeypatch):
    map_features()
    usage = shutil.disk_usage(tmp_path)._replace(free=1_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="GB of disk"):
        spikeloom.train(graph_folder, tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("available", "options", "step"),
    [
        (1_000, {}, "reading .*edges.csv"),
        (1_500_000, {"feature_size": 1_024}, "features of 240 nodes"),
        (3_000_000, {"feature_size": 1_024, "features": "diffusion"}, "diffusion features"),
        (30_000_000, {"widths": (4_096, 4_096)}, "training"),
    ],
)
def test_a_step_that_cannot_fit_is_refused(available, options, step, graph_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: available)
    with pytest.raises(InputError, match=f"{step}.* would need about"):
        spikeloom.train(graph_folder, tmp_path / "run", **SMALL | options)
