"""A back end that runs in Lava, in a fresh interpreter and its own process group.

Whatever ends the run, no process and no shared memory is left.
"""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from spikeloom.base import errors
from spikeloom.base.arrays import Array
from spikeloom.conversion.encoding import encode
from spikeloom.conversion.network import SpikingStage
from spikeloom.sim import worker
from spikeloom.sim.record import Record

_PACKAGES = "spikeloom", "spikeloom.conversion", "spikeloom.sim", "spikeloom.loihi_runtime"
_SECONDS_TO_END, _LOG_LINES = 3, 15


class LavaBackend:
    """Takes exactly `samples` samples. `driver` names a class in `drivers.py`'s shape as `module:Class`.

    Attributes:
        measured: What the driver returned when the last sample was done.
    """

    def __init__(
        self, stage: SpikingStage, driver: str, samples: int, width: int, python: str | None = None, **options: Any
    ) -> None:
        self._stage, self._remaining, self.width, self._python = (stage, samples, width, python or sys.executable)
        self._job = {"driver": driver, "samples": samples, "width": width, "options": options}
        self.measured: dict[str, Any] = {}

    @contextmanager
    def running(self) -> Iterator["LavaBackend"]:
        with tempfile.TemporaryDirectory(prefix="spikeloom-") as folder:
            self._folder = Path(folder)
            self._process = self._start()
            self._sweeper = threading.Thread(target=self._sweep_after_exit, daemon=True)
            self._sweeper.start()
            try:
                yield self
            finally:
                self._process.kill()
                self._sweeper.join()
                self._connection.close()

    def run(self, inputs: Mapping[str, Array]) -> Record:
        stage, parts = self._stage, []
        try:
            for first in range(0, inputs[stage.inputs[0].name].shape[1], self.width):
                for signal_in in stage.inputs:
                    values = inputs[signal_in.name][:, first : first + self.width].astype(np.int16, copy=False)
                    self._connection.send_bytes(values.tobytes())
                parts.append([np.frombuffer(self._connection.recv_bytes(), np.uint8) for _ in stage.populations])
                self._remaining -= values.shape[1]
            if not self._remaining:
                self.measured = json.loads(self._connection.recv_bytes())
        except (EOFError, OSError) as error:
            raise self._failure() from error
        return Record(
            {
                p.name: np.concatenate([part.reshape(stage.steps, -1, p.slots, p.channels) for part in spikes], 1)
                for p, spikes in zip(stage.populations, zip(*parts, strict=True), strict=True)
            }
        )

    def _start(self) -> "subprocess.Popen[bytes]":
        content, arrays = encode(self._stage)
        np.savez(self._folder / worker.ARRAYS, **arrays)  # type: ignore[arg-type]
        packages = {name: _package_folder(name) for name in _PACKAGES}
        job = self._job | {"stage": content, "packages": packages, "supervisor": os.getpid()}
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
        """Lava's processes hold the connection open, so ending them also wakes `run`."""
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
