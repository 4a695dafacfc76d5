"""The rules for storing and converting each layer: Spikeloom's by their own methods, and PyTorch's by a table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import Currents
from spikeloom.training.layers.layer import Layer, as_array
from spikeloom.training.layers.pooling import Flatten
from spikeloom.training.layers.rounding import ReadoutRounding, Rounding


class RoundedLinear(nn.Linear):
    """A `Linear` with fake-quantized weights, which replaces it in a quantized model."""

    rounding: Rounding | ReadoutRounding | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.rounding is None:
            return super().forward(input)
        return self.rounding.linear(input, self.weight, self.bias)


class Rule(NamedTuple):
    """How a layer converts: its stored name `kind`, and functions like a `Layer`'s `arguments` and `wire`."""

    kind: str
    arguments: Callable[[Any], dict[str, Any]]
    wire: Callable[..., Any]


def _linear_arguments(linear: nn.Linear) -> dict[str, Any]:
    return {"in_features": linear.in_features, "out_features": linear.out_features, "bias": linear.bias is not None}


def _wire_linear(linear: nn.Linear, builder: Builder, x: Any) -> Currents:
    bias = np.zeros(linear.out_features) if linear.bias is None else as_array(linear.bias)
    return builder.weigh(linear, x, as_array(linear.weight), bias)


def _pass_on(_layer: nn.Module, _builder: Builder, x: Any) -> Any:
    return x


STOCK_KINDS: dict[str, type[nn.Module]] = {"Linear": nn.Linear, "Dropout": nn.Dropout, "Identity": nn.Identity}
_RULES: dict[type[nn.Module], Rule] = {
    nn.Linear: Rule("Linear", _linear_arguments, _wire_linear),
    RoundedLinear: Rule("Linear", _linear_arguments, _wire_linear),
    nn.Dropout: Rule("Dropout", lambda dropout: {"p": dropout.p}, _pass_on),
    nn.Flatten: Rule("Flatten", lambda own: {"start_dim": own.start_dim, "end_dim": own.end_dim}, Flatten.wire),
    nn.Identity: Rule("Identity", lambda _: {}, _pass_on),
}


def is_leaf(module: nn.Module) -> bool:
    """Return whether tracing takes or refuses the module as a whole. It looks inside any other module."""
    is_torchs = type(module).__module__.startswith("torch.") and not isinstance(module, nn.Sequential)
    return is_torchs or isinstance(module, (Layer, *_RULES))


def rule_for(module: nn.Module) -> Rule | None:
    """Return the layer's rule, or None if it cannot convert, as when a subclass overrides `forward` but not `wire`."""
    if not isinstance(module, Layer):
        return _RULES.get(type(module))
    cls = type(module)
    computes_in = next(parent for parent in cls.__mro__ if "forward" in vars(parent))
    wires_in = next(parent for parent in cls.__mro__ if "wire" in vars(parent))
    if wires_in is Layer or not issubclass(wires_in, computes_in):
        return None
    return Rule(cls.kind, cls.arguments, cls.wire)
