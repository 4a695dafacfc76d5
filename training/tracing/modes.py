"""Switches a model between training and evaluation, and between float and quantized arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import nn

from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.stock import RoundedLinear

_Model = TypeVar("_Model", bound=nn.Module)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def dequantize(model: _Model) -> _Model:
    """Undo `quantize`: the model computes in real numbers again. It is changed in place, and returned."""
    for module in model.modules():
        if isinstance(module, Neurons):
            module.format = None
        if getattr(module, "rounding", None):
            module.rounding = None  # type: ignore[assignment]
        if type(module) is RoundedLinear:
            module.__class__ = nn.Linear  # type: ignore[assignment]
    return model


def is_quantized(model: nn.Module) -> bool:
    return any(module.format for module in model.modules() if isinstance(module, Neurons))


@contextmanager
def in_float(model: nn.Module) -> Iterator[None]:
    """Dequantize the model while the block runs."""
    formats = {module: module.format for module in model.modules() if isinstance(module, Neurons)}
    roundings = {module: module.rounding for module in model.modules() if getattr(module, "rounding", None)}
    dequantize(model)
    try:
        yield
    finally:
        set_rounding(formats, roundings)


def set_rounding(formats: dict[Neurons, Any], roundings: dict[nn.Module, Any]) -> None:
    for neurons, number_format in formats.items():
        neurons.format = number_format
    for layer, rounding in roundings.items():
        if type(layer) is nn.Linear:  # as torch.nn.utils.parametrize does, which keeps its parameters and hooks
            layer.__class__ = RoundedLinear
        layer.rounding = rounding
