"""The native engine's kernel: one population, a cache-sized tile of samples and steps at a time.

Its plain twin is `reference.trace`. Until a sample's first input it is in the state of a silent sample, which
comes after the real ones in every array of spikes and is run once for all.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.formats import CURRENT_MAX, FRACTION_BITS, ONE, POTENTIAL_MAX
from spikeloom.kernels.compiling import kernel, routine, subroutine
from spikeloom.kernels.lanes import (
    LANES,
    as_bits,
    as_mask,
    convert,
    count,
    load,
    maximum,
    minimum,
    store,
    store_clipped,
    where,
)
from spikeloom.sim.projection import SAMPLE, STEP, Signal, Synapses, Tile, add_pairs, project, round_away

_BEFORE, _AFTER, _STANDS_FOR = 2, 3, 4


class EngineConstants(NamedTuple):
    leak: int
    threshold: int
    decay: int
    gain: int
    rest: int
    floor: int
    subtracts: bool
    limit: int
    chip_rounding: bool


class EngineState(NamedTuple):
    """`[steps + 2, slots, channels]`: the silent sample's before each step, and last that of the sample at hand."""

    carry: Array
    threshold: Array
    lowest: Array
    highest: Array


def new_state(steps: int, slots: int, channels: int) -> EngineState:
    return EngineState(*aligned_zeros((2, steps + 2, slots, channels), np.int32), *np.zeros((2, LANES), np.int32))


def plan_visits(quiet: Array, steps: int) -> Array:
    """The steps to run, given each sample's number of steps before its first input.

    Columns: sample, step, the state that it starts from, the state that it leaves, and the samples it stands for.
    """
    visits = np.empty((quiet.max() + (steps - quiet).sum(), 5), np.uint32)
    _fill_visits(quiet, len(quiet) - np.bincount(quiet).cumsum()[:-1], steps, visits)
    return visits


@kernel
def _fill_visits(quiet: Array, still_silent: Array, steps: int, visits: Array) -> None:
    for step, samples in enumerate(still_silent):
        visit = visits[step]
        visit[SAMPLE], visit[STEP], visit[_BEFORE], visit[_AFTER] = len(quiet), step, step, step + 1
        visit[_STANDS_FOR] = samples
    filled = len(still_silent)
    for sample, first in enumerate(quiet):
        for step in range(first, steps):
            visit, filled = visits[filled], filled + 1
            visit[SAMPLE], visit[STEP], visit[_STANDS_FOR] = sample, step, 1
            visit[_BEFORE], visit[_AFTER] = first if step == first else steps + 1, steps + 1


@kernel
def run_population(
    sources: tuple[Signal, ...],
    synapses: tuple[Synapses, ...],
    bias: Array,
    neuron: EngineConstants,
    visits: Array,
    counts_violations: bool,
    tile: Tile,
    state: EngineState,
    bits: Array,
) -> int:
    """Fill the visited steps of `bits`, `[samples + 1, steps, slots, blocks]`. `bias` is padded.

    Returns the number of potentials beyond the limit, if they are counted.
    """
    store(state.lowest, (0,), convert(0, np.int32))
    store(state.highest, (0,), convert(0, np.int32))
    for slot in range(bits.shape[2]):
        for at in range(0, len(bias), LANES):
            store(state.threshold, (0, slot, at), convert(neuron.threshold << FRACTION_BITS, np.int32))
    violations, size = 0, tile.places.shape[1]
    is_simple = len(sources) == 2 and not (neuron.leak or neuron.chip_rounding or counts_violations)
    for first in range(0, len(visits), size):
        some, in_pairs, exponent = visits[first : first + size], False, 0
        for projection in range(len(sources)):
            in_pairs = project(sources[projection], synapses[projection], tile, projection, some)
            exponent = synapses[projection].exponent
            if in_pairs and not (is_simple and projection == 1 and exponent <= 0):
                add_pairs(tile.members[: len(some)], exponent, tile.currents[projection], tile.places[projection])
                in_pairs = False
        if not is_simple:
            violations += _fire(bias, neuron, some, tile.currents, tile.places, state, bits)
        elif in_pairs:
            _fire_simply(bias, neuron, some, tile, True, -exponent, state, bits)
        else:
            _fire_simply(bias, neuron, some, tile, False, 0, state, bits)
    return violations


