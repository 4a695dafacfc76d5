"""SpikeNet's fast path on the CPU: one product for all steps, and one kernel for the neuron's time loop.

Inside, tensors are `[rows, steps, channels]`, so that a slot's whole history lies together in the cache,
and channels are padded to whole blocks.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.base.threads import parallel_map
from spikeloom.graphs.sampler import hop_starts
from spikeloom.sim.host import Source
from spikeloom.sim.lanes import padded
from spikeloom.sim.product import multiply
from spikeloom.training import kernels
from spikeloom.training.gather import gather_live
from spikeloom.training.neuron import Dynamics
from spikeloom.training.operands import Operands, PopulationOperands
from spikeloom.training.surrogates import SLOPES

# Currents of this many neuron steps stay in the processor's cache between the products and the kernels.
_NEURON_STEPS_AT_ONCE = 3_000_000

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Inputs:
    """Rows of `own` and `neighbours`; `place[row, step]` says which, or is -1 where both are zero."""

    own: Tensor
    neighbours: Tensor
    place: Array


class FusedForward:
    def __init__(self, source: Source, neuron_steps_per_node: int) -> None:
        self._source = source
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
            own, neighbours, place = gather_live(self._source, trees, starts[hop], starts[hop + 1], fanout, takes_max)
            inputs.append(Inputs(torch.from_numpy(own), torch.from_numpy(neighbours), place))
        for layer in operands.layers[:-1]:
            fired, pooled = [], []
            for hop, population in enumerate(layer):
                # Only its parents read the outermost hop, so the kernel can sum it without storing it.
                sums_here = hop == len(layer) - 1 and not takes_max
                fired.append(
                    run_population(inputs[hop], population, fanouts[hop - 1] if sums_here else 1, dropout, next(seeds))
                )
                if sums_here:
                    pooled.append(fired[-1])
                elif hop:
                    children = fired[-1].unflatten(0, (-1, fanouts[hop - 1]))
                    pooled.append(children.amax(1) if takes_max else children.sum(1))
            inputs = [_dense(own, neighbours) for own, neighbours in zip(fired, pooled, strict=False)]
        last = operands.layers[-1][0]
        return run_population(inputs[0], last, 1, 0.0, 0)[:, :, : len(last.bias)]


def run_population(inputs: Inputs, population: PopulationOperands, group: int, dropout: float, seed: int) -> Tensor:
    """Spikes after dropout, summed over each `group` rows: `[rows / group, steps, channels]`."""
    layout = kernels.Layout(inputs.place, group, _dropout_pool(dropout, padded(len(population.bias))), np.uint64(seed))
    tensors = inputs.own, inputs.neighbours, population.own, population.neighbours, population.bias
    dynamics = population.dynamics
    spikes: Tensor = _Population.apply(*tensors, dynamics.leak, dynamics, layout)  # type: ignore[no-untyped-call]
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
        channels, (rows, steps) = padded(len(bias)), layout.place.shape
        inputs = own.detach().numpy(), neighbours.detach().numpy()
        weights = [_pad(w, channels, own.shape[1]) for w in (own_weights, neighbour_weights)]
        currents, spare = (_product(x, np.ascontiguousarray(w.T)) for x, w in zip(inputs, weights, strict=True))
        arguments = (
            currents,
            spare,
            _pad(bias, channels),
            _constants(dynamics),
            layout,
            kernels.new_history(steps, channels),
        )
        spikes = torch.empty(rows // layout.group, steps, channels)
        kernels.forward(*arguments, spikes.numpy())
        context.kept = inputs, weights, arguments, own_weights.shape
        return spikes

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weights, arguments, (outputs, width) = context.kept
        sums, of_currents, needed = (
            np.zeros((2, gradient.shape[2]), np.float32),
            arguments[1],
            context.needs_input_grad,
        )
        kernels.backward(*arguments, of_out=gradient.contiguous().numpy(), sums=sums)  # type: ignore[misc]
        of_inputs = (_product(of_currents, w) if needed[place] else None for place, w in enumerate(weights))
        of_weights = (_product(x.T, of_currents).T[:outputs, :width] for x in inputs)
        of_leak = np.array(sums[1].sum()) if needed[5] else None
        gradients = *of_inputs, *of_weights, sums[0, :outputs], of_leak, None, None
        return tuple(None if array is None else torch.from_numpy(array) for array in gradients)


def _pad(tensor: Tensor, *shape: int) -> Array:
    array = aligned_zeros(shape, np.float32)
    array[tuple(map(slice, tensor.shape))] = tensor.detach().numpy()
    return array


def _product(left: Array, right: Array) -> Array:
    out = (torch.empty if len(right) else torch.zeros)(len(left), right.shape[1]).numpy()  # PyTorch aligns it
    multiply(left, right, out)
    return out
