"""The back end that compiles a network's exported C with the system's compiler."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import BackendError
from spikeloom.conversion.c.network import NetworkSource, neuron_refusal
from spikeloom.conversion.c.source import render
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.sim.backends.backend import Backend


class CBackend(Backend):
    name = "c"
    is_verified_unasked = False

    def missing(self, python: str | None) -> str | None:
        if shutil.which(_compiler()[0]):
            return None
        return (
            f"there is no C compiler named {_compiler()[0]}; install one, as with `apt install gcc` or "
            "`xcode-select --install`, or name yours in the variable CC"
        )

    def refusal(self, network: Network) -> str | None:
        return neuron_refusal(network)

    @contextmanager
    def start(self, stage: SpikingStage, samples: int, python: str | None) -> Iterator[Runner]:
        source = NetworkSource(stage)
        runner = render("runner.c", inputs=source.inputs, populations=source.populations)
        with tempfile.TemporaryDirectory(prefix="spikeloom-c-") as folder:
            for name, text in (source.files() | {"runner.c": runner}).items():
                Path(folder, name).write_text(text)
            command = [*_compiler(), "-std=c99", "-O3", "-fPIC", "-shared", "network.c", "runner.c", "-o", "network.so"]
            built = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if built.returncode:
                raise BackendError(f"{shlex.join(command)} failed: {built.stderr.strip()[-2_000:]}")
            yield _CompiledStage(stage, ctypes.CDLL(str(Path(folder, "network.so"))))


class _CompiledStage(Runner):
    is_thread_safe = True

    def __init__(self, stage: SpikingStage, library: ctypes.CDLL) -> None:
        self._stage, self._library = stage, library
        library.state_size.restype = ctypes.c_size_t

    def run(self, inputs: Mapping[str, Array]) -> Record:
        given = [np.ascontiguousarray(inputs[signal.name], np.int16) for signal in self._stage.inputs]
        sizes = given[0].shape[:2]
        spikes = {p.name: np.empty((*sizes, p.slots, p.channels), np.uint8) for p in self._stage.populations}
        state = np.empty(self._library.state_size(), np.uint8)
        pointers = (np.array([own.ctypes.data for own in arrays], np.uintp) for arrays in (given, spikes.values()))
        self._library.run(state.ctypes, *map(ctypes.c_size_t, sizes), *(array.ctypes for array in pointers))
        return Record(spikes)


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or ["cc"]
