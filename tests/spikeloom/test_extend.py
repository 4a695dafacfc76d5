"""A task and a back end from outside the package, with no source file edited."""

import json
import os

import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError, extend
from spikeloom.sim.backends import BACKENDS
from spikeloom.tasks.registry import TASKS
from tests.conftest import ROOT
from tests.outside import toys
from tests.tables import SMALL, SMALL_FLAGS, command, graph_tables, start_command

EDGES, _ = graph_tables()
DEGREES = pd.concat([EDGES["source"], EDGES["target"]]).value_counts()


@pytest.fixture(autouse=True)
def added(monkeypatch):
    for registry in TASKS, BACKENDS:
        monkeypatch.setattr(registry, "_items", dict(registry._items))
    extend.add_task(toys.Degree())
    extend.add_backend(toys.Abacus())


def test_every_step_serves_them(tmp_path):
    run = tmp_path / "run"
    options = SMALL | {"task": "degree", "features": DEGREES.rename("events").to_frame(), "epochs": 20}
    summary = spikeloom.run(EDGES, run, **options)
    assert summary["integer"]["r2"] > 0.8
    assert summary["training"]["validation_r2"] > 0.8
    assert summary["data"]["warnings"] == []
    assert {name: check["mismatches"] for name, check in summary["verify"].items()} == dict.fromkeys(
        ["native", "lava", "lava-stock", "abacus"], 0
    )
    assert spikeloom.simulate(run, backend="abacus")["integer"] == summary["integer"] | {"backend": "abacus"}
    assert spikeloom.compare(EDGES, run, **options)["comparison"]["models"]["mean"]["r2"] < 0.01
    assert "R²" in (run / "report.html").read_text()
    assert f"R² {summary['integer']['r2']:.4f} on 96 test nodes" in command("report", run).out
    for _ in range(2):
        spikeloom.predict(run, EDGES, tmp_path / "degrees.csv")
    assert pd.read_csv(tmp_path / "degrees.csv", index_col="node")["degree"].corr(DEGREES) > 0.9
    assert spikeloom.doctor()["backends"]["abacus"]["available"]


def test_a_back_end_refuses_by_name_and_is_not_taken_for_lava(run, graph_folder, tmp_path):
    spikeloom.verify(run, backend="abacus")
    spikeloom.report(run)
    assert "It has not been verified on Lava" in (run / "report.html").read_text()
    spikeloom.train(graph_folder, tmp_path / "leaky", **SMALL | {"tau": 2, "epochs": 1})
    with pytest.raises(InputError, match=r"abacus cannot run this network: layer1\.hop0 has a leak"):
        spikeloom.simulate(tmp_path / "leaky", backend="abacus")


def test_names_are_checked(graph_folder, tmp_path):
    for name, message in ("native", "already a back end"), ("../up", "cannot name"):
        with pytest.raises(InputError, match=message):
            extend.add_backend(type("Other", (toys.Abacus,), {"name": name})())
    with pytest.raises(
        InputError, match="unknown task 'edges'; choose nodes, links, events, sequences, sequence-values, degree"
    ):
        spikeloom.train(graph_folder, tmp_path, task="edges")


def test_the_command_line_finds_them_by_entry_point(graph_folder, tmp_path):
    metadata = tmp_path / "toys-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: toys\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[spikeloom.tasks]\ndegree = toys:Degree\n[spikeloom.backends]\nabacus = toys:Abacus\n"
    )
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'tests' / 'outside'}"}
    for line in (
        ["train", graph_folder, "--out", tmp_path / "run", "--task", "degree", *SMALL_FLAGS],
        ["simulate", tmp_path / "run", "--backend", "abacus", "--json"],
    ):
        with start_command(*line, env=environment) as process:
            out, messages = process.communicate()
        assert process.returncode == 0, messages
    assert {"r2", "backend"} < json.loads(out)["integer"].keys()
