"""`doctor`."""

import importlib.util
import shlex
import sys
from typing import Any

import numpy as np

from spikeloom.base.errors import SpikeloomError
from spikeloom.conversion.network import Input, Network, Population, Projection, Readout, SpikingStage
from spikeloom.conversion.neuron import Neuron
from spikeloom.sim.availability import EXTENSION_ADVICE, installed, lava_install_command
from spikeloom.sim.backends import BACKENDS, open_backends

_PACKAGES = {"training": "torch", "deepwalk": "gensim", "nir": "nir", "pyg": "torch_geometric"}


def doctor(*, lava_python: str | None = None) -> dict[str, Any]:
    """Which back ends work here, each tried on a tiny network, and what adds each missing one.

    The chip is only looked for: no host is contacted.
    """
    found = installed(lava_python)
    backends = {
        name: _try(name, lava_python)
        if found.lava or name == "native"
        else _status(False, lava_install_command(lava_python))
        for name in BACKENDS
    }
    backends["loihi"] = _status(found.extension, EXTENSION_ADVICE)
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    extras = {
        name: _status(bool(importlib.util.find_spec(module)), f"{pip} {module}") for name, module in _PACKAGES.items()
    }
    return {"backends": backends, "extras": extras}


def _status(available: bool, remedy: str) -> dict[str, Any]:
    return {"available": available, "remedy": None if available else remedy}


def _try(backend: str, python: str | None) -> dict[str, Any]:
    projection = Projection("x", np.ones((1, 1), np.int8), 0)
    population = Population("y", 1, 1, Neuron(0, 100, 179, 20), np.zeros(1, np.int32), (projection,), 100)
    stage = SpikingStage(4, (Input("x", 1, 1, 127),), (population,))
    network = Network((stage, Readout("y", np.ones((1, 1, 2), np.int8), np.zeros(2, np.int64), 1.0)))
    try:
        with open_backends(backend, network, 1, python) as backends:
            spikes = backends[stage].run({"x": np.full((4, 1, 1, 1), 68)}).spikes["y"]
    except SpikeloomError as error:
        return _status(False, f"it is installed but failed: {error}")
    # The threshold goes 100, 69.9, 48.2, 53.6.
    return _status(spikes.ravel().tolist() == [0, 0, 1, 1], "it fires wrong spikes; install lava-nc 0.10.0")
