"""The weights and the memory of `tree_kernel.py`, laid out as it reads them."""

import itertools
import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.network import Projection, TreeGather
from spikeloom.graphs.sampler import hop_starts
from spikeloom.kernels.float_product import pairs_for
from spikeloom.kernels.integer_product import NARROW_ROWS, pack_weights, pad_weights
from spikeloom.kernels.lanes import padded
from spikeloom.training import kernels
from spikeloom.training.neuron import Dynamics
from spikeloom.training.operands import Operands
from spikeloom.training.surrogates import SLOPES
from spikeloom.training.tree_kernel import NO_CHILDREN, Linear, Population, Readout, Weights, Wiring

_STEPS_IN_A_TILE = 100  # fewer would make the products short, and more would overflow the cache
_UNPACKED = pack_weights(pad_weights(np.zeros((1, 1), np.int8)), False)


def bytes_per_thread(neurons: int, inputs: int, steps: int) -> int:
    """About what a tile takes, for a tree of so many neurons and first-layer inputs."""
    return 4 * (6 * neurons + 2 * inputs) * steps * _tile_size(steps)


def _tile_size(steps: int) -> int:
    return math.ceil(_STEPS_IN_A_TILE / steps)


class Padded:
    """The operands, padded. `shapes` are those of their gradients, which lie in one array in this order."""

    def __init__(self, operands: Operands, steps: int) -> None:
        self.operands, self.classes = operands, len(operands.readout_bias)
        planes = _padded(operands.readout_weights.expand(steps, -1, -1), kept_axes=1)
        self.readout = _weights(planes.reshape(-1, planes.shape[2]))
        self.readout_bias = _padded(operands.readout_bias)
        self.populations = []
        for depth, layer in enumerate(operands.layers):
            for population in layer:
                packs = population.projections if population.projections and not depth else (None, None)
                own = _weights(_padded(population.own.T), packs[0])
                neighbours = _weights(_padded(population.neighbours.T), packs[1])
                self.populations.append((own, neighbours, _padded(population.bias), _constants(population.dynamics)))
        self.shapes = [planes.shape, self.readout_bias.shape]
        for own, neighbours, bias, _ in self.populations:
            self.shapes += [own.matrix.shape, neighbours.matrix.shape, (2, len(bias))]

    def split(self, gradients: Array) -> Iterator[Array]:
        ends = itertools.accumulate(map(math.prod, self.shapes), initial=0)
        return (gradients[a:b].reshape(s) for (a, b), s in zip(itertools.pairwise(ends), self.shapes, strict=True))

    def unpad(self, gradients: Array) -> Iterator[Array]:
        """In the order of `Operands.trainable`."""
        parts, (planes, channels, classes) = self.split(gradients), self.operands.readout_weights.shape
        by_step = next(parts)[:, :channels, :classes]
        yield by_step if planes > 1 else by_step.sum(0, keepdims=True)
        yield next(parts)[:classes]
        for population in itertools.chain(*self.operands.layers):
            outputs, inputs = population.own.shape
            yield from (next(parts)[:inputs, :outputs].T for _ in range(2))
            of_bias, of_leak = next(parts)
            yield of_bias[:outputs]
            if population.learns_leak:
                yield np.array(of_leak.sum())


