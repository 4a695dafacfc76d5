"""The layers' weights as the kernel reads them: scaled, rounded if the model is quantized, and padded."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.formats import PACKED_TAP_BITS
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.conversion.stock_neuron import MEMORYLESS_THRESHOLD, MIN_DECAY, StockNeuron
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.kernels.adaptation import pack_adaptation
from spikeloom.kernels.integer_product import pack_weights, pad_weights
from spikeloom.kernels.lanes import padded
from spikeloom.training.fused.neuron_step import StepConstants, StockConstants
from spikeloom.training.fused.tiles import TileWeights
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.readouts import ReadoutLayer
from spikeloom.training.layers.rounding import Rounding, ScaledWeights
from spikeloom.training.layers.surrogates import surrogate_number
from spikeloom.training.layers.tree_conv import TreeConv

_UNREAD = np.zeros((0, 0), np.float32)
_UNPACKED = pack_weights(pad_weights(np.zeros((1, 1), np.int8)))


class PopulationOperands(NamedTuple):
    """One population's parameters. `own` acts on a slot's input, and `neighbours` on its children's sum or max."""

    own: TileWeights
    neighbours: TileWeights
    bias: Array
    constants: StepConstants


class Operands:
    """A SpikeNet's present parameters, prepared for the kernel.

    Attributes:
        populations: Layer after layer, and in each hop after hop.
        tensors: What the kernel finds gradients for, which flow on from there to the model's parameters.
        shapes: Those of the padded gradients, which lie in one array in this order.
    """

    def __init__(
        self, gather: TreeGather, input_unit: float, layers: Sequence[tuple[TreeConv, Neurons]], readout: ReadoutLayer
    ) -> None:
        planes, bias = readout.terms(gather.steps)
        planes = planes.expand(gather.steps, -1, -1).transpose(1, 2)
        self.outputs = len(bias)
        self._steps = gather.steps
        self.planes = padded_array(planes, kept_axes=2)
        self.readout_bias = padded_array(bias, kept_axes=1)
        self.tensors = [planes, bias]
        self.shapes = [self.planes.shape, self.readout_bias.shape]
        self.populations: list[PopulationOperands] = []
        for depth, (conv, neurons) in enumerate(layers):
            rounding = conv.rounding or Rounding(neurons, 1.0 if depth else input_unit)
            self._add_layer(conv, rounding, gather.fanouts[: len(layers) - depth], reads_features=not depth)

    @property
    def size(self) -> int:
        """The length of the array of gradients, in which each gradient starts on a vector's boundary."""
        return sum(padded(math.prod(shape)) for shape in self.shapes)

    def split(self, gradients: Array) -> Iterator[Array]:
        start = 0
        for shape in self.shapes:
            yield gradients[start : start + math.prod(shape)].reshape(shape)
            start += padded(math.prod(shape))

    def unpad(self, gradients: Array) -> Iterator[Array]:
        """Yield the gradient of each of `tensors`, without its padding."""
        parts = self.split(gradients)
        yield next(parts)[:, :, : self.tensors[0].shape[2]]
        yield next(parts)
        for own in self.tensors[2::4]:
            outputs, inputs = own.shape
            yield next(parts)[:inputs, :outputs].T
            yield next(parts)[:inputs, :outputs].T
            grad_bias, grad_leak = next(parts)
            yield grad_bias[:outputs]
            yield np.array(grad_leak.sum())

    def _add_layer(self, conv: TreeConv, rounding: Rounding, fanouts: Sequence[int], reads_features: bool) -> None:
        own_matrix, neighbour_matrix, real_bias = conv.terms()
        leak = rounding.neurons.leak()
        constants = step_constants(rounding.neurons, self._steps, has_memory=leak is not None)
        if leak is None:
            leak = real_bias.new_zeros(())
        own = rounding.weights(own_matrix)
        own_operand = _projection(own, rounding, reads_features, summed=1)
        bias = rounding.bias(real_bias)
        shape = padded(own_matrix.shape[1]), padded(own_matrix.shape[0])
        for fanout in fanouts:
            neighbours = rounding.weights(neighbour_matrix, conv.divisor(fanout))
            pooled = _projection(neighbours, rounding, reads_features, 1 if conv.aggregator == "max" else fanout)
            self.populations.append(PopulationOperands(own_operand, pooled, padded_array(bias), constants))
            self.tensors += [own.smooth, neighbours.smooth, bias, leak]
            self.shapes += [shape, shape, (2, shape[1])]


def padded_array(tensor: Tensor | Array, kept_axes: int = 0) -> Array:
    shape = (*tensor.shape[:kept_axes], *map(padded, tensor.shape[kept_axes:]))
    array = aligned_zeros(shape, np.float32)
    array[tuple(map(slice, tensor.shape))] = tensor.detach().numpy() if isinstance(tensor, Tensor) else tensor
    return array


def tile_weights(matrix: Array) -> TileWeights:
    transposed = aligned_zeros(matrix.T.shape, np.float32)
    transposed[:] = matrix.T
    return TileWeights(matrix, transposed, False, _UNPACKED, 0, 0)


def _projection(weights: ScaledWeights, rounding: Rounding, reads_features: bool, summed: int) -> TileWeights:
    """Prepare one weight matrix. Quantized weights on sums of `summed` features use the integer product."""
    if weights.mantissas is None or not reads_features:
        return tile_weights(padded_array(weights.numbers.T))
    peak = summed * (FEATURE_PEAK if rounding.is_graded else 1)
    packed = pack_weights(pad_weights(weights.mantissas), peak, rounding.is_graded)
    return TileWeights(_UNREAD, _UNREAD, True, packed, weights.exponent, peak)


def is_fusable(neurons: nn.Module) -> bool:
    return type(neurons) is Neurons and neurons.is_plain and not neurons.observer and neurons.settings.reset == "zero"


def step_constants(neurons: Neurons, steps: int, has_memory: bool) -> StepConstants:
    neuron = neurons.working_constants()
    return StepConstants(
        leak=np.float32(neuron.leak),
        threshold=np.float32(neuron.threshold),
        decay=np.float32(neuron.decay),
        gain=np.float32(neuron.gain),
        feedback_gain=np.float32(neuron.gain * neurons.feedback_share()),
        rest=np.float32(neuron.rest),
        floor=np.float32(-np.inf if neuron.floor is None else neuron.floor),
        firing_margin=np.finfo(np.float32).tiny if neuron.strict else np.float32(0),
        alpha=np.float32(neurons.settings.alpha),
        per_unit=np.float32(1 / (neurons.unit or 1)),
        spike_cost=np.float32(neurons.spike_cost),
        has_memory=has_memory,
        surrogate=surrogate_number(neurons.settings.surrogate),
        stock=_stock_constants(neurons.stock_neuron(), steps),
    )


@lru_cache
def _stock_constants(used: StockNeuron | None, steps: int) -> StockConstants:
    neuron = used or StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD)
    return StockConstants(
        is_used=used is not None,
        v_decay=np.float32(neuron.potential_kept),
        threshold=np.float32(neuron.threshold),
        schedule=neuron.whole_schedule(steps).astype(np.float32),
        taps=pack_adaptation(neuron.taps, PACKED_TAP_BITS),
    )
