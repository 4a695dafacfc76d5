"""The `doctor` command, which checks the installation, and on request a chip."""

import importlib.util
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from spikeloom.base.errors import CheckFailedError, InputError, SpikeloomError
from spikeloom.base.progress import progress
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import MEMORYLESS_THRESHOLD, MIN_DECAY, StockNeuron
from spikeloom.loihi_runtime.assumptions import PROBES
from spikeloom.loihi_runtime.board import Board
from spikeloom.loihi_runtime.deadline import TimeLimits
from spikeloom.loihi_runtime.hardware import Chip
from spikeloom.loihi_runtime.probes import run_probes
from spikeloom.sim.availability import EXTENSION_ADVICE, installed
from spikeloom.sim.backends import BACKENDS
from spikeloom.sim.backends.backend import Backend
from spikeloom.sim.supervisor import keeping_lava

_PACKAGES = {"training": "torch", "deepwalk": "gensim", "nir": "nir", "pyg": "torch_geometric", "search": "optuna"}


def doctor(
    *,
    lava_python: str | None = None,
    chip: bool = False,
    partition: str | None = None,
    board: str | None = None,
    host: str | None = None,
    host_binary: str | None = None,
    generation: str | None = None,
    time_limit: float | None = None,
    wait_limit: float | None = None,
) -> dict[str, Any]:
    """Try each back end on a tiny network, and say how to install the missing ones.

    Args:
        chip: Also try each of our assumptions on a Loihi 2. Without it no host is contacted.
        partition: With `board`, `host`, `host_binary` and `generation`, it names the chip as for `deploy`.
        time_limit: With `wait_limit`, it limits each probe's seconds as for `deploy`.

    Raises:
        CheckFailedError: A probe's spikes differ, so its assumption does not hold.
        UnavailableError: A probe could not be run.
    """
    target = Board(partition, board, host, host_binary, generation)
    limits = TimeLimits(time_limit, wait_limit)
    if (target, limits) != (Board(), TimeLimits()) and not chip:
        raise InputError("a board and the limits on its time are used only with --chip")
    probed = Chip(target, lava_python, limits) if chip else None
    with keeping_lava():
        backends = {backend.name: _try(backend, lava_python) for backend in BACKENDS}
    backends["loihi"] = _status(installed(lava_python).extension, EXTENSION_ADVICE)
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    extras = {
        name: _status(bool(importlib.util.find_spec(module)), f"{pip} {module}") for name, module in _PACKAGES.items()
    }
    found: dict[str, Any] = {"backends": backends, "extras": extras}
    if probed:
        _probe(probed, found)
    return found


def _probe(chip: Chip, found: dict[str, Any]) -> None:
    """Add each probe's finding. Lava's log is kept unless all hold."""
    with tempfile.NamedTemporaryFile(prefix="spikeloom-doctor-", suffix=".log", delete=False) as file:
        chip.log_file = Path(file.name)
    found["chip"] = {}
    with progress("Probing the chip", len(PROBES)) as bar:
        for name, finding in run_probes(chip):
            found["chip"][name] = finding
            bar.advance()
    if failed := [name for name, finding in found["chip"].items() if not finding["holds"]]:
        problem = f"spikes differ on the chip, so these assumptions do not hold: {', '.join(failed)}"
        raise CheckFailedError(f"{problem}. Lava's log is {chip.log_file}", found)
    chip.log_file.unlink()


def _status(available: bool, remedy: str) -> dict[str, Any]:
    return {"available": available, "remedy": None if available else remedy}


def _try(backend: Backend, python: str | None) -> dict[str, Any]:
    if missing := backend.missing(python):
        return _status(False, missing)
    neuron = StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD, schedule=(100, 60), taps=(20,))
    projection = Projection("x", np.full((1, 1), 68, np.int8), 0)
    population = Population("y", 1, 1, neuron, np.zeros(1, np.int32), (projection,), 100)
    stage = SpikingStage(4, (Input("x", 1, 1, 1, graded=False),), (population,))
    network = Network((stage, Readout("y", np.ones((1, 1, 2), np.int8), np.zeros(2, np.int64), 1.0)))
    try:
        with backend.open(network, 1, python) as runners:
            spikes = runners[stage].run({"x": np.ones((4, 1, 1, 1), np.int16)}).spikes["y"]
    except SpikeloomError as error:
        return _status(False, f"it is installed but failed: {error}")
    # The input of 68 meets thresholds of 102, 62, 82 and 62.
    return _status(
        spikes.ravel().tolist() == [0, 1, 0, 1], "it fires wrong spikes; Lava's back ends need lava-nc 0.10.0"
    )
