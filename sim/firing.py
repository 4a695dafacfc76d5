"""The native engine's neurons: the `step` of either arithmetic, on a tile's currents."""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.formats import CURRENT_MAX, FRACTION_BITS, ONE, PACKED_TAP_BITS, POTENTIAL_MAX
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stock_neuron import ALL_KEPT, DECAY_BITS, DRIVE_MAX, STATE_BITS, StockNeuron
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.lanes import LANES, Lanes, as_bits, as_mask, count, load, maximum, minimum, store, where
from spikeloom.kernels.taps import Taps, inhibition, new_taps, remember
from spikeloom.sim.projection import SAMPLE, STEP, Tile, round_away

BEFORE, AFTER, STANDS_FOR = 2, 3, 4  # a visit's columns after SAMPLE and STEP

_Place = tuple[int, int, int]


class EngineConstants(NamedTuple):
    """Those of both kinds of neuron, so that one kernel serves them. `leak` is a stock neuron's `potential_kept`."""

    is_stock: bool
    has_memory: bool
    leak: int
    threshold: int
    limit: int
    channels: int
    schedule: Array
    taps: Taps
    current_kept: int = 0
    first_adaptation: int = 0
    decay: int = 0
    gain: int = 0
    rest: int = 0
    floor: int = -POTENTIAL_MAX
    subtracts: bool = False
    chip_rounding: bool = False


class EngineState(NamedTuple):
    """`[steps + 2, slots, channels]`: the silent sample's before each step, and last that of the sample at hand.

    `adaptation` is the threshold, or for a stock neuron the word of its taps.
    """

    carry: Array
    current: Array
    adaptation: Array
    lowest: Array
    highest: Array


def new_state(steps: int, slots: int, channels: int) -> EngineState:
    return EngineState(*aligned_zeros((3, steps + 2, slots, channels), np.int32), *np.zeros((2, LANES), np.int32))


def engine_constants(stage: SpikingStage, population: Population, chip_rounding: bool) -> EngineConstants:
    neuron = population.neuron
    steps = stage.steps
    limit = stage.limit(population)
    if isinstance(neuron, StockNeuron):
        schedule = neuron.whole_schedule(steps).astype(np.int32)
        taps = new_taps(neuron.taps, PACKED_TAP_BITS)
        dynamics = neuron.has_memory, neuron.potential_kept, neuron.threshold
        return EngineConstants(True, *dynamics, limit, population.channels, schedule, taps, neuron.current_kept)
    return EngineConstants(
        is_stock=False,
        has_memory=neuron.has_memory,
        leak=neuron.leak,
        threshold=neuron.threshold,
        limit=limit,
        channels=population.channels,
        schedule=np.zeros(steps, np.int32),
        taps=new_taps((), PACKED_TAP_BITS),
        first_adaptation=neuron.threshold << FRACTION_BITS,
        decay=neuron.decay,
        gain=neuron.gain,
        rest=neuron.rest,
        floor=-POTENTIAL_MAX if neuron.floor is None else neuron.floor,
        subtracts=neuron.subtracts,
        chip_rounding=chip_rounding,
    )


