"""No command replaces or deletes what it did not write, and none its own input."""

import errno
import json
import shutil

import nir
import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.base import storage
from spikeloom.commands import training
from tests.tables import SMALL, SMALL_FLAGS, command, contents, graph_tables

EDGES, _ = graph_tables()
BRIEF = SMALL | {"epochs": 1}


def another_librarys_nir(path):
    nir.write(path, nir.NIRGraph.from_list(nir.Linear(np.ones((2, 2)))))


def predictions_with_notes(path):
    path.write_text("node,class,confidence,checked\nn1,red,0.9,yes\n")


@pytest.mark.parametrize(
    ("flag", "name", "write_own"),
    [
        ("--nir", "net.nir", another_librarys_nir),
        ("--nir", "notes.txt", lambda path: path.write_text("mine")),
        ("--embeddings", "spikes.npy", lambda path: np.save(path, np.ones((5, 240, 1), np.uint8))),
        ("--out", "classes.csv", predictions_with_notes),
    ],
)
def test_only_an_earlier_output_is_replaced_unasked(flag, name, write_own, run, graph_folder, tmp_path):
    path = tmp_path / name
    line = ["convert", run] if flag == "--nir" else ["predict", run, graph_folder, "--out", tmp_path / "other.csv"]
    write_own(path)
    before = contents(tmp_path)
    result = command(*line, flag, path)
    assert (result.status, "not an earlier output" in result.err) == (2, True)
    assert contents(tmp_path) == before
    assert command(*line, flag, path, "--overwrite").status == 0
    assert command(*line, flag, path).status == 0


def test_an_input_is_never_replaced(run, graph_folder, tmp_path):
    folder = shutil.copytree(graph_folder, tmp_path / "data")
    (tmp_path / "link.csv").symlink_to(folder / "edges.csv")
    spikeloom.predict(run, EDGES, run / "loihi-predictions.csv.tmp")
    labels = (run / "loihi-predictions.csv.tmp").rename(run / "loihi-predictions.csv")
    before = contents(tmp_path)
    for line in (
        ["predict", run, folder / "edges.csv", "--out", folder / "edges.csv"],
        ["predict", run, tmp_path / "link.csv", "--out", folder / "edges.csv"],
        ["predict", run, folder, "--out", folder / "labels.csv"],
        ["predict", run, folder / "edges.csv", "--out", tmp_path / "new.csv", "--embeddings", folder / "edges.csv"],
        ["train", folder, "--labels", labels, "--out", run],
    ):
        result = command(*line, "--overwrite")
        assert (result.status, "input" in result.err or "would be replaced" in result.err) == (2, True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "names",
    [
        ["run.json", "checkpoint.safetensors"],
        [".finished/run.json", ".finished/lock", "run.json"],
        [".finished/notes.txt"],
        [".features/mine.safetensors"],
        [".training/start.json"],
    ],
    ids=str,
)
def test_a_folder_of_someone_elses_is_left_as_it_is(names, graph_folder, tmp_path):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('{"kind": "mine"}')
    before = contents(tmp_path)
    for flags in [], ["--overwrite"], ["--resume"]:
        result = command("train", graph_folder, "--out", tmp_path, *SMALL_FLAGS, *flags)
        assert (result.status, "Spikeloom did not write" in result.err) == (2, True)
    assert command("report", tmp_path).status == 2
    assert contents(tmp_path) == before


def test_a_users_files_inside_a_run_outlive_it(run, graph_folder):
    own = [run / name for name in ("report.html", "results/verify-notes.json", "loihi-predictions.csv")]
    for path in own:
        path.write_text("mine")
    assert "did not write this file" in command("report", run).err
    spikeloom.train(graph_folder, run, overwrite=True, **BRIEF)
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert not (run / "results" / "fit.json").exists()


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_slower_of_two_trainings_leaves_the_finished_one(overwrite, graph_folder, tmp_path, monkeypatch):
    prepare = training.prepare

    def overtaken(*arguments, **options):
        monkeypatch.setattr(training, "prepare", prepare)
        spikeloom.train(graph_folder, tmp_path / "run", **BRIEF, seed=1)
        shutil.copytree(tmp_path / "run", tmp_path / "finished")
        return prepare(*arguments, **options)

    monkeypatch.setattr(training, "prepare", overtaken)
    with pytest.raises(InputError, match="another process has trained there"):
        spikeloom.train(graph_folder, tmp_path / "run", overwrite=overwrite, **BRIEF)
    assert contents(tmp_path / "run") == contents(tmp_path / "finished")


def test_a_small_deploy_and_a_what_if_limit_leave_the_report_as_it_was(run, standin):
    spikeloom.deploy(run, nodes=6)
    assert spikeloom.deploy(run, nodes=2, limit="cores=100")["deploy"]["loihi"]["simulator"]["nodes"] == 2
    with pytest.raises(spikeloom.CheckFailedError, match="above the limit 1"):
        spikeloom.deploy(run, dry_run=True, limit={"cores": 1})
    summary = spikeloom.report(run)
    assert (summary["fit"]["fits"], summary["deploy"]["loihi"]["simulator"]["nodes"]) == (True, 6)
    assert len(pd.read_csv(run / "loihi-predictions.csv")) == 6


def test_report_refuses_a_damaged_graph_even_with_every_result_in_place(run):
    spikeloom.report(run)
    (run / "graph.safetensors").write_bytes((run / "graph.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"graph\.safetensors: is truncated"):
        spikeloom.report(run)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 100_000,
        '{"kind": "result", "version": 1e999}',
        '{"kind": "result", "version": 2, "sha256": "", "content": null}',
        json.dumps({"kind": "result", "version": 2, "sha256": storage.checksum({}, {}), "content": {}}),
    ],
    ids=range(6),
)
def test_a_damaged_result_stops_only_the_report_until_its_step_runs_again(text, run, graph_folder, tmp_path):
    spikeloom.verify(run, backend="native")
    (run / "results" / "verify-native.json").write_text(text)
    for line, status in (["predict", run, graph_folder, "--out", tmp_path / "out.csv"], 0), (["report", run], 2):
        result = command(*line)
        assert (result.status, "verify-native.json" in result.err) == (status, True)
    spikeloom.verify(run, backend="native")
    assert spikeloom.report(run)["verify"]["native"]["mismatches"] == 0


@pytest.mark.parametrize("is_converted", [True, False])
def test_a_read_only_run_is_verified_and_predicts(is_converted, run, monkeypatch):
    def refuse(_descriptor):
        raise OSError(errno.EROFS, "Read-only file system")

    if not is_converted:
        (run / "network.safetensors").unlink()
    before = contents(run)
    monkeypatch.setattr(storage.os, "fsync", refuse)  # permissions would not stop root
    result = command("verify", run, "--backend", "native", "--json")
    assert (result.status, result.summary["verify"]["native"]["mismatches"]) == (0, 0)
    assert "read-only" in result.err
    assert len(spikeloom.predict(run, EDGES)) == 240
    assert command("convert", run).status == 2
    assert contents(run) == before
