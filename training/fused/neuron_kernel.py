"""The neuron's time loop, forward and backward, compiled. Their plain twin is `Neurons.forward`.

Channels are padded to whole blocks. The forward pass leaves each margin in place of its current. Where the
backward pass needs more, it replays the slot in the cache.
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

_LN_2 = math.log(2)
_LOG2_E = 1 / _LN_2
_ROUNDER = 1.5 * 2**23
_FRACTIONS = 2**STATE_BITS
_Place = tuple[int, int, int]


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


class SlotHistory(NamedTuple):
    """`[2, steps + 1, channels]`: of the slot at hand, and of a slot with no input, which all start as.

    For a stock neuron, `threshold` has the bits of its taps' word.
    """

    carry: Array
    threshold: Array
    potential: Array
    margin: Array
    slope: Array


class TileNeurons(NamedTuple):
    """One population over a tile's slots.

    Attributes:
        places: `[slots, steps]`: a row of `currents`, or -1 for no input.
        spare: Like `currents`. It brings the second projection's, and takes the currents' gradients away.
        spikes: After dropout, and summed over each `group` slots: `[slots / group, steps, channels]`.
        sums: `[2, channels]`: gradients of the bias and of the leak.
        seeds: Each slot's, for dropout.
        every_step: 0, 1, 2 and so on.
    """

    constants: StepConstants
    bias: Array
    places: Array
    currents: Array
    spare: Array
    group: int
    spikes: Array
    of_spikes: Array
    sums: Array
    history: SlotHistory
    seeds: Array
    dropout_pool: Array
    every_step: Array


_SLOT, _SILENT = 0, 1


def new_neurons(slots: int, steps: int, group: int, sums: Array) -> TileNeurons:
    """Its constants, bias and dropout are still to be set."""
    unset: Any = None
    channels = sums.shape[1]
    places = np.arange(slots * steps, dtype=np.int32).reshape(slots, steps)
    currents = aligned_zeros((2, slots * steps + NARROW_ROWS, channels), np.float32)
    spikes = aligned_zeros((2, slots // group, steps, channels), np.float32)
    history = SlotHistory(*aligned_zeros((5, 2, steps + 1, channels), np.float32))
    seeds = np.zeros(slots, np.uint64)
    every_step = np.arange(steps, dtype=np.int32)
    return TileNeurons(
        unset,
        unset,
        places,
        currents[0],
        currents[1],
        group,
        spikes[0],
        spikes[1],
        sums,
        history,
        seeds,
        unset,
        every_step,
    )


@routine
def run_silent_slot(neurons: TileNeurons) -> None:
    first = np.float32(0) if neurons.constants.stock.is_used else neurons.constants.threshold
    for at in range(0, len(neurons.bias), LANES):
        store(neurons.history.threshold, (_SILENT, 0, at), convert(first, np.float32))
    _replay(neurons, -1)
    _fill_slopes(neurons, neurons.history.margin[_SILENT], neurons.every_step, _SILENT, 0)


@routine
def forward(neurons: TileNeurons, slots: int, rows: int, are_integers: bool) -> None:
    """Fill the spikes, and clear their gradients. The first `rows` currents are left holding what `backward` needs.

    If they `are_integers`, the currents come as the bits of int32 numbers.
    """
    neuron = neurons.constants
    bias = neurons.bias
    currents = neurons.currents
    out = neurons.spikes
    for row in range(rows):
        for at in range(0, len(bias), LANES):
            own = load(currents, (row, at))
            pooled = load(neurons.spare, (row, at))
            if are_integers:
                both = convert(reinterpret(own, np.int32) + reinterpret(pooled, np.int32), np.float32)
            else:
                both = _round_down(own, neuron) + _round_down(pooled, neuron)
            store(currents, (row, at), both + load(bias, (at,)))
    for slot in range(slots):
        quiet = _replay(neurons, slot)
        keeps_margins = _keeps_margins(neurons, slot, quiet)
        group, member = divmod(slot, neurons.group)
        for step in range(out.shape[1]):
            mask = _mask_start(neurons, slot, step)
            whose = _SILENT if step < quiet else _SLOT
            is_kept = keeps_margins and step >= quiet
            place = neurons.places[slot, step]
            for at in range(0, len(bias), LANES):
                margin = load(neurons.history.margin, (whose, step, at))
                if is_kept:
                    store(currents, (place, at), margin)
                spikes = where(margin >= neuron.firing_margin, load(neurons.dropout_pool, (mask + at,)), 0)
                store(out, (group, step, at), load(out, (group, step, at)) + spikes if member else spikes)
            if neurons.group == 1:
                for at in range(0, len(bias), LANES):
                    store(neurons.of_spikes, (group, step, at), convert(0, np.float32))


@routine
def backward(neurons: TileNeurons, slots: int) -> None:
    for slot in range(slots):
        quiet = _quiet_steps(neurons.places, slot)
        if _keeps_margins(neurons, slot, quiet):
            _fill_slopes(neurons, neurons.currents, neurons.places[slot], _SLOT, quiet)
        else:
            _replay(neurons, slot)
            _fill_slopes(neurons, neurons.history.margin[_SLOT], neurons.every_step, _SLOT, quiet)
        _backward_slot(neurons, slot, quiet)


@subroutine
def _quiet_steps(places: Array, slot: int) -> int:
    """Those before its first input."""
    quiet = 0
    while quiet < places.shape[1] and places[slot, quiet] < 0:
        quiet += 1
    return quiet


@subroutine
def _keeps_margins(neurons: TileNeurons, slot: int, quiet: int) -> bool:
    """Whether its margins are all that `backward` needs, and each has a row to stay in."""
    has_rows = True
    for place in neurons.places[slot, quiet:]:
        has_rows &= place >= 0
    return has_rows and not neurons.constants.has_memory


@subroutine
def _round_down(values: Lanes, neuron: StepConstants) -> Lanes:
    return floor(values) if neuron.rounds else values


@subroutine
def _mask_start(neurons: TileNeurons, slot: int, step: int) -> int:
    return below(mix(neurons.seeds[slot], step), len(neurons.dropout_pool) - len(neurons.bias))


@routine
def _fill_slopes(neurons: TileNeurons, margins: Array, rows: Array, whose: int, first: int) -> None:
    """`rows` has each step's row of `margins`."""
    slopes = neurons.history.slope
    for step in range(first, len(rows)):
        for at in range(0, slopes.shape[2], LANES):
            store(slopes, (whose, step, at), _slope(load(margins, (rows[step], at)), neurons.constants))


