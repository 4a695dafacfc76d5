"""Backpropagation through time for one population. Its plain twin is `Neurons.forward`.

It works on a tile of visits (see `visits.py`), with a row for each slot of each visit. Channels are padded to whole
vectors, and are the inner loop, so that no vector waits for the one before it.
"""

from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.graphs.randomness import below, mix
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.integer_product import NARROW_ROWS
from spikeloom.kernels.lanes import LANES, convert, load, maximum, multiply_add, reinterpret, store, where
from spikeloom.training.fused.neuron_step import QUICK_SERIES, StepConstants, advance, is_default, round_down, slope
from spikeloom.training.fused.visits import IS_FIRST, SAMPLE, STANDS_FOR, STEP

_V, _THRESHOLD = range(2)


class TileNeurons(NamedTuple):
    """One population's constants and working memory for a tile.

    Attributes:
        products: `[2, rows, channels]`: what its two projections give.
        places: `[rows, 2]`: a row of each of the `products`.
        margins: `[rows, channels]`. The backward pass leaves the currents' gradients in their place.
        potentials: The same, kept only for neurons with memory.
        spikes: After dropout, and summed over each `group` slots: `[rows / group, channels]`.
        sums: `[2, channels]`: gradients of the bias and of the leak.
        state: `[slots, 2, channels]`: the v and threshold of the sample at hand, or their gradients.
        silent: `[steps + 1, 2, channels]`: those of the silent sample before each step.
        number: Makes its dropout differ from that of other populations.
        dropout_pool: The shares of a spike that are kept. Its last `channels` are ones, for the silent sample.
    """

    constants: StepConstants
    bias: Array
    products: Array
    places: Array
    margins: Array
    potentials: Array
    group: int
    spikes: Array
    grad_spikes: Array
    sums: Array
    state: Array
    silent: Array
    grad_silent: Array
    number: int
    dropout_pool: Array


