"""The examples that build on the library, on a small graph."""

import runpy
import sys

import spikeloom
from tests.conftest import ROOT


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name))


def test_a_model_of_ones_own_learns_is_exact_and_trains_on(graph_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_example(monkeypatch, "own_graph_model.py", graph_folder, 6)
    first = spikeloom.load("runs/own").summary
    assert first["integer"]["micro_f1"] > 0.85
    assert first["verify"]["lava-stock"]["spikes"] > first["verify"]["lava-stock"]["mismatches"] == 0

    run_example(monkeypatch, "train_on.py", "runs/own", "runs/quiet")
    second = spikeloom.load("runs/quiet").summary
    assert second["integer"]["micro_f1"] > 0.85
    assert second["firing"]["rate"] < 0.8 * first["firing"]["rate"]


def test_the_first_example_is_short():
    assert len((ROOT / "examples" / "own_graph_model.py").read_text().splitlines()) <= 60
