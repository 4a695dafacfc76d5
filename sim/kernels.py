"""The native engine's kernel: all steps of one population, a cache-sized tile of slots at a time.

Its plain twin is `reference.trace`.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.base.compiling import kernel, subroutine
from spikeloom.conversion.formats import FRACTION_BITS, ONE, POTENTIAL_MAX
from spikeloom.sim.lanes import (
    LANES,
    Lanes,
    convert,
    count,
    load,
    load_clipped,
    maximum,
    minimum,
    padded,
    store,
    store_clipped,
    where,
)
from spikeloom.sim.product import BLOCK_ROWS, WIDE_BLOCKS, add_narrow_product, add_wide_product

_TILE = 24
_SPARE, _AT_REST = _TILE, _TILE


class Synapses(NamedTuple):
    """One projection. A row with at most `masked_up_to` non-zero inputs is summed, not multiplied."""

    padded: Array
    packed: Array
    exponent: int
    fan_in: int
    masked_up_to: int
    is_graded: bool
    rounds_each_synapse: bool


class Signal(NamedTuple):
    """A projection's source, `[steps, rows · fan_in, channels]`. Only one of the two is read."""

    graded: Array
    spikes: Array


class Constants(NamedTuple):
    leak: int
    threshold: int
    decay: int
    gain: int
    rest: int
    floor: int
    subtracts: bool
    limit: int
    chip_rounding: bool


class Scratch(NamedTuple):
    """One tile's working memory, with a last row for what pads a block and for the state at rest."""

    inputs: Array
    owners: Array
    active: Array
    repeats: Array
    currents: Array
    carry: Array
    threshold: Array
    lowest: Array
    highest: Array


def new_scratch(inputs: int, channels: int) -> Scratch:
    return Scratch(
        aligned_zeros((_TILE + BLOCK_ROWS, padded(inputs)), np.int16),
        np.empty(_TILE + BLOCK_ROWS, np.int64),
        np.empty(inputs + 1, np.int64),
        np.empty(_TILE + 1, np.int64),
        *aligned_zeros((3, _TILE + 1, channels), np.int32),
        *np.zeros((2, LANES), np.int32),
    )


@kernel
def count_quiet_steps(values: Array, most: int) -> int:
    """How many of the first rows of the bytes `[steps, size]` are all zero."""
    for step in range(most):
        for at in range(0, values.shape[1], 64 * LANES):
            seen = convert(0, np.uint8)
            for block in range(at, min(at + 64 * LANES, values.shape[1]), LANES):
                seen = seen | load_clipped(values, (step, block))
            if count(seen != 0):
                return step
    return most


@kernel
def run_population(
    sources: tuple[Signal, ...],
    synapses: tuple[Synapses, ...],
    bias: Array,
    neuron: Constants,
    quiet: int,
    copies: int,
    scratch: Scratch,
    spikes: Array,
) -> int:
    """Fill `spikes`, `[steps, rows, channels]`, and count the potentials beyond the limit. `bias` is padded.

    For the first `quiet` steps the stage has no input, so one row stands for all, and fills `copies` rows.
    """
    violations, (steps, all_rows, _) = 0, spikes.shape
    for at in range(0, len(bias), LANES):
        store(scratch.threshold, (_AT_REST, at), convert(neuron.threshold << FRACTION_BITS, np.int32))
    for first in range(-_TILE, all_rows, _TILE):
        is_shared = first < 0
        first, rows = max(first, 0), 1 if is_shared else min(_TILE, all_rows - first)
        for row in range(rows):
            _copy_state(scratch, _AT_REST, row)
        for step in range(0 if is_shared else quiet, quiet if is_shared else steps):
            for place in range(len(sources)):
                _project(sources[place], synapses[place], step, first, rows, scratch, place == 0)
            beyond = _fire(bias, neuron, scratch, spikes, step, first, rows)
            violations += beyond * all_rows if is_shared else beyond
            for row in range(1, copies if is_shared else 0):
                for at in range(0, len(bias), LANES):
                    store_clipped(spikes, (step, row, at), load_clipped(spikes, (step, 0, at)))
        if is_shared:
            _copy_state(scratch, 0, _AT_REST)
    return violations


@subroutine
def _copy_state(scratch: Scratch, source: int, target: int) -> None:
    for at in range(0, scratch.carry.shape[1], LANES):
        store(scratch.carry, (target, at), load(scratch.carry, (source, at)))
        store(scratch.threshold, (target, at), load(scratch.threshold, (source, at)))


