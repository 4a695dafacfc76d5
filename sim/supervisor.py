"""Runs Lava in a fresh interpreter and its own process group.

Whatever ends the run, no process and no shared memory is left.
"""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from spikeloom.base import errors
from spikeloom.base.arrays import Array
from spikeloom.sim import worker

_PACKAGES = "spikeloom", "spikeloom.conversion", "spikeloom.sim", "spikeloom.loihi_runtime"
LOG_LINES = 15
_SECONDS_TO_END, _SECONDS_BETWEEN_LOOKS = 3, 0.2
_IDLE: ContextVar["dict[str, _Interpreter] | None"] = ContextVar("idle_interpreters", default=None)


@contextmanager
def keeping_lava() -> Iterator[None]:
    """Reuse one interpreter for the Lava jobs within the block, so that Lava is imported only once."""
    if _IDLE.get() is not None:
        yield
        return
    idle: dict[str, _Interpreter] = {}
    token = _IDLE.set(idle)
    try:
        yield
    finally:
        _IDLE.reset(token)
        for interpreter in idle.values():
            interpreter.close()


@contextmanager
def preloading_lava(python: str | None) -> Iterator[None]:
    """Do as `keeping_lava`, and start importing Lava at once, while this process does other work.

    If that fails, only a job that needs Lava hears of it.
    """
    python = python or sys.executable
    with keeping_lava():
        idle = _IDLE.get()
        if idle is not None and python not in idle:
            idle[python] = _Interpreter(python)
            idle[python].begin({"kind": "import"}, {})
            idle[python].is_importing = True
        yield


class Worker:
    """One job of `worker.py`. `job` tells it what to do, with the help of `arrays`.

    Args:
        environment: In place of this process's. The job then gets a fresh interpreter, as with a `log_file`.
        log_file: Where the job's output is appended, and kept.

    Attributes:
        is_done: Set it once the job's last reply is in, if another job may follow in the same interpreter.
    """

    def __init__(
        self,
        job: dict[str, Any],
        arrays: Mapping[str, Array],
        python: str | None,
        environment: Mapping[str, str] | None = None,
        log_file: Path | None = None,
    ) -> None:
        self._job, self._arrays, self._python = job, arrays, python or sys.executable
        self._environment, self._log_file = environment, log_file
        self.is_done = False

    @contextmanager
    def running(self) -> Iterator["Worker"]:
        idle = None if self._environment or self._log_file else _IDLE.get()
        if idle and self._python in idle:
            self._interpreter = idle.pop(self._python)
        else:
            self._interpreter = _Interpreter(self._python, self._environment, self._log_file)
        try:
            self._interpreter.begin(self._job, self._arrays)
            yield self
        finally:
            if self.is_done and idle is not None and self._python not in idle:
                idle[self._python] = self._interpreter
            else:
                self._interpreter.close()

    def output(self) -> str:
        """Return what the interpreter and its children have printed so far."""
        return self._interpreter.output()

    def receive(self, watch: Callable[[str], None]) -> bytes:
        """Return the next reply. Meanwhile `watch` is given the output again and again, and may raise."""
        is_ready = False
        while not is_ready:
            is_ready = self._interpreter.has_reply(_SECONDS_BETWEEN_LOOKS)
            watch(self.output())
        return self.exchange((), 1)[0]

    def exchange(self, messages: Iterable[bytes], replies: int) -> list[bytes]:
        return self._interpreter.exchange(messages, replies)


class _Interpreter:
    """A child Python that runs `worker.py`, with its scratch folder and its log."""

    def __init__(self, python: str, environment: Mapping[str, str] | None = None, log_file: Path | None = None) -> None:
        self._python = python
        self._environment = dict(environment or os.environ)
        self._folder = Path(tempfile.mkdtemp(prefix="spikeloom-"))
        self._log_file = log_file or self._folder / "log"
        self._is_started = False
        self.is_importing = False

    def begin(self, job: dict[str, Any], arrays: Mapping[str, Array]) -> None:
        if self.is_importing:
            self.exchange((), 1)
            self.is_importing = False
        np.savez(self._folder / worker.ARRAYS, **arrays)  # type: ignore[arg-type]
        packages = {name: _package_folder(name) for name in _PACKAGES}
        (self._folder / worker.JOB).write_text(json.dumps(job | {"packages": packages, "supervisor": os.getpid()}))
        if self._is_started:
            self.exchange([b""], 0)
            return
        self._process = self._start()
        self._sweeper = threading.Thread(target=self._sweep_after_exit, daemon=True)
        self._sweeper.start()
        self._is_started = True

    def exchange(self, messages: Iterable[bytes], replies: int) -> list[bytes]:
        try:
            for message in messages:
                self._connection.send_bytes(message)
            return [self._connection.recv_bytes() for _ in range(replies)]
        except (EOFError, OSError) as error:
            raise self._failure() from error

    def has_reply(self, seconds: float) -> bool:
        return self._connection.poll(seconds)

    def output(self) -> str:
        with self._log_file.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)  # now, as nothing would if this process were killed below
        if self._is_started:
            self._process.kill()
            self._sweeper.join()
            self._connection.close()
            shutil.rmtree(self._folder, ignore_errors=True)  # what Lava wrote meanwhile

    def _start(self) -> "subprocess.Popen[bytes]":
        # Lava's processes already fill the cores, and a forked thread pool can hang.
        environment = self._environment | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        environment |= {"TMPDIR": str(self._folder), "PYTHONUNBUFFERED": "1"}  # or a kill would cut the log short
        self._connection, theirs = Pipe()
        try:
            with theirs, self._log_file.open("ab") as log:
                self._log_start = log.tell()
                return subprocess.Popen(
                    [self._python, worker.__file__, self._folder, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    env=environment,
                )
        except OSError as error:
            self._connection.close()
            raise errors.BackendError(f"cannot start {self._python} to run Lava: {error.strerror}") from error

    def _sweep_after_exit(self) -> None:
        """Wait for the worker, then end its descendants. That closes the connection, which wakes `exchange`."""
        self._process.wait()
        for ending in signal.SIGTERM, signal.SIGKILL:
            signalled: set[psutil.Process] = set()
            deadline = time.monotonic() + _SECONDS_TO_END
            while left := self._descendants():
                for process in left - signalled:
                    with suppress(psutil.Error):
                        process.send_signal(ending)
                        process.resume()
                if time.monotonic() > deadline:
                    break
                signalled |= left
                time.sleep(0.02)

    def _descendants(self) -> set[psutil.Process]:
        """Return the worker's live descendants. One that left the process group is known by its inherited TMPDIR."""
        found = set()
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_in_group = os.getpgid(process.pid) == self._process.pid
                is_ours = is_in_group or process.environ().get("TMPDIR") == str(self._folder)
                if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                    found.add(process)
        return found

    def _failure(self) -> errors.SpikeloomError:
        self._sweeper.join(2 * _SECONDS_TO_END)
        with suppress(OSError, ValueError):
            failure = json.loads((self._folder / worker.FAILURE).read_text())
            error: errors.SpikeloomError = getattr(errors, failure["error"])(failure["message"].rstrip())
            return error
        code = self._process.poll() or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        is_kept = self._log_file.parent != self._folder  # then its owner shows it
        log = [] if is_kept else self.output().splitlines()[-LOG_LINES:]
        return errors.BackendError("\n".join([f"the Lava worker {how}", *log]))


def _package_folder(name: str) -> str:
    specification = importlib.util.find_spec(name)
    assert specification is not None
    return str(Path(str(specification.origin)).parent)