@routine
def _fire(
    bias: Array, neuron: EngineConstants, visits: Array, currents: Array, places: Array, state: EngineState, bits: Array
) -> int:
    """`neuron.step` on a tile's currents. Returns the number of potentials beyond the limit."""
    # The simulator floors the decayed threshold where it is kept, and rounds it up where it is tested.
    kept_half, tested_up = (ONE // 2, ONE // 2) if neuron.chip_rounding else (0, ONE - 1)
    tested_up -= neuron.rest << FRACTION_BITS
    lowest, highest, beyond = load(state.lowest, (0,)), load(state.highest, (0,)), 0
    for visit in range(len(visits)):
        fired, samples = bits[visits[visit, SAMPLE], visits[visit, STEP]], np.int64(visits[visit, _STANDS_FOR])
        for slot in range(len(fired)):
            for block in range(len(bias) // LANES):
                at = block * LANES
                before, after = (visits[visit, _BEFORE], slot, at), (visits[visit, _AFTER], slot, at)
                potential = load(bias, (at,))
                for projection in range(len(places)):
                    potential = potential + load(currents, (projection, places[projection, visit, slot], at))
                if neuron.leak:
                    leaked = load(state.carry, before) * neuron.leak
                    leaked = round_away(leaked, FRACTION_BITS) if neuron.chip_rounding else leaked >> FRACTION_BITS
                    potential = potential + leaked
                threshold = load(state.threshold, before)
                fires = potential >= (threshold + tested_up) >> FRACTION_BITS
                decayed = ((threshold + kept_half) >> FRACTION_BITS) * neuron.decay
                store(state.threshold, after, where(fires, decayed + (neuron.gain << FRACTION_BITS), decayed))
                if neuron.subtracts:
                    kept = minimum(maximum(potential, neuron.floor), POTENTIAL_MAX)
                    store(state.carry, after, where(fires, kept - neuron.threshold, kept))
                elif neuron.leak:  # a potential above the 24-bit range has fired, so one clamp is enough
                    store(state.carry, after, where(fires, 0, maximum(potential, neuron.floor)))
                fired[slot, block] = as_bits(fires)
                lowest, highest = minimum(lowest, potential), maximum(highest, potential)
                beyond += count(maximum(potential, 0 - potential) >= neuron.limit + 1) * samples
    store(state.lowest, (0,), lowest)
    store(state.highest, (0,), highest)
    return beyond


@subroutine
def _fire_simply(
    bias: Array,
    neuron: EngineConstants,
    visits: Array,
    tile: Tile,
    in_pairs: bool,
    down: int,
    state: EngineState,
    bits: Array,
) -> None:
    """`_fire` for the usual population, with two projections and no memory but its threshold.

    With `in_pairs` it does `add_pairs` for the second.
    """
    tested_up = convert(ONE - 1 - (neuron.rest << FRACTION_BITS), np.int32)
    decay, gain = convert(neuron.decay & CURRENT_MAX, np.int32), convert(neuron.gain << FRACTION_BITS, np.int32)
    lowest, highest, second = load(state.lowest, (0,)), load(state.highest, (0,)), tile.currents[1]
    for visit in range(len(visits)):
        before, after = state.threshold[visits[visit, _BEFORE]], state.threshold[visits[visit, _AFTER]]
        fired, members = bits[visits[visit, SAMPLE], visits[visit, STEP]], tile.members[visit]
        for slot in range(len(fired)):
            own = tile.currents[0, tile.places[0, visit, slot]]
            one = second[members[np.uint64(2 * slot)] if in_pairs else tile.places[1, visit, slot]]
            other = second[members[np.uint64(2 * slot + 1)]] if in_pairs else one
            for block in range(len(bias) // LANES):
                at = block * LANES
                pooled = load(one, (at,)) + load(other, (at,)) >> down if in_pairs else load(one, (at,))
                potential, threshold = load(bias, (at,)) + load(own, (at,)) + pooled, load(before, (slot, at))
                fires = potential >= (threshold + tested_up) >> FRACTION_BITS
                decayed = (threshold >> FRACTION_BITS & CURRENT_MAX) * decay  # such narrow factors multiply faster
                store(after, (slot, at), where(fires, decayed + gain, decayed))
                fired[slot, block] = as_bits(fires)
                lowest, highest = minimum(lowest, potential), maximum(highest, potential)
    store(state.lowest, (0,), lowest)
    store(state.highest, (0,), highest)


@kernel
def unpack(bits: Array, quiet: Array, spikes: Array) -> None:
    """Fill the bytes `spikes`, `[steps, samples, slots, channels]`."""
    for step in range(len(spikes)):
        for sample in range(len(quiet)):
            fired = bits[len(quiet) if step < quiet[sample] else sample, step]
            for slot in range(len(fired)):
                for block in range(-(-spikes.shape[3] // LANES)):
                    lanes = convert(as_mask(fired[slot, block]), np.uint8)
                    store_clipped(spikes, (step, sample, slot, block * LANES), lanes)
