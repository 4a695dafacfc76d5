"""Running Lava in a fresh interpreter and its own process group.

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
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from spikeloom.base import errors
from spikeloom.base.arrays import Array
from spikeloom.sim import worker

_PACKAGES = "spikeloom", "spikeloom.conversion", "spikeloom.sim", "spikeloom.loihi_runtime"
_SECONDS_TO_END, _LOG_LINES = 3, 15


class Worker:
    """One run of `worker.py`. `job` tells it what to do, with the help of `arrays`."""

    def __init__(self, job: dict[str, Any], arrays: Mapping[str, Array], python: str | None) -> None:
        self._job, self._arrays, self._python = job, arrays, python or sys.executable

    @contextmanager
    def running(self) -> Iterator["Worker"]:
        with tempfile.TemporaryDirectory(prefix="spikeloom-") as folder:
            self._folder = Path(folder)
            self._process = self._start()
            self._sweeper = threading.Thread(target=self._sweep_after_exit, daemon=True)
            self._sweeper.start()
            try:
                yield self
            finally:
                shutil.rmtree(folder, ignore_errors=True)  # now, as nothing would if this process were killed below
                self._process.kill()
                self._sweeper.join()
                self._connection.close()

    def exchange(self, messages: Iterable[bytes], replies: int) -> list[bytes]:
        try:
            for message in messages:
                self._connection.send_bytes(message)
            return [self._connection.recv_bytes() for _ in range(replies)]
        except (EOFError, OSError) as error:
            raise self._failure() from error

    def _start(self) -> "subprocess.Popen[bytes]":
        np.savez(self._folder / worker.ARRAYS, **self._arrays)  # type: ignore[arg-type]
        packages = {name: _package_folder(name) for name in _PACKAGES}
        job = self._job | {"packages": packages, "supervisor": os.getpid()}
        (self._folder / worker.JOB).write_text(json.dumps(job))
        # Lava's processes already fill the cores, and a forked thread pool can hang.
        environment = os.environ | {"TMPDIR": str(self._folder), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._connection, theirs = Pipe()
        try:
            with theirs, (self._folder / "log").open("wb") as log:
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
        """Lava's processes hold the connection open, so ending them also wakes `exchange`."""
        self._process.wait()
        group = self._process.pid
        for ending in signal.SIGTERM, signal.SIGKILL:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, ending)
                os.killpg(group, signal.SIGCONT)
            deadline = time.monotonic() + _SECONDS_TO_END
            while _has_members(group) and time.monotonic() < deadline:
                time.sleep(0.02)

    def _failure(self) -> errors.SpikeloomError:
        self._sweeper.join(2 * _SECONDS_TO_END)
        with suppress(OSError, ValueError):
            failure = json.loads((self._folder / worker.FAILURE).read_text())
            error: errors.SpikeloomError = getattr(errors, failure["error"])(failure["message"].rstrip())
            return error
        code = self._process.poll() or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        log = (self._folder / "log").read_text(errors="replace").splitlines()[-_LOG_LINES:]
        return errors.BackendError("\n".join([f"the Lava worker {how}", *log]))


def _package_folder(name: str) -> str:
    specification = importlib.util.find_spec(name)
    assert specification is not None
    return str(Path(str(specification.origin)).parent)


def _has_members(group: int) -> bool:
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False