@routine
def _replay(neurons: TileNeurons, row: int) -> int:
    """Run a slot from its first input on, and return that step. Row -1 is the silent slot."""
    neuron = neurons.constants
    bias = neurons.bias
    currents = neurons.currents
    places = neurons.places
    history = neurons.history
    whose = _SILENT if row < 0 else _SLOT
    before = _SILENT
    quiet = _quiet_steps(places, row) if row >= 0 else 0
    for step in range(quiet, places.shape[1]):
        place = places[row, step] if row >= 0 else -1
        inputs = currents[place] if place >= 0 else bias
        scheduled = neuron.stock.schedule[step]
        for at in range(0, len(bias), LANES):
            current = load(inputs, (at,))
            source = before, step, at
            now = whose, step, at
            after = whose, step + 1, at
            if neuron.stock.is_used:
                _stock_step(neuron, history, source, now, after, current - scheduled)
            else:
                _step(neuron, history, source, now, after, current)
        before = whose
    return quiet


@subroutine
def _step(
    neuron: StepConstants, history: SlotHistory, before: _Place, now: _Place, after: _Place, current: Lanes
) -> None:
    potential = current
    if neuron.has_memory:
        potential = potential + _round_down(neuron.leak * load(history.carry, before), neuron)
    threshold = load(history.threshold, before)
    margin = potential + neuron.rest - threshold
    fires = margin >= neuron.firing_margin
    decayed = neuron.decay * _round_down(threshold, neuron)
    store(history.margin, now, margin)
    store(history.threshold, after, where(fires, decayed + neuron.gain, decayed))
    if neuron.has_memory:
        store(history.potential, now, potential)
        store(history.carry, after, where(fires, 0, maximum(potential, neuron.floor)))


