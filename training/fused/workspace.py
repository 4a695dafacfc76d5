"""The working memory of `tree_kernel.py`."""

import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.sampler import hop_starts
from spikeloom.kernels.compiling import specialised
from spikeloom.kernels.lanes import LANES
from spikeloom.kernels.records import Records, as_records
from spikeloom.training.fused.feature_rows import new_feature_rows
from spikeloom.training.fused.neuron_kernel import new_neurons
from spikeloom.training.fused.operands import Operands
from spikeloom.training.fused.tiles import NO_CHILDREN, TileLinear, TileWiring
from spikeloom.training.fused.tree_kernel import TilePopulation, TreeData, run_trees
from spikeloom.training.fused.tree_readout import TreeReadout
from spikeloom.training.fused.visits import new_visits

_VISITS_IN_A_TILE = 48  # fewer would make the products short, and more would overflow the cache
_THREADS = threading.local()
_SPECIALISED: dict[type, Callable[..., float]] = {}  # checking so many types would take 4% of each call


def bytes_per_thread(neurons: int, inputs: int, steps: int) -> int:
    """Estimate one thread's working memory, for a tree of so many neurons and first-layer inputs."""
    return 4 * (7 * neurons + 3 * inputs) * max(steps, _VISITS_IN_A_TILE)


class Workspace:
    """One thread's memory. A layer's inputs are the very arrays that the layer below fills with spikes."""

    def __init__(self, operands: Operands, gather: TreeGather) -> None:
        self._gather = gather
        self._visits = new_visits(max(gather.steps, _VISITS_IN_A_TILE))
        self._populations: list[TilePopulation] = []
        self._latest: tuple[Operands, int] | None = None
        self.gradients = _zeros(operands.size)
        gradients = operands.split(self.gradients)
        self._grad_planes = next(gradients)
        self._grad_readout_bias = next(gradients)
        for depth in range(len(gather.fanouts)):
            hops = len(gather.fanouts) - depth
            below = self._populations[-hops - 1 :] if depth else []
            first_below = len(self._populations) - len(below)
            for hop in range(hops):
                self._populations.append(self._population(gradients, hop, hops, below, first_below))
        self._quiet = _zeros(2, gather.steps + 1, len(self._grad_readout_bias))

    @staticmethod
    def of_this_thread(operands: Operands, gather: TreeGather) -> "Workspace":
        """Return this thread's workspace, which is kept for as long as the model's shape stays the same."""
        layout = operands.shapes, gather.fanouts, gather.takes_max
        if getattr(_THREADS, "layout", None) != layout:
            _THREADS.workspace = Workspace(operands, gather)
            _THREADS.layout = layout
        workspace: Workspace = _THREADS.workspace
        return workspace

    def load(self, operands: Operands, dropout: float, samples: int) -> None:
        """Put this batch's weights in place, with no gradients yet. The loss is divided by `samples`."""
        self.gradients.fill(0)
        if self._latest != (operands, samples):  # a thread takes several parts of a batch
            self._loaded = self._with_weights(operands, dropout, samples)
            self._latest = operands, samples

    def run(self, trees: TreeData, logits: Array) -> float:
        """Call `run_trees` with the weights that were loaded."""
        populations, readout = self._loaded
        arguments = trees, populations, readout, self._visits, logits
        if populations.kind not in _SPECIALISED:
            _SPECIALISED[populations.kind] = specialised(run_trees, *arguments)
        return _SPECIALISED[populations.kind](*arguments)

    def _with_weights(
        self, operands: Operands, dropout: float, samples: int
    ) -> tuple[Records[TilePopulation], TreeReadout]:
        populations = []
        for population, weights in zip(self._populations, operands.populations, strict=True):
            is_last = population is self._populations[-1]
            pool = dropout_pool(0.0 if is_last else dropout, len(weights.bias))
            constants = weights.constants.averaged_over(samples)
            neurons = population.neurons._replace(bias=weights.bias, constants=constants, dropout_pool=pool)
            own = population.own._replace(weights=weights.own)
            neighbours = population.neighbours._replace(weights=weights.neighbours)
            populations.append(population._replace(own=own, neighbours=neighbours, neurons=neurons))
        last = populations[-1].neurons
        return as_records(populations), TreeReadout(
            planes=operands.planes,
            grad_planes=self._grad_planes,
            bias=operands.readout_bias,
            grad_bias=self._grad_readout_bias,
            spikes=last.spikes,
            grad_spikes=last.grad_spikes,
            quiet=self._quiet[0],
            grad_quiet=self._quiet[1],
        )

    def _population(
        self, gradients: Iterator[Array], hop: int, hops: int, below: list[TilePopulation], first_below: int
    ) -> TilePopulation:
        """Allocate one of a layer's `hops`. `below` is the layer that it reads, from the index `first_below` on."""
        gather = self._gather
        starts = hop_starts(gather.fanouts)
        slots = starts[hop + 1] - starts[hop]
        rows = len(self._visits) * slots
        grad_own = next(gradients)
        grad_neighbours = next(gradients)
        blank_shape = 2, rows, len(grad_own)

        own_inputs = _spikes(below[hop]) if below else _zeros(*blank_shape)
        children_sum_themselves = bool(below) and below[hop + 1].neurons.group > 1
        pooled_inputs = _spikes(below[hop + 1]) if children_sum_themselves else _zeros(*blank_shape)
        children = first_below + hop + 1 if below and not children_sum_themselves else NO_CHILDREN

        # Only its parents read the outermost hop, so it can sum its spikes without storing each.
        is_outermost = hop == hops - 1
        group = gather.fanouts[hop - 1] if hop and is_outermost and not gather.takes_max else 1
        wiring = TileWiring(
            first=starts[hop],
            first_child=starts[hop + 1],
            fanout=gather.fanouts[hop],
            reads_features=not below,
            takes_max=gather.takes_max,
            children=children,
            children_are_outermost=is_outermost,
        )
        return TilePopulation(
            own=new_linear(own_inputs[0], own_inputs[1], grad_own),
            neighbours=new_linear(pooled_inputs[0], pooled_inputs[1], grad_neighbours),
            wiring=wiring,
            neurons=new_neurons(len(self._visits), slots, gather.steps, group, next(gradients), len(self._populations)),
            features=new_feature_rows(1, LANES, LANES) if below else new_feature_rows(rows, *grad_own.shape),
        )


def _spikes(population: TilePopulation) -> tuple[Array, Array]:
    return population.neurons.spikes, population.neurons.grad_spikes


def new_linear(inputs: Array, grad_inputs: Array, grad_weights: Array) -> TileLinear:
    unset: Any = None
    return TileLinear(inputs, grad_inputs, unset, grad_weights)


def _zeros(*shape: int) -> Array:
    return aligned_zeros(shape, np.float32)


@cache
def dropout_pool(dropout: float, channels: int) -> Array:
    """Return a pool of dropout factors that ends in ones. Slicing a mask from it is far faster than drawing one."""
    size = channels + (1 << 15 if dropout else 1)
    is_kept = np.random.default_rng(0).permutation(size) >= dropout * size
    return np.append(is_kept / (1 - dropout), np.ones(channels)).astype(np.float32)
