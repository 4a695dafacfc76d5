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
    "export",
    "export_graph",
    "forget",
    "import_nir",
    "inspect",
    "lava_graph",
    "load",
    "open_stream",
    "predict",
    "profile",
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
    from spikeloom.commands.c_export import export
    from spikeloom.commands.comparison import compare
    from spikeloom.commands.converting import convert, lava_graph
    from spikeloom.commands.deployment import deploy
    from spikeloom.commands.diagnosis import doctor
    from spikeloom.commands.exporting import export_graph
    from spikeloom.commands.importing import import_nir
    from spikeloom.commands.inspection import inspect
    from spikeloom.commands.loading import load
    from spikeloom.commands.own_models import convert_model, convert_stack
    from spikeloom.commands.pipeline import demo, run
    from spikeloom.commands.prediction import predict
    from spikeloom.commands.profiling import profile
    from spikeloom.commands.reading import read_graph
    from spikeloom.commands.reporting import report
    from spikeloom.commands.searching import search
    from spikeloom.commands.simulation import simulate
    from spikeloom.commands.streaming import forget, open_stream, stream
    from spikeloom.commands.training import train
    from spikeloom.commands.updating import update
    from spikeloom.commands.verifying import verify

_MODULES = "extend", "nn"
_COMMANDS = {
    "compare": "comparison",
    "convert": "converting",
    "convert_model": "own_models",
    "convert_stack": "own_models",
    "demo": "pipeline",
    "deploy": "deployment",
    "doctor": "diagnosis",
    "export": "c_export",
    "export_graph": "exporting",
    "import_nir": "importing",
    "inspect": "inspection",
    "lava_graph": "converting",
    "load": "loading",
    "forget": "streaming",
    "open_stream": "streaming",
    "predict": "prediction",
    "profile": "profiling",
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
    if name not in _COMMANDS:
        raise AttributeError(f"module 'spikeloom' has no attribute {name!r}")
    return getattr(_imported(f"commands.{_COMMANDS[name]}"), name)


def _imported(module: str) -> Any:
    try:
        return importlib.import_module(f"spikeloom.{module}")
    except ModuleNotFoundError as error:
        if error.name in sys.stdlib_module_names:  # no package can supply it
            raise UnavailableError("Spikeloom needs Linux or another Unix; on Windows, run it inside WSL") from error
        raise


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
