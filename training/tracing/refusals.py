"""Says where in the user's code a model cannot be traced, why, and what to write instead."""

import itertools
import linecache
import re
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from torch import nn

WHAT_CONVERTS = (
    "a model may use the layers of spikeloom.nn, Dropout and Identity, and between them +, torch.cat, flatten(2) "
    "and a cut such as [:, :, :1]"
)
ALL_STEPS = (
    "pass each layer all steps at once, as [steps, batch, ...], and use spikeloom.nn.Recurrent "
    "for neurons that take their own last spikes"
)
READOUTS = "to read the output over time, end with spikeloom.nn.CountReadout, LeakyReadout or StepReadout"
BRANCH = "it branches on a tensor, but a chip runs the same layers for every input; remove the condition"

_USE_NEURONS = "use spikeloom.nn.Neurons, or export the model to NIR and run `spikeloom import-nir`"
_LIBRARIES = {
    "torch_geometric": ("PyTorch Geometric", "use spikeloom.nn.TreeConv, on the sampled trees of a TreeLoader"),
    "snntorch": ("snnTorch", _USE_NEURONS),
    "norse": ("Norse", _USE_NEURONS),
}
_TIME_FIRST = {
    f"{name}{axes}d": name if name == "BatchNorm" else f"{name}{axes}d"
    for name, axes in itertools.product(("Conv", "AvgPool", "MaxPool", "BatchNorm"), (1, 2))
}
_OPERATION_ADVICE = {
    "stack": f"in place of a loop over the time steps, {ALL_STEPS}",
    "mean": f"{READOUTS}; CountReadout(..., mean=True) averages",
    **dict.fromkeys(("view", "reshape", "size"), "to flatten images, use flatten(2)"),
    **{name.lower().replace("pool", "_pool"): f"use spikeloom.nn.{name}" for name in _TIME_FIRST},
}


class Line(NamedTuple):
    """A line of the user's code."""

    file: str
    number: int

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    @property
    def is_loop(self) -> bool:
        return bool(re.search(r"\bfor\b.+\bin\b", self.source.partition("#")[0]))


def users_line(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    """Return the first of these frames' lines that is not in Spikeloom, PyTorch or a library built on it."""
    for frame, number in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("spikeloom", "torch", *_LIBRARIES):
            return Line(frame.f_code.co_filename, number)
    return None


def located(message: object, line: Line | None) -> str:
    if line is None:
        return str(message)
    return f"{message}\n  at {line.file}, line {line.number}: {line.source}".removesuffix(": ")


def library_refusal(name: str, layer: nn.Module) -> str | None:
    """Return the refusal of a layer from another library of graph or spiking layers, or None for any other."""
    for parent in type(layer).__mro__:
        if known := _LIBRARIES.get(parent.__module__.partition(".")[0]):
            return f"{name} is a {type(layer).__name__} of {known[0]}, which cannot be converted; {known[1]}"
    return None


def layer_refusal(name: str, layer: nn.Module) -> str:
    kind = type(layer).__name__
    advice = WHAT_CONVERTS
    if kind in _TIME_FIRST:
        advice = f"use spikeloom.nn.{_TIME_FIRST[kind]}, which has the same parameters and takes [steps, batch, ...]"
    return f"{name} is a {kind}, which cannot be converted; {advice}"


def operation_refusal(place: str, name: str) -> str:
    return f"{place} uses {name}, which cannot be converted; {_OPERATION_ADVICE.get(name, WHAT_CONVERTS)}"
