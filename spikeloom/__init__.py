"""Spiking graph networks, from PyTorch to Lava and Loihi 2.

The public API is the names in `__all__`, in `spikeloom.nn` and in `spikeloom.extend`.
Each loads its libraries when first used.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from spikeloom.base.errors import BackendError, CheckFailedError, InputError, SpikeloomError, UnavailableError
from spikeloom.base.version import VERSION

__version__ = VERSION

__all__ = [
    "BackendError",
    "CheckFailedError",
    "InputError",
    "SpikeloomError",
    "UnavailableError",
    "compare",
    "convert",
    "convert_model",
    "convert_stack",
    "demo",
    "deploy",
    "doctor",
    "export_graph",
    "import_nir",
    "inspect",
    "lava_graph",
    "load",
    "open_stream",
    "predict",
    "read_graph",
    "report",
    "run",
    "search",
    "simulate",
    "stream",
    "train",
    "update",
    "verify",
]

if TYPE_CHECKING:
    from spikeloom import extend as extend
    from spikeloom import nn as nn
    from spikeloom.steps.comparison import compare
    from spikeloom.steps.converting import convert, lava_graph
    from spikeloom.steps.deployment import deploy
    from spikeloom.steps.diagnosis import doctor
    from spikeloom.steps.exporting import export_graph
    from spikeloom.steps.importing import import_nir
    from spikeloom.steps.inspection import inspect
    from spikeloom.steps.loading import load
    from spikeloom.steps.own_models import convert_model, convert_stack
    from spikeloom.steps.pipeline import demo, run
    from spikeloom.steps.prediction import predict
    from spikeloom.steps.reading import read_graph
    from spikeloom.steps.reporting import report
    from spikeloom.steps.searching import search
    from spikeloom.steps.simulation import simulate
    from spikeloom.steps.streaming import open_stream, stream
    from spikeloom.steps.training import train
    from spikeloom.steps.updating import update
    from spikeloom.steps.verifying import verify

_MODULES = "extend", "nn"
_STEPS = {
    "compare": "comparison",
    "convert": "converting",
    "convert_model": "own_models",
    "convert_stack": "own_models",
    "demo": "pipeline",
    "deploy": "deployment",
    "doctor": "diagnosis",
    "export_graph": "exporting",
    "import_nir": "importing",
    "inspect": "inspection",
    "lava_graph": "converting",
    "load": "loading",
    "open_stream": "streaming",
    "predict": "prediction",
    "read_graph": "reading",
    "report": "reporting",
    "run": "pipeline",
    "search": "searching",
    "simulate": "simulation",
    "stream": "streaming",
    "train": "training",
    "update": "updating",
    "verify": "verifying",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return _imported(name)
    if name not in _STEPS:
        raise AttributeError(f"module 'spikeloom' has no attribute {name!r}")
    return getattr(_imported(f"steps.{_STEPS[name]}"), name)


def _imported(module: str) -> Any:
    try:
        return importlib.import_module(f"spikeloom.{module}")
    except ModuleNotFoundError as error:
        if error.name in sys.stdlib_module_names:  # no package can supply it
            raise UnavailableError("Spikeloom needs Linux or another Unix; on Windows, run it inside WSL") from error
        raise


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
