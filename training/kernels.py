"""The neuron's time loop, forward and backward, as compiled kernels. Their plain twin is `neuron.step`.

Channels are padded to whole blocks. The backward kernel replays a slot's forward pass in the cache instead
of reading stored state from memory.
"""

import math
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.base.compiling import kernel, subroutine
from spikeloom.graphs.randomness import below, mix
from spikeloom.sim.lanes import LANES, Lanes, convert, floor, load, maximum, minimum, store, where


class Constants(NamedTuple):
    leak: np.float32
    threshold: np.float32
    decay: np.float32
    gain: np.float32
    rest: np.float32
    floor: np.float32
    firing_margin: np.float32
    alpha: np.float32
    per_unit: np.float32
    has_memory: bool
    rounds: bool
    surrogate: int


class Layout(NamedTuple):
    """`place[row, step]` is a row of the currents, or -1 for none. Each `group` rows are summed."""

    place: Array
    group: int
    dropout_pool: Array
    dropout_seed: np.uint64


class History(NamedTuple):
    """`[2, steps + 1, channels]`: of the slot at hand, and of a slot with no input, which all start as."""

    carry: Array
    threshold: Array
    potential: Array
    margin: Array
    slope: Array


_SLOT, _SILENT = 0, 1


def new_history(steps: int, channels: int) -> History:
    return History(*aligned_zeros((5, 2, steps + 1, channels), np.float32))


@kernel
def forward(
    currents: Array, more: Array, bias: Array, neuron: Constants, layout: Layout, history: History, out: Array
) -> None:
    """Fill `out` with spikes, and `history` with the silent slot's.

    `currents` is left holding the whole current, and `more` is free after.
    """
    for row in range(len(currents)):
        for at in range(0, len(bias), LANES):
            both = _round_down(load(currents, (row, at)), neuron) + _round_down(load(more, (row, at)), neuron)
            store(currents, (row, at), both + load(bias, (at,)))
    for at in range(0, len(bias), LANES):
        store(history.threshold, (_SILENT, 0, at), convert(neuron.threshold, np.float32))
    for row in range(-1, len(layout.place)):
        quiet = _replay(currents, bias, neuron, layout.place, row, history)
        group, member = divmod(row, layout.group)
        for step in range(out.shape[1] if row >= 0 else 0):
            mask, whose = _mask_start(layout, row, step, len(bias)), _SILENT if step < quiet else _SLOT
            for at in range(0, len(bias), LANES):
                fires = load(history.margin, (whose, step, at)) >= neuron.firing_margin
                spikes = where(fires, load(layout.dropout_pool, (mask + at,)), 0)
                store(out, (group, step, at), load(out, (group, step, at)) + spikes if member else spikes)


@kernel
def backward(
    currents: Array,
    of_currents: Array,
    bias: Array,
    neuron: Constants,
    layout: Layout,
    history: History,
    of_out: Array,
    sums: Array,
) -> None:
    """Fill `of_currents` with gradients, and add those of the bias and the leak to `sums`, `[2, channels]`."""
    for row in range(-1, len(layout.place)):
        quiet = _replay(currents, bias, neuron, layout.place, row, history)
        whose = _SILENT if row < 0 else _SLOT
        for step in range(quiet, of_out.shape[1]):
            for at in range(0, len(bias), LANES):
                store(history.slope, (whose, step, at), _slope(load(history.margin, (whose, step, at)), neuron))
        if row >= 0:
            _backward_row(of_out, neuron, layout, row, quiet, history, of_currents, sums)


@subroutine
def _round_down(values: Lanes, neuron: Constants) -> Lanes:
    return floor(values) if neuron.rounds else values


@subroutine
def _mask_start(layout: Layout, row: int, step: int, channels: int) -> int:
    bits = mix(layout.dropout_seed, row * layout.place.shape[1] + step)
    return below(bits, len(layout.dropout_pool) - channels)


