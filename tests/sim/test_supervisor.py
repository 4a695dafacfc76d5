"""However a Lava run ends, it says why, and leaves no process and no shared memory."""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import spikeloom
from spikeloom import BackendError, UnavailableError
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.sim import supervisor
from spikeloom.sim.lava_runner import LavaRunner
from spikeloom.sim.supervisor import Worker
from tests.conftest import ROOT
from tests.networks import direct_stage
from tests.tables import SMALL, start_command

STAGE = direct_stage([StockNeuron(1, 2, (1_022, 718), (208,))], steps=4)
ONE_SAMPLE = {"x": np.zeros((4, 1, 1, 8), np.int16)}
BATCHED = "spikeloom.sim.drivers:BatchedDriver"
PATIENCE = 60  # only so that a hang fails


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Watch:
    """Finds the Lava processes of one test by the temporary folder in their command line."""

    def __init__(self, folder):
        self.folder, self.segments = folder, set()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if any(part.startswith(str(self.folder)) for part in process.cmdline()):
                    found.append(process)
                    self.segments |= {m.path for m in process.memory_maps() if m.path.startswith("/dev/shm/psm_")}
        return sorted(found, key=lambda process: (process.create_time(), process.pid))

    def assert_nothing_is_left(self):
        wait_until(lambda: not self.processes() and not any(Path(path).exists() for path in self.segments))
        wait_until(lambda: not list(self.folder.glob("spikeloom-*")))


@pytest.fixture
def watch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return Watch(folder)


def test_a_normal_run(watch):
    with LavaRunner(STAGE, BATCHED, 2, 1).running() as backend:
        backend.run(ONE_SAMPLE)
        assert len(watch.processes()) > 4
        assert watch.segments
        backend.run(ONE_SAMPLE)
    watch.assert_nothing_is_left()


def test_one_interpreter_takes_all_of_a_commands_jobs(watch, run, monkeypatch):
    started = []
    start = supervisor._Interpreter._start
    monkeypatch.setattr(supervisor._Interpreter, "_start", lambda self: started.append(self) or start(self))
    assert spikeloom.verify(run, nodes=4)["verify"].keys() >= {"lava", "lava-stock"}
    assert len(started) == 1


def test_an_exception_in_a_process(watch, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with (
        LavaRunner(STAGE, "tests.sim.faulty:RaisingDriver", 1, 1).running() as backend,
        pytest.raises(BackendError, match=r"(?s)a Lava process raised.*a fault in the model"),
    ):
        backend.run(ONE_SAMPLE)
    watch.assert_nothing_is_left()


@pytest.mark.parametrize(("victim", "message"), [(0, "worker"), (1, "process"), (3, "process"), (-1, "process")])
def test_a_killed_child(watch, victim, message):
    with LavaRunner(STAGE, BATCHED, 2, 1).running() as backend:
        backend.run(ONE_SAMPLE)
        watch.processes()[victim].kill()
        time.sleep(0.5)
        with pytest.raises(BackendError, match=f"Lava {message} was killed by SIGKILL"):
            backend.run(ONE_SAMPLE)
    watch.assert_nothing_is_left()


@pytest.fixture(scope="module")
def long_run(graph_folder, tmp_path_factory):
    """It keeps Lava busy for seconds, so that a watcher on a loaded machine cannot miss its processes."""
    run = tmp_path_factory.mktemp("long")
    spikeloom.train(graph_folder, run, **SMALL | {"snapshots": 1, "static_steps": 500, "epochs": 1})
    spikeloom.convert(run)
    return run


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [(signal.SIGINT, 130, "Interrupted"), (signal.SIGTERM, 143, "Terminated"), (signal.SIGKILL, -9, "")],
)
def test_a_signal_to_the_command(watch, long_run, ending, status, message):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start_command("verify", long_run, "--backend", "lava-stock", preexec_fn=hear_ctrl_c) as process:
        wait_until(lambda: len(watch.processes()) > 6)
        process.send_signal(ending)
        error = process.communicate(timeout=PATIENCE)[1]
    assert (process.returncode, "Traceback" in error) == (status, False)
    assert message in error
    assert watch.segments
    watch.assert_nothing_is_left()


def be_killed_after_the_last_reply():
    exchange = Worker.exchange

    def exchange_and_die(worker, messages, replies):
        received = exchange(worker, messages, replies)
        if messages == ():
            time.sleep(0.5)
            signal.raise_signal(signal.SIGKILL)
        return received

    Worker.exchange = exchange_and_die
    with LavaRunner(STAGE, BATCHED, 1, 1).running() as backend:
        backend.run(ONE_SAMPLE)


def be_killed_in_the_middle_of_a_message():
    def begin_and_die(worker, messages, replies):
        connection = worker._interpreter._connection
        os.write(connection.fileno(), (100).to_bytes(4, "big") + b"less than 100 bytes")
        connection.close()
        time.sleep(4)  # for the worker to reach the message while its supervisor lives
        signal.raise_signal(signal.SIGKILL)

    Worker.exchange = begin_and_die
    with LavaRunner(STAGE, BATCHED, 1, 1).running() as backend:
        backend.run(ONE_SAMPLE)


@pytest.mark.parametrize("be_killed", [be_killed_after_the_last_reply, be_killed_in_the_middle_of_a_message])
def test_a_kill_at_a_bad_moment(watch, be_killed):
    program = f"from tests.sim.test_supervisor import {be_killed.__name__} as main; main()"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=False).returncode == -signal.SIGKILL
    watch.assert_nothing_is_left()


@pytest.mark.parametrize(("hard", "status"), [(128, 1), (None, 0)])
def test_few_file_descriptors(watch, run, hard, status):
    def restrict():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard or resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    with start_command("verify", run, "--backend", "lava-stock", "--nodes", 2, preexec_fn=restrict) as process:
        error = process.communicate(timeout=PATIENCE)[1]
    assert (process.returncode, "file descriptors, and the hard limit is 128" in error) == (status, bool(hard))
    watch.assert_nothing_is_left()


def test_an_interpreter_that_cannot_import_lava(watch, tmp_path, monkeypatch):
    (tmp_path / "lava.py").write_text("raise ImportError('broken on purpose')")
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path))
    with LavaRunner(STAGE, BATCHED, 1, 1).running() as backend, pytest.raises(UnavailableError, match="on purpose"):
        backend.run(ONE_SAMPLE)
    watch.assert_nothing_is_left()
