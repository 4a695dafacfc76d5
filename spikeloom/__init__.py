"""Spiking graph networks, from PyTorch to Lava and Loihi 2.

The names in `__all__` and `spikeloom.nn` are the public API. Each loads its libraries when first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from spikeloom.base.errors import BackendError, CheckFailedError, InputError, SpikeloomError, UnavailableError

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "CheckFailedError",
    "InputError",
    "SpikeloomError",
    "UnavailableError",
    "compare",
    "convert",
    "convert_stack",
    "demo",
    "deploy",
    "doctor",
    "export_graph",
    "inspect",
    "lava_graph",
    "predict",
    "report",
    "run",
    "simulate",
    "train",
    "verify",
]

if TYPE_CHECKING:
    from spikeloom.steps.comparison import compare
    from spikeloom.steps.converting import convert, lava_graph
    from spikeloom.steps.deployment import deploy
    from spikeloom.steps.diagnosis import doctor
    from spikeloom.steps.exporting import export_graph
    from spikeloom.steps.inspection import inspect
    from spikeloom.steps.pipeline import demo, run
    from spikeloom.steps.prediction import predict
    from spikeloom.steps.reporting import report
    from spikeloom.steps.simulation import simulate
    from spikeloom.steps.stacks import convert_stack
    from spikeloom.steps.training import train
    from spikeloom.steps.verifying import verify

_STEPS = {
    "compare": "comparison",
    "convert": "converting",
    "convert_stack": "stacks",
    "demo": "pipeline",
    "deploy": "deployment",
    "doctor": "diagnosis",
    "export_graph": "exporting",
    "inspect": "inspection",
    "lava_graph": "converting",
    "predict": "prediction",
    "report": "reporting",
    "run": "pipeline",
    "simulate": "simulation",
    "train": "training",
    "verify": "verifying",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("spikeloom.nn")
    if name not in _STEPS:
        raise AttributeError(f"module 'spikeloom' has no attribute {name!r}")
    return getattr(importlib.import_module(f"spikeloom.steps.{_STEPS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "nn"]
