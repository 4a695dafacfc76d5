"""Both chip commands on a mock cluster: one that works, one that cannot be reached, and one that hangs."""

import os
import re
from pathlib import Path

import pytest

from spikeloom import InputError, UnavailableError
from spikeloom.loihi_runtime import probes
from spikeloom.loihi_runtime.board import Board
from tests.conftest import ROOT
from tests.sim.test_supervisor import watch  # noqa: F401 (a fixture)
from tests.tables import command

INHERITED = {"SLURM": "1", "NOSLURM": "1", "PARTITION": "old", "BOARD": "old", "NXSDKHOST": "old.invalid"}
INHERITED |= {"HOST_BINARY": "old", "LOIHI_GEN": "N3B2"}


@pytest.fixture(autouse=True)
def cluster(standin, monkeypatch):
    monkeypatch.setenv("PATH", str(ROOT / "tests" / "standin" / "bin"), prepend=os.pathsep)
    for name in INHERITED:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["doctor", "deploy"])
def chip_command(request, monkeypatch, watch):  # noqa: F811
    """Runs the command with more flags. Afterwards no process may be left."""
    monkeypatch.setattr("spikeloom.commands.diagnosis.BACKENDS", [])
    monkeypatch.setattr(probes, "PROBES", {name: probes.PROBES[name] for name in ("timing", "graded")})
    monkeypatch.setattr("spikeloom.loihi_runtime.jobs.ChipRunner._measure_held", lambda *_: None)
    is_doctor = request.param == "doctor"
    line = ["doctor", "--chip"] if is_doctor else ["deploy", request.getfixturevalue("run"), "--nodes", 1]
    yield lambda *flags: command(*line, *flags)
    assert not watch.processes()


def log_of(result):
    return Path(re.search(r"Lava's log is (\S+\.log)", result.err)[1]).read_text()


def assert_could_not_run(result, cause):
    assert (result.status, result.err.count(cause), result.err.count("could not")) == (3, 1, 1), result.err
    assert not re.search("differ|hold|Traceback", (result.out + result.err).partition("Error:")[2], re.IGNORECASE)


def test_a_default_partition_whose_first_row_is_down(chip_command):
    result = chip_command("--partition", "oheogulch", "--board", "og-02")
    assert result.status == 0, result.err


def test_the_named_board_reaches_the_extension_and_no_inherited_one(chip_command, monkeypatch):
    for name, value in (INHERITED | {"STANDIN_FAULT": "unreachable"}).items():
        monkeypatch.setenv(name, value)
    result = chip_command("--partition", "long", "--generation", "n3c1")
    assert_could_not_run(result, "the board refused the connection")
    assert "Connecting with SLURM=1 PARTITION=long LOIHI_GEN=N3C1\n" in result.err
    assert (log_of(result).count("Connecting with"), "Traceback" in log_of(result)) == (1, True)


def test_the_generation_arrives_when_no_board_is_named(chip_command, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "unreachable")
    monkeypatch.setenv("BOARD", "mine")
    assert "Connecting with BOARD=mine LOIHI_GEN=N3D1\n" in chip_command("--generation", "N3D1").err


def test_the_variables_are_those_of_intels_notebooks(monkeypatch):
    host = {"NOSLURM": "1", "NXSDKHOST": "board.invalid", "HOST_BINARY": "nxcore/bin/nx_driver_server"}
    assert Board(host="board.invalid").variables() == host | {"LOIHI_GEN": "N3B3"}
    for name, value in INHERITED.items():
        monkeypatch.setenv(name, value)
    assert Board().variables() == INHERITED
    assert Board(board="b").variables() == {"SLURM": "1", "BOARD": "b", "LOIHI_GEN": "N3B2"}
    named = Board(host="board.invalid", host_binary="b", generation="N3C1")
    assert named.variables() == host | {"HOST_BINARY": "b", "LOIHI_GEN": "N3C1"}


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ({"partition": "oheo"}, InputError, "no partition 'oheo'; `sinfo` lists oheogulch, long, kp, closed, empty$"),
        ({"board": "og-9"}, InputError, "no board 'og-9'; `sinfo` lists kp-01, kp-02, og-01, og-02, og-03$"),
        ({"partition": "long", "board": "og-03"}, InputError, "not in the partition long, but in oheogulch$"),
        ({"partition": ""}, InputError, "cannot be empty"),
        ({"partition": "kp"}, UnavailableError, r"kp takes no jobs: `sinfo` shows down\*, drain$"),
        ({"partition": "closed"}, UnavailableError, "closed takes no jobs"),
        ({"partition": "empty"}, UnavailableError, "empty takes no jobs"),
        ({"board": "og-01"}, UnavailableError, "og-01 takes no jobs"),
    ],
)
def test_a_wrong_partition_or_board_is_named(names, error, message):
    with pytest.raises(error, match=message):
        Board(**names).require_reachable()


@pytest.mark.parametrize(
    ("network", "flag", "cause"),
    [
        ("unreachable", "--partition", "Unable to contact slurm controller"),
        ("unreachable", "--host", "100% packet loss"),
        ("hangs", "--partition", "`sinfo` gave no answer in 2 s"),
    ],
)
def test_a_cluster_that_does_not_answer(chip_command, monkeypatch, network, flag, cause):
    monkeypatch.setenv("STANDIN_NETWORK", network)
    assert_could_not_run(chip_command(flag, "board.invalid", "--time-limit", 2), cause)


def test_a_compiler_error(chip_command, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "compiler error")
    assert_could_not_run(chip_command("--host", "board.invalid"), "the compiler found no room")


def test_a_board_that_hangs_after_a_wait_in_the_queue_longer_than_the_time_limit(chip_command, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "board hangs")
    monkeypatch.setenv("STANDIN_QUEUE", "6")
    result = chip_command("--partition", "oheogulch", "--time-limit", 5, "--wait-limit", 300)
    assert_could_not_run(result, "ended unfinished, at the --time-limit of 5 s")
    assert result.err.endswith("has been allocated resources\n  INFO:DRV:  Executing\n")
    assert "Executing" in log_of(result)


def test_a_compiler_that_hangs(chip_command, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "compiler hangs")
    assert_could_not_run(chip_command("--time-limit", 0.3), "still compiling, at the --wait-limit of 3 s")