@routine
def fire(
    bias: Array, neuron: EngineConstants, visits: Array, currents: Array, places: Array, state: EngineState, bits: Array
) -> int:
    """For any population. Returns the number of values beyond the limit."""
    lowest = load(state.lowest, (0,))
    highest = load(state.highest, (0,))
    beyond = 0
    for visit in range(len(visits)):
        fired = bits[visits[visit, SAMPLE], visits[visit, STEP]]
        samples = np.int64(visits[visit, STANDS_FOR])
        scheduled = neuron.schedule[visits[visit, STEP]]
        for slot in range(len(fired)):
            for block in range(len(bias) // LANES):
                at = block * LANES
                before = visits[visit, BEFORE], slot, at
                after = visits[visit, AFTER], slot, at
                current = load(bias, (at,))
                for projection in range(len(places)):
                    current = current + load(currents, (projection, places[projection, visit, slot], at))
                if neuron.is_stock:
                    fires, bounded = _stock_step(neuron, state, before, after, current, scheduled)
                else:
                    fires, bounded = _simulator_step(neuron, state, before, after, current)
                fired[slot, block] = as_bits(fires)
                if at + LANES > neuron.channels:  # the padding gets no input, so it can drift out of range
                    bounded = where(as_mask(np.uint16((1 << neuron.channels - at) - 1)), bounded, 0)
                lowest = minimum(lowest, bounded)
                highest = maximum(highest, bounded)
                beyond += count(maximum(bounded, 0 - bounded) >= neuron.limit + 1) * samples
    store(state.lowest, (0,), lowest)
    store(state.highest, (0,), highest)
    return beyond


@routine
def fire_simply(
    bias: Array,
    neuron: EngineConstants,
    visits: Array,
    tile: Tile,
    in_pairs: bool,
    down: int,
    state: EngineState,
    bits: Array,
) -> None:
    """`fire` for the usual population, with two projections and no memory, while its values keep their limit.

    With `in_pairs` it does `add_pairs` for the second.
    """
    lowest = load(state.lowest, (0,))
    highest = load(state.highest, (0,))
    second = tile.currents[1]
    for visit in range(len(visits)):
        fired = bits[visits[visit, SAMPLE], visits[visit, STEP]]
        members = tile.members[visit]
        scheduled = neuron.schedule[visits[visit, STEP]]
        for slot in range(len(fired)):
            own = tile.currents[0, tile.places[0, visit, slot]]
            one = second[members[np.uint64(2 * slot)] if in_pairs else tile.places[1, visit, slot]]
            other = second[members[np.uint64(2 * slot + 1)]] if in_pairs else one
            for block in range(len(bias) // LANES):
                at = block * LANES
                before = visits[visit, BEFORE], slot, at
                after = visits[visit, AFTER], slot, at
                pooled = load(one, (at,)) + load(other, (at,)) >> down if in_pairs else load(one, (at,))
                current = load(bias, (at,)) + load(own, (at,)) + pooled
                if neuron.is_stock:
                    fires = _memoryless_stock_step(neuron, state, before, after, current - scheduled)
                else:
                    fires = _memoryless_simulator_step(neuron, state, before, after, current)
                fired[slot, block] = as_bits(fires)
                lowest = minimum(lowest, current)
                highest = maximum(highest, current)
    store(state.lowest, (0,), lowest)
    store(state.highest, (0,), highest)


@subroutine
def _stock_step(
    neuron: EngineConstants, state: EngineState, before: _Place, after: _Place, current: Lanes, scheduled: int
) -> tuple[Lanes, Lanes]:
    recent = load(state.adaptation, before)
    kept_current = _decayed(load(state.current, before), neuron.current_kept)
    drive = _clipped(current - scheduled - inhibition(recent, neuron.taps), DRIVE_MAX)
    u = _clipped(kept_current + (drive << STATE_BITS), POTENTIAL_MAX)
    v = _clipped(_decayed(load(state.carry, before), neuron.leak) + u, POTENTIAL_MAX)
    fires = v >= ((neuron.threshold - 1) << STATE_BITS) + 1
    store(state.current, after, u)
    store(state.carry, after, where(fires, 0, v))
    store(state.adaptation, after, remember(recent, fires, neuron.taps))
    return fires, current + (kept_current >> STATE_BITS)


@subroutine
def _memoryless_stock_step(
    neuron: EngineConstants, state: EngineState, before: _Place, after: _Place, drive: Lanes
) -> Lanes:
    """Only whole units of the 4096th that it keeps can change a spike, so the carry holds just those."""
    recent = load(state.adaptation, before)
    potential = drive - inhibition(recent, neuron.taps) - load(state.carry, before)
    fires = potential >= neuron.threshold
    store(state.carry, after, maximum(0 - potential, 0) >> DECAY_BITS)
    store(state.adaptation, after, remember(recent, fires, neuron.taps))
    return fires


@subroutine
def _simulator_step(
    neuron: EngineConstants, state: EngineState, before: _Place, after: _Place, potential: Lanes
) -> tuple[Lanes, Lanes]:
    # The simulator floors the decayed threshold where it is kept, and rounds it up where it is tested.
    kept_half, tested_up = (ONE // 2, ONE // 2) if neuron.chip_rounding else (0, ONE - 1)
    if neuron.has_memory:
        leaked = load(state.carry, before) * neuron.leak
        potential = potential + (round_away(leaked, FRACTION_BITS) if neuron.chip_rounding else leaked >> FRACTION_BITS)
    threshold = load(state.adaptation, before)
    fires = potential + neuron.rest >= (threshold + tested_up) >> FRACTION_BITS
    decayed = ((threshold + kept_half) >> FRACTION_BITS) * neuron.decay
    store(state.adaptation, after, where(fires, decayed + (neuron.gain << FRACTION_BITS), decayed))
    if neuron.subtracts:
        kept = minimum(maximum(potential, neuron.floor), POTENTIAL_MAX)
        store(state.carry, after, where(fires, kept - neuron.threshold, kept))
    elif neuron.has_memory:  # a potential above the 24-bit range has fired, so one clamp is enough
        store(state.carry, after, where(fires, 0, maximum(potential, neuron.floor)))
    return fires, potential


@subroutine
def _memoryless_simulator_step(
    neuron: EngineConstants, state: EngineState, before: _Place, after: _Place, potential: Lanes
) -> Lanes:
    threshold = load(state.adaptation, before)
    fires = potential >= (threshold + (ONE - 1 - (neuron.rest << FRACTION_BITS))) >> FRACTION_BITS
    decayed = (threshold >> FRACTION_BITS & CURRENT_MAX) * (neuron.decay & CURRENT_MAX)  # narrow factors are faster
    store(state.adaptation, after, where(fires, decayed + (neuron.gain << FRACTION_BITS), decayed))
    return fires


@subroutine
def _decayed(values: Lanes, kept: int) -> Lanes:
    """`values · kept / 4096`, rounded toward zero. In two parts, as the product would pass 32 bits."""
    size = maximum(values, 0 - values)
    decayed = (size >> DECAY_BITS) * kept + ((size & ALL_KEPT - 1) * kept >> DECAY_BITS)
    return where(values >= 0, decayed, 0 - decayed)


@subroutine
def _clipped(values: Lanes, most: int) -> Lanes:
    return minimum(maximum(values, -most), most)