@subroutine
def _project(
    source: Signal, synapses: Synapses, step: int, first: int, rows: int, scratch: Scratch, is_first: bool
) -> None:
    """While the currents hold nothing else, a row that repeats the one before it gets a copy of its current."""
    up, down = max(synapses.exponent, 0), max(-synapses.exponent, 0)
    inputs, owners, currents = scratch.inputs, scratch.owners, scratch.currents
    waiting = repeated = before = 0
    for row in range(rows):
        nonzero, changed, slot = 0, 0, (first + row) * synapses.fan_in
        for at in range(0, len(synapses.padded), LANES):
            if synapses.is_graded:
                values = load_clipped(source.graded, (step, slot, at))
            else:
                values = convert(0, np.int16)
                for member in range(slot, slot + synapses.fan_in):
                    values = values + convert(load_clipped(source.spikes, (step, member, at)), np.int16)
            changed += count(values != load(inputs, (before, at)))
            store(inputs, (waiting, at), values)
            nonzero += count(values != 0)
        is_repeat = is_first & (row > 0) & (changed == 0)
        if 0 < nonzero <= synapses.masked_up_to and not is_repeat:
            _add_masked_sum(synapses, scratch, waiting, row)
        owners[waiting], scratch.repeats[repeated], before = row, row, waiting
        waiting += (nonzero > synapses.masked_up_to) & ~is_repeat
        repeated += is_repeat
    for row in range(waiting, waiting + BLOCK_ROWS):
        owners[row] = _SPARE
    block, blocks = 0, currents.shape[1] // LANES
    while block < blocks:
        is_wide = block + WIDE_BLOCKS <= blocks
        for row in range(0, waiting, BLOCK_ROWS):
            if is_wide:
                add_wide_product(inputs, row, synapses.packed, block, currents, owners, up, down)
            else:
                add_narrow_product(inputs, row, synapses.packed, block, currents, owners, up, down)
        block += WIDE_BLOCKS if is_wide else 1
    for row in scratch.repeats[:repeated]:
        for at in range(0, currents.shape[1], LANES):
            store(currents, (row, at), load(currents, (row - 1, at)))


@subroutine
def _add_masked_sum(synapses: Synapses, scratch: Scratch, source: int, row: int) -> None:
    """Add only the weight rows of the inputs that fired."""
    values, active, fired = scratch.inputs[source], scratch.active, 0
    for channel in range(len(synapses.padded)):
        active[fired] = channel
        fired += values[channel] != 0
    up, down = max(synapses.exponent, 0), max(-synapses.exponent, 0)
    for at in range(0, scratch.currents.shape[1], LANES):
        total = convert(0, np.int32)
        for channel in active[:fired]:
            value, weights = (values[np.uint64(channel)], convert(load(synapses.padded, (channel, at)), np.int32))
            if not synapses.rounds_each_synapse:
                total = total + weights * value
            elif synapses.is_graded:
                total = total + _round_away(weights * value, down)
            else:  # each of the pooled spikes has a synapse of its own
                total = total + _round_away(weights, down) * value
        total = total if synapses.rounds_each_synapse else total << up >> down
        store(scratch.currents, (row, at), load(scratch.currents, (row, at)) + total)


@subroutine
def _round_away(products: Lanes, bits: int) -> Lanes:
    """`products / 2^bits`, with halves rounded away from zero."""
    return (products + (1 << (bits - 1)) + (products >> 31)) >> bits


@subroutine
def _fire(bias: Array, neuron: Constants, scratch: Scratch, spikes: Array, step: int, first: int, rows: int) -> int:
    """`neuron.step` on the currents, which are left at zero."""
    # The simulator floors the decayed threshold where it is kept, and rounds it up where it is tested.
    kept_half, tested_up = (ONE // 2, ONE // 2) if neuron.chip_rounding else (0, ONE - 1)
    tested_up -= neuron.rest << FRACTION_BITS
    lowest, highest, beyond = load(scratch.lowest, (0,)), load(scratch.highest, (0,)), 0
    for row in range(rows):
        for at in range(0, len(bias), LANES):
            potential = load(scratch.currents, (row, at)) + load(bias, (at,))
            store(scratch.currents, (row, at), convert(0, np.int32))
            if neuron.leak:
                leaked = load(scratch.carry, (row, at)) * neuron.leak
                leaked = _round_away(leaked, FRACTION_BITS) if neuron.chip_rounding else leaked >> FRACTION_BITS
                potential = potential + leaked
            threshold = load(scratch.threshold, (row, at))
            fires = potential >= (threshold + tested_up) >> FRACTION_BITS
            decayed = ((threshold + kept_half) >> FRACTION_BITS) * neuron.decay
            store(scratch.threshold, (row, at), where(fires, decayed + (neuron.gain << FRACTION_BITS), decayed))
            if neuron.subtracts:
                kept = minimum(maximum(potential, neuron.floor), POTENTIAL_MAX)
                store(scratch.carry, (row, at), where(fires, kept - neuron.threshold, kept))
            elif neuron.leak:  # a potential above the 24-bit range has fired, so one clamp is enough
                store(scratch.carry, (row, at), where(fires, 0, maximum(potential, neuron.floor)))
            store_clipped(spikes, (step, first + row, at), convert(fires, np.uint8))
            lowest, highest = minimum(lowest, potential), maximum(highest, potential)
            beyond += count(maximum(potential, 0 - potential) >= neuron.limit + 1)
    store(scratch.lowest, (0,), lowest)
    store(scratch.highest, (0,), highest)
    return beyond
