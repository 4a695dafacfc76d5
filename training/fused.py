"""SpikeNet's fast path on the CPU: one product for all steps, and one kernel for the neuron's time loop.

Inside, tensors are `[rows, steps, channels]`, so that a slot's whole history lies together in the cache.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.threads import parallel_map
from spikeloom.graphs.sampler import hop_starts
from spikeloom.training import kernels
from spikeloom.training.gather import gather_live
from spikeloom.training.neuron import Dynamics
from spikeloom.training.operands import Operands, PopulationOperands
from spikeloom.training.surrogates import SLOPES

# Currents of this many neuron steps stay in the processor's cache between the products and the kernels.
_NEURON_STEPS_AT_ONCE = 1_000_000

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Inputs:
    """Rows of `own` and `neighbours`; `place[row, step]` says which, or is -1 where both are zero."""

    own: Tensor
    neighbours: Tensor
    place: Array


class FusedForward:
    def __init__(self, features: Array, neuron_steps_per_node: int) -> None:
        self._features, self._is_live = features, features.any(2)
        self.nodes_at_once = max(_NEURON_STEPS_AT_ONCE // neuron_steps_per_node, 8)

    @staticmethod
    def map(function: Callable[[Array], _Result], parts: Iterable[Array]) -> list[_Result]:
        """Each core takes whole parts through the network, so PyTorch's own threads stand down meanwhile."""

        def single_threaded(part: Array) -> _Result:
            torch.set_num_threads(1)
            return function(part)

        threads = torch.get_num_threads()
        try:
            return list(parallel_map(single_threaded, parts))
        finally:
            torch.set_num_threads(threads)

    def __call__(self, operands: Operands, trees: Array, dropout: float = 0.0, seed: int = 0) -> Tensor:
        """The last layer's spikes, `[batch, steps, channels]`, for trees `[steps, batch, slots]`."""
        fanouts, takes_max = operands.fanouts, operands.aggregator == "max"
        starts, inputs, seeds = hop_starts(fanouts), [], itertools.count(seed)
        for hop, fanout in enumerate(fanouts):
            own, neighbours, place = gather_live(
                self._features, self._is_live, trees, starts[hop], starts[hop + 1], fanout, takes_max
            )
            inputs.append(Inputs(torch.from_numpy(own), torch.from_numpy(neighbours), place))
        for layer in operands.layers[:-1]:
            fired, pooled = [], []
            for hop, population in enumerate(layer):
                # Only its parents read the outermost hop, so the kernel can sum it without storing it.
                sums_here = hop == len(layer) - 1 and not takes_max
                fired.append(run_population(inputs[hop], population, fanouts[hop - 1] if sums_here else 1, dropout, next(seeds)))
                if sums_here:
                    pooled.append(fired[-1])
                elif hop:
                    children = fired[-1].unflatten(0, (-1, fanouts[hop - 1]))
                    pooled.append(children.amax(1) if takes_max else children.sum(1))
            inputs = [_dense(own, neighbours) for own, neighbours in zip(fired, pooled, strict=False)]
        return run_population(inputs[0], operands.layers[-1][0], 1, 0.0, 0)


def run_population(inputs: Inputs, population: PopulationOperands, group: int, dropout: float, seed: int) -> Tensor:
    """Spikes after dropout, summed over each `group` rows: `[rows / group, steps, channels]`."""
    layout = kernels.Layout(inputs.place, group, _dropout_pool(dropout, len(population.bias)), np.uint64(seed))
    tensors = inputs.own, inputs.neighbours, population.own, population.neighbours, population.bias
    spikes: Tensor = _Population.apply(*tensors, population.dynamics.leak, population.dynamics, layout)
    return spikes


def _dense(own: Tensor, neighbours: Tensor) -> Inputs:
    place = np.arange(own.shape[0] * own.shape[1], dtype=np.int32).reshape(own.shape[:2])
    return Inputs(own.flatten(0, 1), neighbours.flatten(0, 1), place)


@cache
def _dropout_pool(dropout: float, channels: int) -> Array:
    """Each (row, step) takes its mask from a random place in this pool, far faster than drawing it afresh."""
    size = channels + (1 << 15 if dropout else 1)
    is_kept = np.random.default_rng(0).permutation(size) >= dropout * size
    return (is_kept / (1 - dropout)).astype(np.float32)


def _constants(dynamics: Dynamics) -> kernels.Constants:
    numbers = (
        0.0 if dynamics.leak is None else float(dynamics.leak),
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


class _Population(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        own: Tensor,
        neighbours: Tensor,
        own_weights: Tensor,
        neighbour_weights: Tensor,
        bias: Tensor,
        leak: Tensor | None,
        dynamics: Dynamics,
        layout: kernels.Layout,
    ) -> Tensor:
        currents, spare = own @ own_weights.T, neighbours @ neighbour_weights.T
        rows, steps = layout.place.shape
        spikes = torch.empty(rows // layout.group, steps, len(bias))
        context.kernel_arguments = currents.numpy(), spare.numpy(), bias.numpy(), _constants(dynamics), layout
        kernels.forward(*context.kernel_arguments, kernels.new_scratch(*spikes.shape[1:]), spikes.numpy())
        context.save_for_backward(own, neighbours, own_weights, neighbour_weights)
        return spikes

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        own, neighbours, own_weights, neighbour_weights = context.saved_tensors
        sums, scratch = torch.zeros(2, gradient.shape[2]), kernels.new_scratch(*gradient.shape[1:])
        kernels.backward(*context.kernel_arguments, scratch, gradient.contiguous().numpy(), sums.numpy())
        of_currents = torch.from_numpy(context.kernel_arguments[1])
        needed = context.needs_input_grad
        return (
            of_currents @ own_weights if needed[0] else None,
            of_currents @ neighbour_weights if needed[1] else None,
            of_currents.T @ own,
            of_currents.T @ neighbours,
            sums[0],
            sums[1].sum() if needed[5] else None,
            None,
            None,
        )
