"""A run's folder survives damage, kills and second thoughts."""

import json
import os
import re
import shutil

import numpy as np
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.base import storage
from spikeloom.conversion.files import fingerprint
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import classify
from tests.conftest import ROOT
from tests.sim.test_supervisor import wait_until
from tests.tables import SMALL, SMALL_FLAGS, command, contents, graph_tables, start_command

FILES = "run.json", "graph.safetensors", "features.safetensors", "checkpoint.safetensors", "network.safetensors"


def weights(run):
    return fingerprint(Run(run).checkpoint)


@pytest.mark.parametrize("name", [*FILES, "results/fit.json"])
@pytest.mark.parametrize("damage", ["truncated", "altered", "format version 9"])
def test_a_damaged_file_is_refused_with_the_cause(run, name, damage):
    data = (run / name).read_bytes()
    changes = {
        "truncated": data[: len(data) // 2],
        "altered": data.replace(b"false", b"true ", 1) if name.endswith("json") else data[:-1] + bytes([data[-1] ^ 1]),
        "format version 9": re.sub(rb'(version\\?": )\d', rb"\g<1>9", data),
    }
    (run / name).write_bytes(changes[damage])
    result = command("report", run)
    assert (result.status, name in result.err, damage in result.err) == (2, True, True)


@pytest.mark.parametrize("name", FILES[1:])
def test_a_file_from_another_run_is_refused(run, graph_folder, tmp_path, name):
    spikeloom.train(graph_folder, tmp_path / "other", **SMALL | {"epochs": 1, "snapshots": 3})
    spikeloom.convert(tmp_path / "other")
    shutil.copy(tmp_path / "other" / name, run / name)
    with pytest.raises(InputError, match=name):
        spikeloom.report(run)


def test_out_never_overwrites_unasked(run, graph_folder):
    spikeloom.report(run)
    (run / "notes.txt").write_text("mine")
    before = contents(run)
    for out, flags in (run, []), (graph_folder, ["--overwrite"]), (run / "notes.txt", ["--overwrite"]):
        assert command("train", graph_folder, "--out", out, *flags).status == 2
    assert contents(run) == before
    summary = spikeloom.train(graph_folder, run, overwrite=True, **SMALL | {"epochs": 1})
    assert "integer" not in summary
    assert {path.name for path in run.iterdir()} == {*FILES[:4], "notes.txt"}


def test_two_trainings_cannot_share_a_folder(graph_folder, tmp_path):
    with staging.staging(tmp_path, ()), pytest.raises(InputError, match="another process is training"):
        spikeloom.train(graph_folder, tmp_path, **SMALL)


def test_resuming_after_a_kill_ends_as_an_unbroken_run(graph_folder, tmp_path):
    flags = *SMALL_FLAGS, "--epochs=40", "--patience=40"
    with start_command("train", graph_folder, "--out", tmp_path / "broken", *flags) as process:
        wait_until((tmp_path / "broken" / ".training" / staging.STATE).exists)
        process.kill()
    assert "--resume" in command("simulate", tmp_path / "broken").err
    assert (
        "was started with seed = 0"
        in command("train", graph_folder, "--out", tmp_path / "broken", "--resume", "--seed=1").err
    )
    edges, labels = graph_tables(seed=1)
    with pytest.raises(InputError, match="other data"):
        spikeloom.train(edges, tmp_path / "broken", labels=labels, resume=True)
    for _ in range(2):
        assert command("train", graph_folder, "--out", tmp_path / "broken", "--resume").status == 0
    command("train", graph_folder, "--out", tmp_path / "whole", *flags)
    losses = ([e["loss"] for e in Run(tmp_path / name).manifest.training["epochs"]] for name in ("broken", "whole"))
    assert next(losses) == next(losses)
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_a_training_goes_on_where_the_processor_rounds_differently(tmp_path, monkeypatch):
    graph = ROOT / "tests" / "fixtures" / "version1" / "graph"
    edges, labels = graph / "edges.csv", graph / "labels.csv"
    spikeloom.train(edges, tmp_path / "run", labels=labels, label_input="none", **SMALL | {"epochs": 2})
    first = Run(shutil.copytree(tmp_path / "run", tmp_path / "first")).data.provenance

    log1p, eigh = np.log1p, np.linalg.eigh
    monkeypatch.setenv("SPIKELOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(np, "log1p", lambda values: np.nextafter(log1p(values), 0))
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: eigh(matrix + 1e-4 * np.eye(len(matrix))))
    spikeloom.train(edges, tmp_path / "run", labels=labels, resume=True, epochs=3)
    run = Run(tmp_path / "run")
    assert len(run.manifest.training["epochs"]) == 3
    assert run.data.provenance.recipe != first.recipe
    assert not np.array_equal(run.data.provenance.tables, first.tables)


@pytest.mark.parametrize("label_input", ["none", "auto"])
def test_a_training_does_not_go_on_with_other_features_of_the_users(tmp_path, label_input):
    edges, labels = graph_tables()
    sizes = np.arange(len(labels))
    same, reversed_ = (labels.iloc[:, :1].assign(size=column) for column in (sizes, sizes[::-1]))
    spikeloom.train(edges, tmp_path, labels=labels, features=same, label_input=label_input, **SMALL)
    assert bool(Run(tmp_path).data.provenance.labels) == (label_input == "auto")
    spikeloom.train(edges, tmp_path, labels=labels, features=same, resume=True)
    with pytest.raises(InputError, match="other data"):
        spikeloom.train(edges, tmp_path, labels=labels, features=reversed_, resume=True)


def test_a_kill_before_any_change_to_the_folder_leaves_a_whole_run(run, graph_folder, tmp_path, monkeypatch):
    """A copy of the folder is taken before each rename and removal, as a kill would have left it."""
    spikeloom.report(run)
    old, copies = weights(run), []

    def copy_first(change):
        def changed(*arguments, **options):
            copies.append(shutil.copytree(run, tmp_path / f"killed{len(copies)}"))
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in "replace", "rename", "unlink", "rmdir":
            patch.setattr(os, name, copy_first(getattr(os, name)))
        spikeloom.train(graph_folder, run, overwrite=True, **SMALL | {"epochs": 1})
        spikeloom.simulate(run)
    scores = {weights(copy): set() for copy in copies}
    for copy in copies:
        scores[weights(copy)].add(json.dumps(spikeloom.simulate(copy)["integer"]))
    assert set(scores) == {old, weights(run)}
    assert [len(found) for found in scores.values()] == [1, 1]


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    storage.write_text(tmp_path / "file", "earlier")

    def fill_the_disk():
        with storage.replacing(tmp_path / "file") as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match="No space left"):
        fill_the_disk()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_training_repeats_for_any_row_order_and_thread_count(run, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    edges, labels = (table.sample(frac=1, random_state=0) for table in graph_tables())
    spikeloom.train(edges, tmp_path / "again", labels=labels, **SMALL)
    spikeloom.train(edges, tmp_path / "reseeded", labels=labels, seed=1, **SMALL)
    assert weights(run) == weights(tmp_path / "again") != weights(tmp_path / "reseeded")


def test_a_few_validation_nodes_do_not_choose_the_epoch(tmp_path):
    edges, labels = graph_tables()
    labels = labels.assign(label=np.random.default_rng(0).permutation(labels["label"]))  # so that scores are chance
    kept = [
        spikeloom.train(edges, tmp_path / str(patience), labels=labels, patience=patience, **SMALL)["training"]
        for patience in (7, 8)
    ]
    assert kept[0]["best_epoch"] < kept[1]["best_epoch"] == 8


def test_the_stored_network_is_the_one_that_validation_scored(graph_folder, tmp_path):
    summary = spikeloom.train(
        graph_folder, tmp_path, **SMALL | {"epochs": 50, "patience": 2, "learning_rate": 0.002, "features": "diffusion"}
    )
    assert summary["training"]["epochs"] == summary["training"]["best_epoch"] + 2
    spikeloom.convert(tmp_path)
    opened = Run(tmp_path)
    nodes = opened.data.split.validation
    predicted = classify(opened.network, opened.data.whole, nodes)[0].argmax(1)
    assert np.mean(predicted == opened.data.labels[nodes]) == summary["training"]["validation_micro_f1"]


def test_an_inductive_training_never_sees_the_test_nodes_edges(tmp_path):
    edges, labels = graph_tables()
    options = SMALL | {"labels": labels, "inductive": True}
    assert spikeloom.train(edges, tmp_path / "first", **options)["float"]["micro_f1"] > 0.8
    data = Run(tmp_path / "first").data
    hidden = edges["source"].isin(np.array(data.whole.graph.ids)[data.split.test])
    edges.loc[hidden, "target"] = np.roll(edges.loc[hidden, "target"], 1)
    spikeloom.train(edges, tmp_path / "rewired", **options)
    assert weights(tmp_path / "first") == weights(tmp_path / "rewired")


@pytest.mark.parametrize(
    "options",
    [
        {"window": 2, "directed": True, "sampler": "walk"},
        {"snapshots": 1},
        {"float_only": True, "neuron": "plif", "tau": 2},
    ],
    ids=str,
)
def test_other_kinds_of_run_learn(graph_folder, tmp_path, options):
    spikeloom.train(graph_folder, tmp_path, **SMALL | options)
    assert spikeloom.report(tmp_path)["integer"]["micro_f1"] > 0.7