def new_neurons(visits: int, slots: int, steps: int, group: int, sums: Array, number: int = 0) -> TileNeurons:
    """Allocate memory for the population of that `number`. Its constants, bias and dropout are still to be set."""
    unset: Any = None
    channels = sums.shape[1]
    rows = visits * slots
    spikes, grad_spikes = aligned_zeros((2, rows // group, channels), np.float32)
    silent, grad_silent = aligned_zeros((2, steps + 1, 2, channels), np.float32)
    return TileNeurons(
        constants=unset,
        bias=unset,
        products=aligned_zeros((2, rows + NARROW_ROWS, channels), np.float32),
        places=np.arange(rows, dtype=np.uint32).repeat(2).reshape(rows, 2),
        margins=aligned_zeros((rows + 1, channels), np.float32),  # `add_weight_gradient` needs a row to spare
        potentials=aligned_zeros((rows, channels), np.float32),
        group=group,
        spikes=spikes,
        grad_spikes=grad_spikes,
        sums=sums,
        state=aligned_zeros((slots, 2, channels), np.float32),
        silent=silent,
        grad_silent=grad_silent,
        number=number,
        dropout_pool=unset,
    )


@routine
def begin(neurons: TileNeurons) -> None:
    """Put the silent sample at rest, with no gradients."""
    neuron = neurons.constants
    for at in range(0, len(neurons.bias), LANES):
        store(neurons.silent, (0, _THRESHOLD, at), convert(0 if neuron.stock.is_used else neuron.threshold, np.float32))
    for step in range(len(neurons.grad_silent)):
        clear(neurons.grad_silent[step])


@routine
def forward(neurons: TileNeurons, visits: Array, seeds: Array, is_silent: bool, are_integers: bool) -> None:
    """Fill the spikes. If they `are_integers`, the products are the bits of int32. Each sample has a seed."""
    # Each pass is inlined twice, and in the copy for the default neuron the compiler drops every other branch.
    if is_default(neurons.constants) and are_integers:
        _forward(neurons, visits, seeds, is_silent, are_integers)
    else:
        _forward(neurons, visits, seeds, is_silent, are_integers)


@routine
def backward(neurons: TileNeurons, visits: Array, seeds: Array, is_silent: bool) -> None:
    """Backpropagate through the visits. Call it for the silent sample last, as the others add to its gradients."""
    if is_default(neurons.constants):  # twice, as in `forward`
        _backward(neurons, visits, seeds, is_silent)
    else:
        _backward(neurons, visits, seeds, is_silent)


@subroutine
def _forward(neurons: TileNeurons, visits: Array, seeds: Array, is_silent: bool, are_integers: bool) -> None:
    neuron = neurons.constants
    state = neurons.state
    out = neurons.spikes
    for visit in range(len(visits)):
        step = visits[visit, STEP]
        scheduled = neuron.stock.schedule[step]
        seed = mix(seeds[visits[visit, SAMPLE]], neurons.number)
        for slot in range(len(state)):
            row = visit * len(state) + slot
            group = np.int64(np.uint32(row) // np.uint32(neurons.group))
            mask = _draw_mask(neurons, seed, slot, step, is_silent)
            own_row = neurons.places[row, 0]
            pooled_row = neurons.places[row, 1]
            before = neurons.silent[step] if visits[visit, IS_FIRST] else state[slot]
            for at in range(0, len(neurons.bias), LANES):
                own = load(neurons.products, (0, own_row, at))
                pooled = load(neurons.products, (1, pooled_row, at))
                if are_integers:
                    both = convert(reinterpret(own, np.int32) + reinterpret(pooled, np.int32), np.float32)
                else:
                    both = round_down(own, neuron) + round_down(pooled, neuron)
                current = both + load(neurons.bias, (at,))
                margin, potential, v, threshold = advance(
                    neuron, scheduled, current, load(before, (_V, at)), load(before, (_THRESHOLD, at))
                )
                store(state, (slot, _V, at), v)
                store(state, (slot, _THRESHOLD, at), threshold)
                store(neurons.margins, (row, at), margin)
                if neuron.has_memory:
                    store(neurons.potentials, (row, at), potential)
                spikes = where(margin >= neuron.firing_margin, load(neurons.dropout_pool, (mask + at,)), 0)
                store(out, (group, at), load(out, (group, at)) + spikes if row > group * neurons.group else spikes)
        if is_silent:
            clear(neurons.silent[step + 1])
            _add(state[0], neurons.silent[step + 1])


@subroutine
def _backward(neurons: TileNeurons, visits: Array, seeds: Array, is_silent: bool) -> None:
    neuron = neurons.constants
    grad_state = neurons.state
    sums = neurons.sums
    for slot in range(len(grad_state)):
        clear(grad_state[slot])
    for visit in range(len(visits) - 1, -1, -1):
        step = visits[visit, STEP]
        spike_cost = neuron.spike_cost * np.float32(visits[visit, STANDS_FOR])
        seed = mix(seeds[visits[visit, SAMPLE]], neurons.number)
        if is_silent:  # its slots are all alike, so any one may take what comes back to them
            _add(neurons.grad_silent[step + 1], grad_state[0])
        for slot in range(len(grad_state)):
            row = visit * len(grad_state) + slot
            group = np.int64(np.uint32(row) // np.uint32(neurons.group))
            mask = _draw_mask(neurons, seed, slot, step, is_silent)
            for at in range(0, len(neurons.bias), LANES):
                margin = load(neurons.margins, (row, at))
                steepness = slope(margin, neuron, QUICK_SERIES)
                grad_threshold = load(grad_state, (slot, _THRESHOLD, at))
                kept_share = load(neurons.dropout_pool, (mask + at,))
                from_above = multiply_add(load(neurons.grad_spikes, (group, at)), kept_share, spike_cost)
                grad_spike = multiply_add(grad_threshold, neuron.feedback_gain, from_above)
                if neuron.has_memory:
                    potential = load(neurons.potentials, (row, at))
                    fires = margin >= neuron.firing_margin
                    kept = maximum(potential, neuron.floor)
                    grad_next = load(grad_state, (slot, _V, at))
                    grad_v = neuron.leak * grad_next
                    store(sums, (1, at), load(sums, (1, at)) + where(fires, 0, grad_next * kept))
                    grad_margin = (grad_spike - kept * grad_v) * steepness
                    grad_current = grad_margin + where(fires, 0, where(potential >= neuron.floor, grad_v, 0))
                    store(grad_state, (slot, _V, at), grad_current)
                else:
                    grad_current = grad_margin = grad_spike * steepness
                store(grad_state, (slot, _THRESHOLD, at), neuron.decay * grad_threshold - grad_margin)
                store(sums, (0, at), load(sums, (0, at)) + grad_current)
                store(neurons.margins, (row, at), grad_current)
            if visits[visit, IS_FIRST]:
                _add(grad_state[slot], neurons.grad_silent[step])
                clear(grad_state[slot])


@subroutine
def _draw_mask(neurons: TileNeurons, seed: np.uint64, slot: int, step: int, is_silent: bool) -> int:
    """Return a random offset into the dropout pool, at which a row's mask begins."""
    ones = len(neurons.dropout_pool) - len(neurons.bias)
    return ones if is_silent else below(mix(mix(seed, slot), step), ones - len(neurons.bias))


@routine
def clear(rows: Array) -> None:
    for row in range(len(rows)):
        for at in range(0, rows.shape[1], LANES):
            store(rows, (row, at), convert(0, np.float32))


@routine
def _add(rows: Array, totals: Array) -> None:
    for row in range(len(rows)):
        for at in range(0, rows.shape[1], LANES):
            store(totals, (row, at), load(totals, (row, at)) + load(rows, (row, at)))
