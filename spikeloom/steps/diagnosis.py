"""`doctor`."""

import importlib.util
import shlex
import sys
from typing import Any

import numpy as np

from spikeloom.base.errors import SpikeloomError
from spikeloom.conversion.network import Network
from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.sim.availability import EXTENSION_ADVICE, installed
from spikeloom.sim.backends import BACKENDS
from spikeloom.sim.backends.backend import Backend

_PACKAGES = {"training": "torch", "deepwalk": "gensim", "nir": "nir", "pyg": "torch_geometric"}


def doctor(*, lava_python: str | None = None) -> dict[str, Any]:
    """Which back ends work here, each tried on a tiny network, and what adds each missing one.

    The chip is only looked for: no host is contacted.
    """
    backends = {backend.name: _try(backend, lava_python) for backend in BACKENDS}
    backends["loihi"] = _status(installed(lava_python).extension, EXTENSION_ADVICE)
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    extras = {
        name: _status(bool(importlib.util.find_spec(module)), f"{pip} {module}") for name, module in _PACKAGES.items()
    }
    return {"backends": backends, "extras": extras}


def _status(available: bool, remedy: str) -> dict[str, Any]:
    return {"available": available, "remedy": None if available else remedy}


def _try(backend: Backend, python: str | None) -> dict[str, Any]:
    if missing := backend.missing(python):
        return _status(False, missing)
    projection = Projection("x", np.ones((1, 1), np.int8), 0)
    population = Population("y", 1, 1, Neuron(0, 100, 179, 20), np.zeros(1, np.int32), (projection,), 100)
    stage = SpikingStage(4, (Input("x", 1, 1, 127),), (population,))
    network = Network((stage, Readout("y", np.ones((1, 1, 2), np.int8), np.zeros(2, np.int64), 1.0)))
    try:
        with backend.open(network, 1, python) as runners:
            spikes = runners[stage].run({"x": np.full((4, 1, 1, 1), 68)}).spikes["y"]
    except SpikeloomError as error:
        return _status(False, f"it is installed but failed: {error}")
    # The threshold goes 100, 69.9, 48.2, 53.6.
    return _status(
        spikes.ravel().tolist() == [0, 0, 1, 1], "it fires wrong spikes; Lava's back ends need lava-nc 0.10.0"
    )