@subroutine
def _replay(currents: Array, bias: Array, neuron: Constants, places: Array, row: int, history: History) -> int:
    """Run a slot from its first input on, and return that step. Row -1 is the silent slot."""
    quiet, whose, before = 0, _SILENT if row < 0 else _SLOT, _SILENT
    while row >= 0 and quiet < places.shape[1] and places[row, quiet] < 0:
        quiet += 1
    for step in range(quiet, places.shape[1]):
        place = places[row, step] if row >= 0 else -1
        for at in range(0, len(bias), LANES):
            potential = load(currents, (place, at)) if place >= 0 else load(bias, (at,))
            if neuron.has_memory:
                potential = potential + _round_down(neuron.leak * load(history.carry, (before, step, at)), neuron)
            threshold = load(history.threshold, (before, step, at))
            margin = potential + neuron.rest - threshold
            fires, decayed = margin >= neuron.firing_margin, neuron.decay * _round_down(threshold, neuron)
            store(history.margin, (whose, step, at), margin)
            store(history.threshold, (whose, step + 1, at), where(fires, decayed + neuron.gain, decayed))
            if neuron.has_memory:
                store(history.potential, (whose, step, at), potential)
                store(history.carry, (whose, step + 1, at), where(fires, 0, maximum(potential, neuron.floor)))
        before = whose
    return quiet


@subroutine
def _backward_row(
    of_out: Array,
    neuron: Constants,
    layout: Layout,
    row: int,
    quiet: int,
    history: History,
    of_currents: Array,
    sums: Array,
) -> None:
    group, channels, spare = row // layout.group, sums.shape[1], (_SLOT, 0)  # no slot's state is kept there
    for at in range(0, channels, LANES):
        store(history.carry, (*spare, at), convert(0, np.float32))
        store(history.threshold, (*spare, at), convert(0, np.float32))
    for step in range(of_out.shape[1] - 1, -1, -1):
        mask, place = _mask_start(layout, row, step, channels), layout.place[row, step]
        whose = _SILENT if step < quiet else _SLOT
        for at in range(0, channels, LANES):
            of_threshold, slope = (load(history.threshold, (*spare, at)), load(history.slope, (whose, step, at)))
            from_above = load(of_out, (group, step, at)) * load(layout.dropout_pool, (mask + at,))
            of_spike = from_above + neuron.gain * of_threshold
            if neuron.has_memory:
                of_next, potential = (load(history.carry, (*spare, at)), load(history.potential, (whose, step, at)))
                fires = load(history.margin, (whose, step, at)) >= neuron.firing_margin
                kept, of_carry = maximum(potential, neuron.floor), neuron.leak * of_next
                store(sums, (1, at), load(sums, (1, at)) + where(fires, 0, of_next * kept))
                of_margin = (of_spike - kept * of_carry) * slope
                of_current = of_margin + where(fires, 0, where(potential >= neuron.floor, of_carry, 0))
                store(history.carry, (*spare, at), of_current)
            else:
                of_current = of_margin = of_spike * slope
            store(history.threshold, (*spare, at), neuron.decay * of_threshold - of_margin)
            store(sums, (0, at), load(sums, (0, at)) + of_current)
            if place >= 0:
                store(of_currents, (place, at), of_current)


@subroutine
def _exp(power: Lanes) -> Lanes:
    """e^power for power >= 0, held at 24."""
    x = minimum(power, 24) * (1 / 32)
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(5):
        value = value * value
    return value


@subroutine
def _slope(margin: Lanes, neuron: Constants) -> Lanes:
    """The surrogates in the order of `surrogates.SLOPES`, with respect to the margin in its own unit."""
    alpha, per_unit = neuron.alpha, neuron.per_unit
    x = maximum(margin, 0 - margin) * per_unit
    if neuron.surrogate == 0:
        odds = _exp(alpha * x)
        return (alpha * per_unit) * odds / ((1 + odds) * (1 + odds))
    if neuron.surrogate == 1:
        return per_unit * maximum(1 - alpha * x, 0)
    if neuron.surrogate == 2:
        return per_unit / (1 + alpha * x * x)
    if neuron.surrogate == 3:
        return per_unit / ((1 + alpha * x) * (1 + alpha * x))
    z = x / alpha
    flanks = 1 / _exp((z - 1) * (z - 1) / 72) + 1 / _exp((z + 1) * (z + 1) / 72)
    return per_unit / (alpha * math.sqrt(2 * math.pi)) * (1.15 / _exp(z * z / 2) - 0.15 / 6 * flanks)
