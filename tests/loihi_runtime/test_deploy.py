"""The hardware path, against the stand-in. No test names a real host."""

import sys

import pandas as pd
import pytest

import spikeloom
from spikeloom.loihi_runtime.hardware import Chip
from tests.tables import command, contents


def test_without_the_extension_nothing_runs(run, monkeypatch):
    monkeypatch.setattr("spikeloom.sim.supervisor.Worker.running", lambda _: pytest.fail("a worker started"))
    before, result = contents(run), command("deploy", run)
    assert result.status == 3
    assert all(text in result.err for text in ("no Loihi 2 extension", "Research Community", "--lava-python"))
    assert contents(run) == before


def test_a_missing_program_or_an_older_lava_is_named(run, standin, monkeypatch, tmp_path):
    monkeypatch.setattr("spikeloom.sim.supervisor.Worker.running", lambda _: pytest.fail("a worker started"))
    monkeypatch.setenv("PATH", str(tmp_path))
    for flag, program in ("--partition", "sinfo"), ("--board", "sinfo"), ("--host", "ping"):
        for result in command("deploy", run, flag, "board.invalid"), command("doctor", "--chip", flag, "board.invalid"):
            assert (result.status, f"`{program}`, which is not on the PATH" in result.err) == (3, True)
    (tmp_path / "lava_nc-0.9.0.dist-info").mkdir()
    (tmp_path / "lava_nc-0.9.0.dist-info" / "METADATA").write_text("Name: lava-nc\nVersion: 0.9.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    result = command("deploy", run)
    assert (result.status, "has Lava 0.9.0, and Spikeloom needs 0.10" in result.err) == (3, True)


def test_a_dry_run(run):
    result = command("deploy", run, "--dry-run", "--nodes", 20, "--json")
    assert all(text in result.err for text in ("20 nodes take 1.0 to ", "(estimated)"))
    assert result.summary["fit"]["fits"]
    found = result.summary["deploy"]["dry_run"]
    assert (found["simulator"]["nodes"], found["simulator"]["mismatches"]) == (20, 0)
    assert "measured" not in found
    plan, fed, fit = found["plan"], result.summary["host_fed"], result.summary["fit"]
    assert plan["seconds_range"][0] < plan["seconds"] < plan["seconds_range"][1]
    rate = fit["trees_per_chip"] / fit["ticks_per_cycle"]
    assert [*fed["nodes_per_second_range"], fed["nodes_per_second"]] == pytest.approx(
        [rate / 0.8, rate / 0.008, rate / 0.08]
    )
    assert fed["joules_per_node_range"] == pytest.approx([0.28 * 0.008 / rate, 0.28 * 0.8 / rate])
    spikeloom.report(run)
    assert "<td>48 ms to 4.8 s</td>" in (run / "report.html").read_text()


def test_a_network_that_does_not_fit_is_refused_before_any_run(run, monkeypatch):
    monkeypatch.setattr("spikeloom.sim.supervisor.Worker.running", lambda _: pytest.fail("a worker started"))
    result = command("deploy", run, "--dry-run", "--limit", "Cores=1", "--json")
    assert (result.status, result.summary["fit"]["fits"]) == (1, False)
    assert all(text in result.err for text in ("needs 2 cores, above the limit 1", "smaller layers would not help"))
    assert command("deploy", run, "--dry-run", "--limit", "cores=many").status == 2


def test_currents_out_of_range_are_reported_and_refused(run, monkeypatch, graph_folder):
    monkeypatch.setattr("spikeloom.conversion.stock_neuron.StockNeuron.limit", lambda *_: 4_096)
    count = spikeloom.report(run)["integer"]["range_violations"]
    assert f"{count:,} currents were outside" in (run / "report.html").read_text()
    assert spikeloom.predict(run, graph_folder).attrs["summary"]["predict"]["range_violations"] > count > 0
    with pytest.raises(spikeloom.CheckFailedError, match=f"{count:,} currents are outside the chip's range"):
        spikeloom.deploy(run, dry_run=True)


def test_both_measurements_reach_the_report(run, standin):
    found = spikeloom.deploy(run, nodes=10, trees=4, lava_python=sys.executable)["deploy"]["loihi"]
    assert (found["simulator"]["nodes"], found["simulator"]["mismatches"]) == (10, 0)
    assert list(found["simulator"]["layers"]) == ["layer2.hop0"]
    assert (len(found["layers"]["layers"]), found["layers"]["mismatches"]) == (3, 0)
    seconds = 4 * 6 * 50e-6 / 10  # three cycles of 6 ticks, and one in which the last spikes come out
    assert found["measured"] == pytest.approx(
        {"seconds_per_node": seconds, "total_joules_per_node": 1.5 * seconds, "dynamic_joules_per_node": 0.25 * seconds}
        | {"synaptic_ops_per_node": 100, "neuron_updates_per_node": 10, "ticks": 24}
    )
    assert found["measured_held"]["seconds_per_node"] == pytest.approx(6 * 50e-6 / 4)
    assert len(pd.read_csv(run / "loihi-predictions.csv")) == 10
    spikeloom.report(run)
    page = (run / "report.html").read_text()
    assert all(text in page for text in ("measured</span><strong>112 µJ", "Fed from the host</td><td>120 µs"))


def test_a_deployment_that_is_clip_goes_on_after_its_last_job(run, standin, monkeypatch, tmp_path):
    monkeypatch.setenv("STANDIN_GRAPHS", str(tmp_path / "jobs"))
    monkeypatch.setenv("STANDIN_JOBS", "3")
    line = "deploy", run, "--nodes", 40, "--trees", 2, "--json"
    result = command(*line)
    assert (result.status, "the board was taken away" in result.err) == (3, True)
    monkeypatch.delenv("STANDIN_JOBS")
    result = command(*line)
    found = result.summary["deploy"]["loihi"]
    assert (found["nodes"], found["simulator"]["mismatches"], result.err.count("was done earlier")) == (40, 0, 3)
    assert not list(run.glob("results/loihi-job*"))


def test_no_measurement_is_lost_without_overwrite(run, standin, monkeypatch):
    monkeypatch.setattr("spikeloom.loihi_runtime.jobs.ChipRunner._measure_held", lambda *_: None)

    def deployed(**options):
        spikeloom.deploy(run, **options)
        return [(run / name).read_bytes() for name in ("results/loihi.json", "loihi-predictions.csv")]

    def archived():
        folders = sorted(run.glob("loihi/measurement-*"))
        return [[(f / name).read_bytes() for name in ("loihi.json", "loihi-predictions.csv")] for f in folders]

    few, more = deployed(nodes=2), deployed(nodes=3)
    assert (archived(), more != few) == ([few], True)
    assert deployed(nodes=1) == more
    assert [len(table.splitlines()) - 1 for _, table in archived()] == [2, 1]
    deployed(nodes=1, overwrite=True)
    assert (len(archived()), spikeloom.report(run)["deploy"]["loihi"]["nodes"]) == (2, 1)


def test_a_second_deployment_of_a_run_is_refused_while_the_first_lasts(run, standin, monkeypatch):
    def start_another(*_):
        monkeypatch.setattr(Chip, "run", lambda *_: pytest.fail("the second got a job"))
        spikeloom.deploy(run, nodes=2)

    monkeypatch.setattr(Chip, "run", start_another)
    with pytest.raises(spikeloom.InputError, match="another process is deploying it"):
        spikeloom.deploy(run, nodes=2)


def test_spikes_that_differ_only_on_the_test_nodes_spoil_the_verdict(run, standin, monkeypatch):
    run_job = Chip.run

    def inverted(chip, stage, inputs, job, limit):
        outcome = run_job(chip, stage, inputs, job, limit)
        return outcome if job.is_monitored else outcome._replace(spikes=1 - outcome.spikes)

    monkeypatch.setattr(Chip, "run", inverted)
    result = command("deploy", run, "--nodes", 2)
    assert (result.status, "spikes differ" in result.err) == (1, True)
    spikeloom.report(run)
    assert "Not exact" in (run / "report.html").read_text()


def test_a_chip_that_fires_other_spikes_gets_no_more_jobs(run, standin, monkeypatch, tmp_path):
    monkeypatch.setenv("STANDIN_GRAPHS", str(tmp_path / "jobs"))
    monkeypatch.setenv("STANDIN_BREAKS", "timing")
    result = command("deploy", run)
    assert (result.status, "doctor --chip" in result.err) == (1, True)
    assert len((tmp_path / "jobs").read_text().splitlines()) == 1
    spikeloom.report(run)
    assert all(text in (run / "report.html").read_text() for text in ("Not exact", "It has run on a chip"))
    monkeypatch.delenv("STANDIN_BREAKS")
    assert spikeloom.deploy(run, nodes=2)["verify"]["loihi"]["mismatches"] == 0


def test_a_process_on_the_cpu_fails_the_run(run, standin, monkeypatch):
    monkeypatch.setenv("STANDIN_LACKS", "LIF")
    result = command("deploy", run, "--nodes", 4)
    assert (result.status, "no chip model of LIF" in result.err) == (3, True)


def test_the_check_of_every_layer_is_whole_when_split_by_nodes_and_by_neurons(run, standin, monkeypatch):
    monkeypatch.setattr("spikeloom.loihi_runtime.jobs.SLOWEST_TICK_SECONDS", 60)  # a first job takes one round
    monkeypatch.setattr("spikeloom.loihi_runtime.jobs.ChipRunner._measure_held", lambda *_: None)
    found = spikeloom.deploy(run, nodes=3, limit="outputs_per_adapter=20")["deploy"]["loihi"]["layers"]
    assert (found["nodes"], found["mismatches"]) == (3, 0)
    assert [layer["spikes"] > 0 for layer in found["layers"].values()] == [True] * 3
    # Two jobs for the first neurons, one for the others, and two for the results, as two copies fit.
    assert next(run.glob("loihi/*.log")).read_text().count("Connecting") == 5
