"""The memory of `tree_kernel.py`, laid out as it reads it."""

import math
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.sampler import hop_starts
from spikeloom.kernels.lanes import LANES
from spikeloom.kernels.records import Records, as_records
from spikeloom.training.fused.feature_rows import new_feature_rows
from spikeloom.training.fused.neuron_kernel import new_neurons
from spikeloom.training.fused.operands import Operands
from spikeloom.training.fused.tiles import NO_CHILDREN, TileLinear, TileReadout, TileWiring
from spikeloom.training.fused.tree_kernel import TilePopulation

_STEPS_IN_A_TILE = 100  # fewer would make the products short, and more would overflow the cache
_THREADS = threading.local()


def bytes_per_thread(neurons: int, inputs: int, steps: int) -> int:
    """About what a tile takes, for a tree of so many neurons and first-layer inputs."""
    return 4 * (7 * neurons + 3 * inputs) * steps * _tile_size(steps)


def _tile_size(steps: int) -> int:
    return math.ceil(_STEPS_IN_A_TILE / steps)


class Workspace:
    """One thread's memory. A layer's inputs are the very arrays that the layer below fills with spikes."""

    def __init__(self, operands: Operands, gather: TreeGather) -> None:
        self._gather = gather
        self._tile = _tile_size(gather.steps)
        self._populations: list[TilePopulation] = []
        self._latest: tuple[Operands, int] | None = None  # which also keeps the arrays that the records point to
        self.gradients = _zeros(sum(map(math.prod, operands.shapes)))
        gradients = operands.split(self.gradients)
        of_planes = next(gradients)
        self._of_readout_bias = next(gradients)
        for depth in range(len(gather.fanouts)):
            hops = len(gather.fanouts) - depth
            below = self._populations[-hops - 1 :] if depth else []
            first_below = len(self._populations) - len(below)
            for hop in range(hops):
                self._populations.append(self._population(gradients, hop, hops, below, first_below))
        last = self._populations[-1].neurons
        self._readout = new_linear(
            last.spikes.reshape(self._tile, -1),
            last.of_spikes.reshape(self._tile, -1),
            of_planes.reshape(-1, of_planes.shape[2]),
        )
        self._logits = _zeros(self._tile, of_planes.shape[2])

    @staticmethod
    def of_this_thread(operands: Operands, gather: TreeGather) -> "Workspace":
        """A thread keeps its memory for as long as the model's shape stays the same."""
        layout = operands.shapes, gather.fanouts, gather.takes_max
        if getattr(_THREADS, "layout", None) != layout:
            _THREADS.workspace = Workspace(operands, gather)
            _THREADS.layout = layout
        workspace: Workspace = _THREADS.workspace
        return workspace

    def loaded(self, operands: Operands, dropout: float, samples: int) -> tuple[Records[TilePopulation], TileReadout]:
        """With this batch's weights in place, and no gradients yet. The loss is divided by `samples`."""
        self.gradients.fill(0)
        if self._latest != (operands, samples):  # a thread takes several parts of a batch
            self._loaded = self._with_weights(operands, dropout, samples)
            self._latest = operands, samples
        return self._loaded

    def _with_weights(
        self, operands: Operands, dropout: float, samples: int
    ) -> tuple[Records[TilePopulation], TileReadout]:
        populations = []
        for population, weights in zip(self._populations, operands.populations, strict=True):
            is_last = population is self._populations[-1]
            pool = dropout_pool(0.0 if is_last else dropout, len(weights.bias))
            constants = weights.constants.averaged_over(samples)
            neurons = population.neurons._replace(bias=weights.bias, constants=constants, dropout_pool=pool)
            own = population.own._replace(weights=weights.own)
            neighbours = population.neighbours._replace(weights=weights.neighbours)
            populations.append(population._replace(own=own, neighbours=neighbours, neurons=neurons))
        linear = self._readout._replace(weights=operands.readout)
        return as_records(populations), TileReadout(linear, operands.readout_bias, self._of_readout_bias, self._logits)

    def _population(
        self, gradients: Iterator[Array], hop: int, hops: int, below: list[TilePopulation], first_below: int
    ) -> TilePopulation:
        """One of a layer's `hops`. `below` is the layer that it reads, which begins at the place `first_below`."""
        gather = self._gather
        starts = hop_starts(gather.fanouts)
        slots = self._tile * (starts[hop + 1] - starts[hop])
        of_own = next(gradients)
        of_neighbours = next(gradients)
        blank_shape = 2, slots * gather.steps, len(of_own)

        own_inputs = _spikes(below[hop]) if below else _zeros(*blank_shape)
        children_sum_themselves = bool(below) and below[hop + 1].neurons.group > 1
        pooled_inputs = _spikes(below[hop + 1]) if children_sum_themselves else _zeros(*blank_shape)
        children = first_below + hop + 1 if below and not children_sum_themselves else NO_CHILDREN

        # Only its parents read the outermost hop, so it can sum its spikes without storing each.
        is_outermost = 0 < hop == hops - 1
        group = gather.fanouts[hop - 1] if is_outermost and not gather.takes_max else 1
        return TilePopulation(
            own=new_linear(own_inputs[0], own_inputs[1], of_own),
            neighbours=new_linear(pooled_inputs[0], pooled_inputs[1], of_neighbours),
            wiring=TileWiring(starts[hop], starts[hop + 1], gather.fanouts[hop], not below, gather.takes_max, children),
            neurons=new_neurons(slots, gather.steps, group, next(gradients)),
            features=new_feature_rows(1, LANES, LANES)
            if below
            else new_feature_rows(slots * gather.steps, *of_own.shape),
        )


def _spikes(population: TilePopulation) -> tuple[Array, Array]:
    """Its spikes and their gradients, as rows."""
    neurons = population.neurons
    channels = neurons.spikes.shape[2]
    return neurons.spikes.reshape(-1, channels), neurons.of_spikes.reshape(-1, channels)


def new_linear(inputs: Array, of_inputs: Array, of_weights: Array) -> TileLinear:
    unset: Any = None
    return TileLinear(inputs, of_inputs, unset, of_weights)


def _zeros(*shape: int) -> Array:
    return aligned_zeros(shape, np.float32)


@cache
def dropout_pool(dropout: float, channels: int) -> Array:
    """Each (row, step) takes its mask from a random place in this pool, far faster than drawing it afresh."""
    size = channels + (1 << 15 if dropout else 1)
    is_kept = np.random.default_rng(0).permutation(size) >= dropout * size
    return (is_kept / (1 - dropout)).astype(np.float32)
