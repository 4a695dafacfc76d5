"""The hardware path, against the stand-in. No test names a real host."""

import sys
from dataclasses import asdict
from unittest import mock

import pandas as pd
import pytest

import spikeloom
from spikeloom.loihi_runtime.driver import _choose_board
from spikeloom.loihi_runtime.hardware import Board
from tests.tables import command, contents


def test_without_the_extension_nothing_runs(run, monkeypatch):
    monkeypatch.setattr("spikeloom.sim.supervisor.Worker.running", lambda _: pytest.fail("a worker started"))
    before, result = contents(run), command("deploy", run)
    assert result.status == 3
    assert all(text in result.err for text in ("no Loihi 2 extension", "Research Community", "--lava-python"))
    assert contents(run) == before


def test_a_dry_run(run):
    result = command("deploy", run, "--dry-run", "--nodes", 20, "--json")
    assert "layer1.hop1.threshold" in result.err
    assert result.summary["fit"]["fits"]
    found = result.summary["deploy"]["dry_run"]
    assert (found["simulator"]["nodes"], found["simulator"]["mismatches"]) == (20, 0)
    assert "measured" not in found
    found = command("deploy", run, "--dry-run", "--fallback", "--json").summary["deploy"]["dry_run_fallback"]
    assert 0 < found["rounding"]["mismatches"] < 0.05 * found["rounding"]["spikes"]
    assert found["simulator"]["mismatches"] < 0.05 * found["simulator"]["spikes"]
    spikeloom.report(run)
    assert "The LIFReset fallback on the CPU" in (run / "report.html").read_text()


def test_a_network_that_does_not_fit_is_refused_before_any_run(run, monkeypatch):
    monkeypatch.setattr("spikeloom.sim.supervisor.Worker.running", lambda _: pytest.fail("a worker started"))
    result = command("deploy", run, "--dry-run", "--limit", "Cores=3", "--json")
    assert (result.status, result.summary["fit"]["fits"]) == (1, False)
    assert "needs 6 cores, above the limit 3" in result.err
    assert command("deploy", run, "--dry-run", "--limit", "cores=many").status == 2


def test_currents_out_of_range_are_reported_and_refused(run, monkeypatch, graph_folder):
    monkeypatch.setattr("spikeloom.conversion.stages.spiking.potential_limit", lambda *_: 2_048)
    count = spikeloom.report(run)["integer"]["range_violations"]
    assert f"{count:,} currents were outside" in (run / "report.html").read_text()
    assert spikeloom.predict(run, graph_folder).attrs["summary"]["predict"]["range_violations"] > count > 0
    with pytest.raises(spikeloom.CheckFailedError, match=f"{count:,} currents are outside the chip's range"):
        spikeloom.deploy(run, dry_run=True)


def test_a_run_streams_and_its_readings_reach_the_report(run, standin):
    found = spikeloom.deploy(run, nodes=10, trees=4, lava_python=sys.executable)["deploy"]["loihi"]
    assert (found["simulator"]["nodes"], found["simulator"]["mismatches"]) == (10, 0)
    seconds = 3 * 8 * 50e-6 / 10  # three rounds of a cycle of 8
    assert found["measured"] == pytest.approx(
        {"seconds_per_node": seconds, "total_joules_per_node": 1.5 * seconds, "dynamic_joules_per_node": 0.25 * seconds}
        | {"synaptic_ops_per_node": 100, "neuron_updates_per_node": 10, "ticks": 24}
    )
    assert len(pd.read_csv(run / "loihi-predictions.csv")) == 10
    spikeloom.report(run)
    assert "measured</span><strong>180 µJ" in (run / "report.html").read_text()


def test_a_process_on_the_cpu_fails_the_run_and_the_fallback_avoids_it(run, standin, monkeypatch):
    monkeypatch.setenv("STANDIN_LACKS", "GradedReluVec")
    result = command("deploy", run, "--nodes", 4)
    assert result.status == 1
    assert "no chip model of GradedReluVec; --fallback" in result.err
    assert command("deploy", run, "--nodes", 4, "--fallback").status == 0


def test_adapters_that_add_a_step(run, standin, monkeypatch):
    monkeypatch.setenv("STANDIN_DELAY", "1")
    assert "try --io-delay" in command("deploy", run, "--nodes", 6, "--trees", 2).err
    assert spikeloom.deploy(run, nodes=6, trees=2, io_delay=1)["deploy"]["loihi"]["simulator"]["mismatches"] == 0


def test_boards_are_chosen_with_lavas_own_signatures():
    from lava.utils import loihi

    with (
        mock.patch.object(loihi, "use_slurm_host", autospec=True) as slurm,
        mock.patch.object(loihi, "use_ethernet_host", autospec=True) as ethernet,
    ):
        for board in Board(), Board(partition="p", generation="N3C1"), Board(host="board.invalid", host_binary="b"):
            _choose_board(**asdict(board))
    slurm.assert_called_once_with("p", None, loihi.ChipGeneration.N3C1)
    ethernet.assert_called_once_with("board.invalid", "b", loihi.ChipGeneration.N3B3)
