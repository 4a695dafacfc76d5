"""Fake quantization: weights as the integer network will have them, with straight-through gradients.

The integers come from the converter's own functions, so training cannot drift from what it will write.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.conversion.quantizer import quantize_bias, quantize_readout, round_weights
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.training.layers.layer import as_array, straight_through
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.normalisation import BatchNorm
from spikeloom.training.layers.spike_product import whole_product

_DIVISION_ERROR = 1e-3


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
        norm: The batch normalisation that follows the layer, and is folded into its weights.
        summed: Pooling then adds up so many of a convolution's currents, and divides them by `divisor`.
        saturates: The input is the samples themselves, which the network cuts off at 8 bits.
    """

    neurons: Neurons
    input_unit: float = 1.0
    is_graded: bool = False
    norm: BatchNorm | None = None
    summed: int = 1
    divisor: int = 1
    saturates: bool = False

    def weights(self, weights: Tensor, divisor: int = 1) -> ScaledWeights:
        scale = 1 / self.input_unit / divisor
        smooth = weights * (_by_row(self.neurons.gain(), weights.ndim) * scale)
        if self.neurons.unit is None:
            return ScaledWeights(smooth)
        scaled = as_array(weights).astype(np.float64) * (_by_row(self.neurons.integer_gain(), weights.ndim) * scale)
        mantissas, exponent = round_weights(scaled, self.neurons.settings.weight_bits, self.is_graded)
        return ScaledWeights(smooth, mantissas, exponent)

    def bias(self, bias: Tensor) -> Tensor:
        share = self.summed / self.divisor
        smooth: Tensor = bias * share * _by_row(self.neurons.gain(), 1)
        if self.neurons.unit is None:
            return smooth
        pooled = as_array(bias).astype(np.float64) * share
        return _exactly(smooth, quantize_bias(pooled, _by_row(self.neurons.integer_gain(), 1)))

    def linear(self, inputs: Tensor, weights: Tensor, bias: Tensor | None = None, divisor: int = 1) -> Tensor:
        """Compute `inputs · weights / divisor + bias` as the integer network does, and rescale it to real numbers."""
        return _folded(self.norm, partial(self._linear, inputs, divisor), weights, bias)

    def convolve(
        self, product: Callable[[Tensor, Tensor], Tensor], inputs: Tensor, kernel: Tensor, bias: Tensor | None
    ) -> Tensor:
        """Do as `linear` does for a convolution, `product(inputs, kernel)`. Its currents are whole once pooled."""
        return _folded(self.norm, partial(self._convolve, product, inputs), kernel, bias)

    def _linear(self, inputs: Tensor, divisor: int, weights: Tensor, bias: Tensor | None) -> Tensor:
        currents = whole_product(self._integers(inputs), self.weights(weights, divisor).values)
        if bias is not None:
            currents += self.bias(bias)
        return currents / self.neurons.gain()

    def _convolve(
        self, product: Callable[[Tensor, Tensor], Tensor], inputs: Tensor, kernel: Tensor, bias: Tensor | None
    ) -> Tensor:
        currents = product(self._integers(inputs), self.weights(kernel, self.divisor).values)
        currents = straight_through(currents, currents.detach().round())  # a fast convolution need not be exact
        if bias is not None:
            currents = currents + _by_row(self.bias(bias) / self.summed, kernel.ndim - 1)
        real: Tensor = currents * self.divisor / _by_row(self.neurons.gain(), kernel.ndim - 1)
        return real

    def _integers(self, inputs: Tensor) -> Tensor:
        integers = inputs if self.input_unit == 1 else inputs * self.input_unit
        if not self.is_graded and math.log2(self.input_unit).is_integer():
            return integers
        whole = _in_fixed_point(integers, self.saturates and not self.neurons.training)
        if not self.is_graded:  # undo the error of an average, and keep dropout's scaling
            whole = torch.where((whole - integers).abs() < _DIVISION_ERROR, whole, integers.detach())
        return straight_through(integers, whole)


@dataclass(frozen=True)
class InputRounding:
    """The fake quantizer of features that are pooled before any weights. `unit` is the integer that stands for 1.0."""

    unit: float

    def round(self, features: Tensor, training: bool) -> Tensor:
        return straight_through(features, _in_fixed_point(features * self.unit, not training) / self.unit)


@dataclass(frozen=True)
class ReadoutRounding:
    """The fake quantizer of the readout, in a network of so many `steps`. The rest is as in `Rounding`."""

    steps: int
    input_unit: float = 1.0
    norm: BatchNorm | None = None

    def round(self, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        mantissas, whole_bias, scale = quantize_readout(
            as_array(weights).astype(np.float64) / self.input_unit, as_array(bias)
        )
        return _exactly(weights, mantissas * scale * self.input_unit), _exactly(bias, whole_bias * scale)

    def linear(self, inputs: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        """Compute one step's share of the logits."""
        return _folded(self.norm, partial(self._linear, inputs), weights, bias)

    def _linear(self, inputs: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        total_bias = weights.new_zeros(len(weights)) if bias is None else bias * self.steps
        weights, total_bias = self.round(weights, total_bias)
        return functional.linear(inputs, weights, total_bias / self.steps)


def _in_fixed_point(values: Tensor, saturates: bool) -> Tensor:
    """Round to integers. Training must not saturate them, as dropout has scaled them up."""
    whole = values.detach().round()
    return whole.clamp_(-FEATURE_PEAK, FEATURE_PEAK) if saturates else whole


def _folded(
    norm: BatchNorm | None, weigh: Callable[[Tensor, Tensor | None], Tensor], weights: Tensor, bias: Tensor | None
) -> Tensor:
    return norm.around(weigh, weights, bias) if norm else weigh(weights, bias)


def _by_row(gains: Any, dimensions: int) -> Any:
    """Shape the neurons' gains to multiply weights whose first axis is the channel."""
    return gains.reshape(-1, *[1] * (dimensions - 1)) if getattr(gains, "ndim", 0) else gains


def _exactly(smooth: Tensor, values: Array) -> Tensor:
    return straight_through(smooth, smooth.new_tensor(values))