class Workspace:
    """One thread's memory. A layer's inputs are the very arrays that the layer below fills with spikes."""

    def __init__(self, weights: Padded, tree: TreeGather, bfloat16: bool) -> None:
        self.gradients = _zeros(sum(map(math.prod, weights.shapes)))
        gradients, tile, starts = weights.split(self.gradients), _tile_size(tree.steps), hop_starts(tree.fanouts)
        of_readout, self._of_readout_bias = next(gradients), next(gradients)
        self._populations: list[Population] = []
        layers = weights.operands.layers
        for depth, layer in enumerate(layers):
            below = len(self._populations) - len(layer) - 1
            for hop in range(len(layer)):
                slots = tile * (starts[hop + 1] - starts[hop])
                *of_weights, sums = itertools.islice(gradients, 3)
                inputs: list[tuple[Array, Array]] = [tuple(_zeros(2, slots * tree.steps, len(w))) for w in of_weights]
                children = NO_CHILDREN
                if depth:
                    inputs[0] = self._spikes(below + hop, -1)
                    if self._populations[below + hop + 1].neurons.group > 1:
                        inputs[1] = self._spikes(below + hop + 1, -1)
                    else:
                        children = below + hop + 1
                # Only its parents read the outermost hop, so it can sum its spikes without storing each.
                group = tree.fanouts[hop - 1] if 0 < hop == len(layer) - 1 and not tree.takes_max else 1
                own, neighbours = (_linear(*pair, of) for pair, of in zip(inputs, of_weights, strict=True))
                wiring = Wiring(starts[hop], starts[hop + 1], tree.fanouts[hop], not depth, tree.takes_max, children)
                neurons = kernels.new_neurons(slots, tree.steps, group, sums)
                self._populations.append(Population(own, neighbours, wiring, neurons, np.zeros(1, np.int64)))
        of_readout = of_readout.reshape(-1, of_readout.shape[2])
        self._readout = _linear(*self._spikes(-1, tile), of_readout)
        self._logits = _zeros(tile, of_readout.shape[1])
        self.pairs = pairs_for(*(weights.shapes[2] if bfloat16 else (0, 0)))

    def loaded(self, weights: Padded, dropout: float) -> tuple[tuple[Population, ...], Readout]:
        """With this batch's weights in place."""
        populations = []
        for population, (own, neighbours, bias, constants) in zip(self._populations, weights.populations, strict=True):
            pool = _dropout_pool(0.0 if population is self._populations[-1] else dropout, len(bias))
            populations.append(
                population._replace(
                    own=population.own._replace(weights=own),
                    neighbours=population.neighbours._replace(weights=neighbours),
                    neurons=population.neurons._replace(bias=bias, constants=constants, dropout_pool=pool),
                )
            )
        readout = self._readout._replace(weights=weights.readout)
        return tuple(populations), Readout(readout, weights.readout_bias, self._of_readout_bias, self._logits)

    def _spikes(self, place: int, rows: int) -> tuple[Array, Array]:
        neurons = self._populations[place].neurons
        shape = (rows, -1) if rows > 0 else (-1, neurons.spikes.shape[2])
        return neurons.spikes.reshape(shape), neurons.of_spikes.reshape(shape)


def _linear(inputs: Array, of_inputs: Array, of_weights: Array) -> Linear:
    unset: Any = None
    words = aligned_zeros((len(inputs) + NARROW_ROWS, inputs.shape[1]), np.int16)
    return Linear(inputs, words, of_inputs, unset, of_weights)


def _zeros(*shape: int) -> Array:
    return aligned_zeros(shape, np.float32)


def _padded(tensor: Tensor, kept_axes: int = 0) -> Array:
    array = _zeros(*tensor.shape[:kept_axes], *map(padded, tensor.shape[kept_axes:]))
    array[tuple(map(slice, tensor.shape))] = tensor.detach().numpy()
    return array


def _weights(matrix: Array, integers: Projection | None = None) -> Weights:
    transposed = _zeros(*matrix.T.shape)
    transposed[:] = matrix.T
    if integers is None:
        return Weights(matrix, transposed, False, _UNPACKED, 0)
    return Weights(matrix, transposed, True, pack_weights(pad_weights(integers.weights), False), integers.exponent)


@cache
def _dropout_pool(dropout: float, channels: int) -> Array:
    """Each (row, step) takes its mask from a random place in this pool, far faster than drawing it afresh."""
    size = channels + (1 << 15 if dropout else 1)
    is_kept = np.random.default_rng(0).permutation(size) >= dropout * size
    return (is_kept / (1 - dropout)).astype(np.float32)


def _constants(dynamics: Dynamics) -> kernels.Constants:
    numbers = (
        0.0 if dynamics.leak is None else dynamics.leak.item(),
        dynamics.threshold,
        dynamics.decay,
        dynamics.gain,
        dynamics.rest,
        -np.inf if dynamics.floor is None else dynamics.floor,
        np.finfo(np.float32).tiny if dynamics.strict else 0.0,
        dynamics.alpha,
        1 / (dynamics.unit or 1),
    )
    flags = dynamics.leak is not None, dynamics.unit is not None, list(SLOPES).index(dynamics.surrogate)
    return kernels.Constants._make([*map(np.float32, numbers), *flags])
