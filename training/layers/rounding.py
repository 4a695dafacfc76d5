"""Fake quantization: weights as the integer network will have them, with straight-through gradients.

The integers come from the converter's own functions, so training cannot drift from what it will write.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.conversion.quantizer import quantize_bias, quantize_readout, round_weights
from spikeloom.training.layers.layer import as_array, straight_through
from spikeloom.training.layers.neurons import Neurons


class ScaledWeights(NamedTuple):
    """Weights on their neurons' scale: `mantissas · 2^exponent` if they are quantized, and otherwise `smooth`."""

    smooth: Tensor
    mantissas: Array | None = None
    exponent: int = 0

    @property
    def values(self) -> Tensor:
        """The weights as a tensor, with the gradient of `smooth`."""
        return self.smooth if self.mantissas is None else _exactly(self.smooth, self.numbers)

    @property
    def numbers(self) -> Array:
        """The weights as an array, with no gradient."""
        return as_array(self.smooth) if self.mantissas is None else self.mantissas * np.float32(2.0**self.exponent)


@dataclass(frozen=True)
class Rounding:
    """The fake quantizer of a layer's weights, which depends on the layer's input and on the neurons that it feeds.

    Attributes:
        neurons: Those that take the currents. While they have no unit, weights are scaled and not rounded.
        input_unit: The integer that stands for 1.0 in the layer's input.
        is_graded: That input is features, which the network gets as integers.
    """

    neurons: Neurons
    input_unit: float = 1.0
    is_graded: bool = False

    def weights(self, weights: Tensor, divisor: int = 1) -> ScaledWeights:
        scale = 1 / self.input_unit / divisor
        smooth = weights * (_by_row(self.neurons.gain(), weights.ndim) * scale)
        if self.neurons.unit is None:
            return ScaledWeights(smooth)
        scaled = as_array(weights).astype(np.float64) * (_by_row(self.neurons.integer_gain(), weights.ndim) * scale)
        mantissas, exponent = round_weights(scaled, self.neurons.settings.weight_bits, self.is_graded)
        return ScaledWeights(smooth, mantissas, exponent)

    def bias(self, bias: Tensor) -> Tensor:
        smooth: Tensor = bias * _by_row(self.neurons.gain(), 1)
        if self.neurons.unit is None:
            return smooth
        return _exactly(smooth, quantize_bias(as_array(bias), _by_row(self.neurons.integer_gain(), 1)))

    def linear(self, inputs: Tensor, weights: Tensor, bias: Tensor | None = None, divisor: int = 1) -> Tensor:
        """Compute `inputs · weights / divisor + bias` as the integer network does, and rescale it to real numbers."""
        integers = inputs * self.input_unit
        if self.is_graded:
            integers = straight_through(integers, integers.detach().round())
        currents = functional.linear(integers, self.weights(weights, divisor).values)
        currents = straight_through(currents, currents.detach().floor())  # dropout's scaling leaves fractions
        if bias is not None:
            currents = currents + self.bias(bias)
        return currents / self.neurons.gain()


@dataclass(frozen=True)
class ReadoutRounding:
    """The fake quantizer of the readout, in a network of so many `steps`."""

    steps: int

    def round(self, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        mantissas, whole_bias, scale = quantize_readout(as_array(weights), as_array(bias))
        return _exactly(weights, mantissas * scale), _exactly(bias, whole_bias * scale)

    def linear(self, inputs: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        """Compute one step's share of the logits."""
        total_bias = weights.new_zeros(len(weights)) if bias is None else bias * self.steps
        weights, total_bias = self.round(weights, total_bias)
        return functional.linear(inputs, weights, total_bias / self.steps)


def _by_row(gains: Any, dimensions: int) -> Any:
    """Shape the neurons' gains to multiply weights whose first axis is the channel."""
    return gains.reshape(-1, *[1] * (dimensions - 1)) if getattr(gains, "ndim", 0) else gains


def _exactly(smooth: Tensor, values: Array) -> Tensor:
    return straight_through(smooth, smooth.new_tensor(values))