@subroutine
def _stock_step(
    neuron: StepConstants, history: SlotHistory, before: _Place, now: _Place, after: _Place, current: Lanes
) -> None:
    stock = neuron.stock
    recent = reinterpret(load(history.threshold, before), np.int32)
    drive = current - convert(inhibition(recent, stock.taps), np.float32)
    if neuron.has_memory:
        potential = _decayed(load(history.carry, before), stock.potential_kept) + drive
        potential = maximum(potential, -POTENTIAL_MAX / _FRACTIONS)
        margin = 0 - floor(0 - potential) - stock.threshold
        store(history.potential, now, potential)
        store(history.carry, after, where(margin >= 0, 0, potential))
    else:  # only whole units of the 4096th that it keeps can change a spike, so the carry holds just those
        potential = drive - load(history.carry, before)
        margin = potential - stock.threshold
        store(history.carry, after, floor(maximum(potential * (-1 / ALL_KEPT), 0)))
    store(history.margin, now, margin)
    store(history.threshold, after, reinterpret(remember(recent, margin >= 0, stock.taps), np.float32))


@subroutine
def _decayed(potential: Lanes, kept: np.float32) -> Lanes:
    """`potential · kept / 4096`, rounded toward zero to 64ths. In two parts, each exact in float32."""
    size = maximum(potential, 0 - potential) * _FRACTIONS
    high = floor(size * (1 / ALL_KEPT))
    decayed = (high * kept + floor((size - high * ALL_KEPT) * kept * (1 / ALL_KEPT))) * (1 / _FRACTIONS)
    return where(potential >= 0, decayed, 0 - decayed)


@routine
def _backward_slot(neurons: TileNeurons, slot: int, quiet: int) -> None:
    neuron = neurons.constants
    history = neurons.history
    of_out = neurons.of_spikes
    sums = neurons.sums
    group = slot // neurons.group
    channels = sums.shape[1]
    spare = _SLOT, 0  # no slot's state is kept there
    for at in range(0, channels, LANES):
        store(history.carry, (*spare, at), convert(0, np.float32))
        store(history.threshold, (*spare, at), convert(0, np.float32))
    for step in range(of_out.shape[1] - 1, -1, -1):
        mask = _mask_start(neurons, slot, step)
        place = neurons.places[slot, step]
        whose = _SILENT if step < quiet else _SLOT
        for at in range(0, channels, LANES):
            of_threshold = load(history.threshold, (*spare, at))
            slope = load(history.slope, (whose, step, at))
            kept_share = load(neurons.dropout_pool, (mask + at,))
            from_above = multiply_add(load(of_out, (group, step, at)), kept_share, neuron.spike_cost)
            of_spike = multiply_add(of_threshold, neuron.feedback_gain, from_above)
            if neuron.has_memory:
                of_next = load(history.carry, (*spare, at))
                potential = load(history.potential, (whose, step, at))
                fires = load(history.margin, (whose, step, at)) >= neuron.firing_margin
                kept = maximum(potential, neuron.floor)
                of_carry = neuron.leak * of_next
                store(sums, (1, at), load(sums, (1, at)) + where(fires, 0, of_next * kept))
                of_margin = (of_spike - kept * of_carry) * slope
                of_current = of_margin + where(fires, 0, where(potential >= neuron.floor, of_carry, 0))
                store(history.carry, (*spare, at), of_current)
            else:
                of_current = of_margin = of_spike * slope
            store(history.threshold, (*spare, at), neuron.decay * of_threshold - of_margin)
            store(sums, (0, at), load(sums, (0, at)) + of_current)
            if place >= 0:
                store(neurons.spare, (place, at), of_current)


@subroutine
def _exp(power: Lanes) -> Lanes:
    """e^power for power >= 0, held at 24."""
    doublings = minimum(power, 24) * _LOG2_E
    whole = doublings + _ROUNDER  # which leaves the nearest whole number in its lowest bits
    rest = doublings - (whole - _ROUNDER)
    value = multiply_add(rest, _LN_2**5 / 120, _LN_2**4 / 24)
    value = multiply_add(value, rest, _LN_2**3 / 6)
    value = multiply_add(value, rest, _LN_2**2 / 2)
    value = multiply_add(value, rest, _LN_2)
    value = multiply_add(value, rest, 1)
    return reinterpret(reinterpret(value, np.int32) + (reinterpret(whole, np.int32) << 23), np.float32)


@subroutine
def _slope(margin: Lanes, neuron: StepConstants) -> Lanes:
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
