"""The neuron's time loop, forward and backward, compiled. Their plain twin is `Neurons.forward`.

Channels are padded to whole blocks, and are the inner loop, so that no block waits for the one before it. Until its
first input a slot is *quiet*, and does what a slot with no input does, which is run once for all.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.stock_neuron import ALL_KEPT, STATE_BITS
from spikeloom.graphs.randomness import below, mix
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.integer_product import NARROW_ROWS
from spikeloom.kernels.lanes import (
    LANES,
    Lanes,
    convert,
    floor,
    load,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    store,
    where,
)
from spikeloom.kernels.taps import Taps, inhibition, remember

_LOG2_E = 1 / math.log(2)
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(6))  # Taylor's, of 2^x
_ROUNDER = 1.5 * 2**23
_FRACTIONS = 2**STATE_BITS
_CARRY, _THRESHOLD, _MARGIN, _POTENTIAL, _SLOPE = range(5)


class StockConstants(NamedTuple):
    """Those of a `StockNeuron`, with its schedule for every step."""

    is_used: bool
    potential_kept: np.float32
    threshold: np.float32
    schedule: Array
    taps: Taps


class StepConstants(NamedTuple):
    leak: np.float32
    threshold: np.float32
    decay: np.float32
    gain: np.float32
    feedback_gain: np.float32
    rest: np.float32
    floor: np.float32
    firing_margin: np.float32
    alpha: np.float32
    per_unit: np.float32
    spike_cost: np.float32
    has_memory: bool
    rounds: bool
    surrogate: int
    stock: StockConstants

    def averaged_over(self, samples: int) -> "StepConstants":
        """For the gradients of a loss that is the mean over so many samples."""
        return self._replace(spike_cost=np.float32(self.spike_cost / samples))


class TileNeurons(NamedTuple):
    """One population over a tile's slots.

    Attributes:
        quiet: Each slot's steps before its first input.
        products: `[2, rows, channels]`: what its two projections give.
        places: `[slots, steps, 2]`: a row of each of the `products`.
        margins: `[slots · steps, channels]`. The backward pass leaves the currents' gradients in their place.
        potentials: The same, kept only for neurons with memory.
        spikes: After dropout, and summed over each `group` slots: `[slots / group, steps, channels]`.
        sums: `[2, channels]`: gradients of the bias and of the leak.
        silent: `[5, steps + 1, channels]`: the state, margin, potential and slope of a slot with no input.
        seeds: Each slot's, for dropout.
        state: `[2, channels]`: the carry and threshold of the slot at hand, or their gradients.
    """

    constants: StepConstants
    bias: Array
    quiet: Array
    products: Array
    places: Array
    margins: Array
    potentials: Array
    group: int
    spikes: Array
    of_spikes: Array
    sums: Array
    silent: Array
    seeds: Array
    state: Array
    dropout_pool: Array


def new_neurons(slots: int, steps: int, group: int, sums: Array) -> TileNeurons:
    """Its constants, bias and dropout are still to be set. Each step of each slot has rows of its own."""
    unset: Any = None
    channels = sums.shape[1]
    rows = slots * steps + NARROW_ROWS
    spikes, of_spikes = aligned_zeros((2, slots // group, steps, channels), np.float32)
    return TileNeurons(
        constants=unset,
        bias=unset,
        quiet=np.zeros(slots, np.int64),
        products=aligned_zeros((2, rows, channels), np.float32),
        places=np.arange(slots * steps, dtype=np.uint32).repeat(2).reshape(slots, steps, 2),
        margins=aligned_zeros((rows, channels), np.float32),
        potentials=aligned_zeros((rows, channels), np.float32),
        group=group,
        spikes=spikes,
        of_spikes=of_spikes,
        sums=sums,
        silent=aligned_zeros((5, steps + 1, channels), np.float32),
        seeds=np.zeros(slots, np.uint64),
        state=aligned_zeros((2, channels), np.float32),
        dropout_pool=unset,
    )


@routine
def run_silent_slot(neurons: TileNeurons) -> None:
    neuron = neurons.constants
    silent = neurons.silent
    state = neurons.state
    for at in range(0, len(neurons.bias), LANES):
        store(state, (_CARRY, at), convert(0, np.float32))
        store(state, (_THRESHOLD, at), convert(0 if neuron.stock.is_used else neuron.threshold, np.float32))
        for step in range(silent.shape[1] - 1):
            store(silent, (_CARRY, step, at), load(state, (_CARRY, at)))
            store(silent, (_THRESHOLD, step, at), load(state, (_THRESHOLD, at)))
            margin, potential = _step(neuron, neuron.stock.schedule[step], load(neurons.bias, (at,)), state, at)
            store(silent, (_MARGIN, step, at), margin)
            store(silent, (_POTENTIAL, step, at), potential)
            store(silent, (_SLOPE, step, at), _slope(margin, neuron))


@routine
def forward(neurons: TileNeurons, slots: int, are_integers: bool) -> None:
    """Fill the spikes, and clear their gradients. If they `are_integers`, the products are the bits of int32."""
    if _is_usual(neurons.constants) and are_integers:
        _forward(neurons, slots, are_integers, True)
    else:
        _forward(neurons, slots, are_integers, False)


@routine
def backward(neurons: TileNeurons, slots: int) -> None:
    if _is_usual(neurons.constants):
        _backward(neurons, slots, True)
    else:
        _backward(neurons, slots, False)


@subroutine
def _is_usual(neuron: StepConstants) -> bool:
    """The default neuron. Each pass is inlined twice, and in the copy for it the compiler drops every other branch."""
    return neuron.stock.is_used and neuron.stock.taps.bits != 0 and not neuron.has_memory and neuron.surrogate == 0


@subroutine
def _forward(neurons: TileNeurons, slots: int, are_integers: bool, is_usual: bool) -> None:
    neuron = neurons.constants
    has_memory = not is_usual and neuron.has_memory
    products = neurons.products
    state = neurons.state
    out = neurons.spikes
    steps = out.shape[1]
    for slot in range(slots):
        quiet = neurons.quiet[slot]
        group = slot // neurons.group
        is_first = slot == group * neurons.group
        for at in range(0, len(neurons.bias), LANES):
            store(state, (_CARRY, at), load(neurons.silent, (_CARRY, quiet, at)))
            store(state, (_THRESHOLD, at), load(neurons.silent, (_THRESHOLD, quiet, at)))
        for step in range(steps):
            mask = _draw_mask(neurons, slot, step)
            own_row = neurons.places[slot, step, 0]
            pooled_row = neurons.places[slot, step, 1]
            scheduled = neuron.stock.schedule[step]
            for at in range(0, len(neurons.bias), LANES):
                if step < quiet:
                    margin = load(neurons.silent, (_MARGIN, step, at))
                else:
                    own = load(products, (0, own_row, at))
                    pooled = load(products, (1, pooled_row, at))
                    if are_integers:
                        both = convert(reinterpret(own, np.int32) + reinterpret(pooled, np.int32), np.float32)
                    else:
                        both = _round_down(own, neuron) + _round_down(pooled, neuron)
                    margin, potential = _step(neuron, scheduled, both + load(neurons.bias, (at,)), state, at)
                    store(neurons.margins, (slot * steps + step, at), margin)
                    if has_memory:
                        store(neurons.potentials, (slot * steps + step, at), potential)
                spikes = where(margin >= neuron.firing_margin, load(neurons.dropout_pool, (mask + at,)), 0)
                store(out, (group, step, at), spikes if is_first else load(out, (group, step, at)) + spikes)
        if neurons.group == 1:
            clear(neurons.of_spikes[group])


@subroutine
def _backward(neurons: TileNeurons, slots: int, is_usual: bool) -> None:
    neuron = neurons.constants
    has_memory = not is_usual and neuron.has_memory
    of_state = neurons.state
    sums = neurons.sums
    steps = neurons.spikes.shape[1]
    for slot in range(slots):
        quiet = neurons.quiet[slot]
        group = slot // neurons.group
        clear(of_state)
        for step in range(steps - 1, -1, -1):
            mask = _draw_mask(neurons, slot, step)
            for at in range(0, len(neurons.bias), LANES):
                row = slot * steps + step, at
                if step < quiet:
                    margin = load(neurons.silent, (_MARGIN, step, at))
                    slope = load(neurons.silent, (_SLOPE, step, at))
                else:
                    margin = load(neurons.margins, row)
                    slope = _slope(margin, neuron)
                of_threshold = load(of_state, (_THRESHOLD, at))
                kept_share = load(neurons.dropout_pool, (mask + at,))
                from_above = multiply_add(load(neurons.of_spikes, (group, step, at)), kept_share, neuron.spike_cost)
                of_spike = multiply_add(of_threshold, neuron.feedback_gain, from_above)
                if has_memory:
                    potential = (
                        load(neurons.silent, (_POTENTIAL, step, at)) if step < quiet else load(neurons.potentials, row)
                    )
                    fires = margin >= neuron.firing_margin
                    kept = maximum(potential, neuron.floor)
                    of_next = load(of_state, (_CARRY, at))
                    of_carry = neuron.leak * of_next
                    store(sums, (1, at), load(sums, (1, at)) + where(fires, 0, of_next * kept))
                    of_margin = (of_spike - kept * of_carry) * slope
                    of_current = of_margin + where(fires, 0, where(potential >= neuron.floor, of_carry, 0))
                    store(of_state, (_CARRY, at), of_current)
                else:
                    of_current = of_margin = of_spike * slope
                store(of_state, (_THRESHOLD, at), neuron.decay * of_threshold - of_margin)
                store(sums, (0, at), load(sums, (0, at)) + of_current)
                if step >= quiet:
                    store(neurons.margins, row, of_current)


@routine
def clear(rows: Array) -> None:
    for row in range(len(rows)):
        for at in range(0, rows.shape[1], LANES):
            store(rows, (row, at), convert(0, np.float32))


@subroutine
def _round_down(values: Lanes, neuron: StepConstants) -> Lanes:
    return floor(values) if neuron.rounds else values


@subroutine
def _draw_mask(neurons: TileNeurons, slot: int, step: int) -> int:
    """Where in the dropout pool it begins."""
    return below(mix(neurons.seeds[slot], step), len(neurons.dropout_pool) - len(neurons.bias))


@subroutine
def _step(neuron: StepConstants, scheduled: np.float32, current: Lanes, state: Array, at: int) -> tuple[Lanes, Lanes]:
    """Move a block of the state on, and return its margin and potential."""
    carry = load(state, (_CARRY, at))
    threshold = load(state, (_THRESHOLD, at))
    if neuron.stock.is_used:
        margin, potential, carry, threshold = _stock_step(
            neuron.stock, neuron.has_memory, current - scheduled, carry, threshold
        )
    else:
        potential = current + _round_down(neuron.leak * carry, neuron) if neuron.has_memory else current
        margin = potential + neuron.rest - threshold
        fires = margin >= neuron.firing_margin
        decayed = neuron.decay * _round_down(threshold, neuron)
        carry = where(fires, 0, maximum(potential, neuron.floor))
        threshold = where(fires, decayed + neuron.gain, decayed)
    store(state, (_CARRY, at), carry)
    store(state, (_THRESHOLD, at), threshold)
    return margin, potential


@subroutine
def _stock_step(
    stock: StockConstants, has_memory: bool, current: Lanes, carry: Lanes, word: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """In place of a threshold, it has the bits of its taps' word."""
    recent = reinterpret(word, np.int32)
    drive = current - convert(inhibition(recent, stock.taps), np.float32)
    if has_memory:
        potential = maximum(_decayed(carry, stock.potential_kept) + drive, -POTENTIAL_MAX / _FRACTIONS)
        margin = 0 - floor(0 - potential) - stock.threshold
        carry = where(margin >= 0, 0, potential)
    else:  # only whole units of the 4096th that it keeps can change a spike, so the carry holds just those
        potential = drive - carry
        margin = potential - stock.threshold
        carry = floor(maximum(potential * (-1 / ALL_KEPT), 0))
    return margin, potential, carry, reinterpret(remember(recent, margin >= 0, stock.taps), np.float32)


