"""The layers' weights as the kernel reads them: scaled, rounded if the model is quantized, and padded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.formats import PACKED_TAP_BITS
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.conversion.stock_neuron import LEAST_KEPT, MEMORYLESS_THRESHOLD, StockNeuron
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.kernels.integer_product import pack_weights, pad_weights
from spikeloom.kernels.lanes import padded
from spikeloom.kernels.taps import new_taps
from spikeloom.training.fused.neuron_kernel import StepConstants, StockConstants
from spikeloom.training.fused.tiles import TileWeights
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.readouts import ReadoutLayer
from spikeloom.training.layers.rounding import Rounding, ScaledWeights
from spikeloom.training.layers.surrogates import SLOPES
from spikeloom.training.layers.tree_conv import TreeConv

_UNPACKED = pack_weights(pad_weights(np.zeros((1, 1), np.int8)))


class PopulationOperands(NamedTuple):
    """`own` acts on a slot's input, and `neighbours` on its children's sum or max."""

    own: TileWeights
    neighbours: TileWeights
    bias: Array
    constants: StepConstants


class Operands:
    """Attributes:
    populations: Layer after layer, and in each hop after hop.
    tensors: What the kernel finds gradients for, which flow on from there to the model's parameters.
    shapes: Those of the padded gradients, which lie in one array in this order.
    """

    def __init__(
        self, gather: TreeGather, input_unit: float, layers: Sequence[tuple[TreeConv, Neurons]], readout: ReadoutLayer
    ) -> None:
        planes, bias = readout.terms(gather.steps)
        planes = planes.expand(gather.steps, -1, -1)
        padded_planes = padded_array(planes, kept_axes=1)
        self.outputs = len(bias)
        self._steps = gather.steps
        self.readout = tile_weights(padded_planes.reshape(-1, padded_planes.shape[2]))
        self.readout_bias = padded_array(bias)
        self.tensors = [planes, bias]
        self.shapes = [padded_planes.shape, self.readout_bias.shape]
        self.populations: list[PopulationOperands] = []
        for depth, (conv, neurons) in enumerate(layers):
            rounding = conv.rounding or Rounding(neurons, 1.0 if depth else input_unit)
            self._add_layer(conv, rounding, gather.fanouts[: len(layers) - depth], reads_features=not depth)

    def split(self, gradients: Array) -> Iterator[Array]:
        ends = itertools.accumulate(map(math.prod, self.shapes), initial=0)
        for (start, stop), shape in zip(itertools.pairwise(ends), self.shapes, strict=True):
            yield gradients[start:stop].reshape(shape)

    def unpad(self, gradients: Array) -> Iterator[Array]:
        """The gradient of each of `tensors`."""
        parts = self.split(gradients)
        _, channels, outputs = self.tensors[0].shape
        yield next(parts)[:, :channels, :outputs]
        yield next(parts)[:outputs]
        for own in self.tensors[2::4]:
            outputs, inputs = own.shape
            yield next(parts)[:inputs, :outputs].T
            yield next(parts)[:inputs, :outputs].T
            of_bias, of_leak = next(parts)
            yield of_bias[:outputs]
            yield np.array(of_leak.sum())

    def _add_layer(self, conv: TreeConv, rounding: Rounding, fanouts: Sequence[int], reads_features: bool) -> None:
        own_matrix, neighbour_matrix, real_bias = conv.terms()
        leak = rounding.neurons.leak()
        constants = step_constants(rounding.neurons, self._steps, has_memory=leak is not None)
        if leak is None:
            leak = real_bias.new_zeros(())
        own = rounding.weights(own_matrix)
        own_operand = _projection(own, rounding, reads_features, summed=1)
        bias = rounding.bias(real_bias)
        for fanout in fanouts:
            neighbours = rounding.weights(neighbour_matrix, conv.divisor(fanout))
            pooled = _projection(neighbours, rounding, reads_features, 1 if conv.aggregator == "max" else fanout)
            population = PopulationOperands(own_operand, pooled, padded_array(bias), constants)
            self.populations.append(population)
            self.tensors += [own.values, neighbours.values, bias, leak]
            self.shapes += [population.own.matrix.shape, population.neighbours.matrix.shape, (2, len(population.bias))]


def padded_array(tensor: Tensor, kept_axes: int = 0) -> Array:
    shape = (*tensor.shape[:kept_axes], *map(padded, tensor.shape[kept_axes:]))
    array = aligned_zeros(shape, np.float32)
    array[tuple(map(slice, tensor.shape))] = tensor.detach().numpy()
    return array


def tile_weights(matrix: Array) -> TileWeights:
    transposed = aligned_zeros(matrix.T.shape, np.float32)
    transposed[:] = matrix.T
    return TileWeights(matrix, transposed, False, _UNPACKED, 0, 0)


def _projection(weights: ScaledWeights, rounding: Rounding, reads_features: bool, summed: int) -> TileWeights:
    """Features are integers, so with rounded weights they take the integer product. An input sums so many."""
    real = tile_weights(padded_array(weights.values.T))
    if weights.mantissas is None or not reads_features:
        return real
    peak = summed * (FEATURE_PEAK if rounding.is_graded else 1)
    packed = pack_weights(pad_weights(weights.mantissas), peak, rounding.is_graded)
    return real._replace(is_packed=True, packed=packed, exponent=weights.exponent, peak=peak)


def is_fusable(neurons: nn.Module) -> bool:
    return type(neurons) is Neurons and neurons.settings.reset == "zero"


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
        rounds=neurons.unit is not None,
        surrogate=list(SLOPES).index(neurons.settings.surrogate),
        stock=_stock_constants(neurons.stock_neuron(), steps),
    )


def _stock_constants(used: StockNeuron | None, steps: int) -> StockConstants:
    neuron = used or StockNeuron(LEAST_KEPT, MEMORYLESS_THRESHOLD)
    return StockConstants(
        is_used=used is not None,
        potential_kept=np.float32(neuron.potential_kept),
        threshold=np.float32(neuron.threshold),
        schedule=neuron.whole_schedule(steps).astype(np.float32),
        taps=new_taps(neuron.taps, PACKED_TAP_BITS),
    )