@subroutine
def _decayed(potential: Lanes, kept: np.float32) -> Lanes:
    """`potential · kept / 4096`, rounded toward zero to 64ths. In two parts, each exact in float32."""
    size = maximum(potential, 0 - potential) * _FRACTIONS
    high = floor(size * (1 / ALL_KEPT))
    decayed = (high * kept + floor((size - high * ALL_KEPT) * kept * (1 / ALL_KEPT))) * (1 / _FRACTIONS)
    return where(potential >= 0, decayed, 0 - decayed)


@subroutine
def _exp(power: Lanes) -> Lanes:
    return _doubled(power * _LOG2_E)


@subroutine
def _doubled(power: Lanes) -> Lanes:
    """2^power for power >= 0, held at 35."""
    doublings = minimum(power, 35)
    whole = doublings + _ROUNDER  # which leaves the nearest whole number in its lowest bits
    rest = doublings - (whole - _ROUNDER)
    value = multiply_add(rest, _SERIES[5], _SERIES[4])
    value = multiply_add(value, rest, _SERIES[3])
    value = multiply_add(value, rest, _SERIES[2])
    value = multiply_add(value, rest, _SERIES[1])
    value = multiply_add(value, rest, 1)
    return reinterpret(reinterpret(value, np.int32) + (reinterpret(whole, np.int32) << 23), np.float32)


@subroutine
def _slope(margin: Lanes, neuron: StepConstants) -> Lanes:
    """The surrogates in the order of `surrogates.SLOPES`, with respect to the margin in its own unit."""
    alpha, per_unit = neuron.alpha, neuron.per_unit
    size = maximum(margin, 0 - margin)
    if neuron.surrogate == 0:
        odds = _doubled(size * (alpha * per_unit * _LOG2_E))
        return (alpha * per_unit) * odds / ((1 + odds) * (1 + odds))
    x = size * per_unit
    if neuron.surrogate == 1:
        return per_unit * maximum(1 - alpha * x, 0)
    if neuron.surrogate == 2:
        return per_unit / (1 + alpha * x * x)
    if neuron.surrogate == 3:
        return per_unit / ((1 + alpha * x) * (1 + alpha * x))
    z = x / alpha
    flanks = 1 / _exp((z - 1) * (z - 1) / 72) + 1 / _exp((z + 1) * (z + 1) / 72)
    return per_unit / (alpha * math.sqrt(2 * math.pi)) * (1.15 / _exp(z * z / 2) - 0.15 / 6 * flanks)
