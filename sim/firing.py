"""The native engine's neurons: the `step` of either arithmetic, on a tile's currents."""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.formats import PACKED_TAP_BITS, POTENTIAL_MAX
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stock_neuron import ALL_KEPT, DECAY_BITS, DRIVE_MAX, STATE_BITS, StockNeuron
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.lanes import LANES, Lanes, as_bits, as_mask, count, load, maximum, minimum, store, where
from spikeloom.kernels.taps import Taps, inhibition, new_taps, remember
from spikeloom.sim.projection import SAMPLE, STEP, Tile

BEFORE, AFTER, STANDS_FOR = 2, 3, 4  # a visit's columns after SAMPLE and STEP

_Place = tuple[int, int, int]


class EngineConstants(NamedTuple):
    """Those of both kinds of neuron, so that one kernel serves them. `leak` is a stock neuron's `potential_kept`."""

    has_memory: bool
    v_decay: int
    current_decay: int
    threshold: int
    limit: int
    channels: int
    schedule: Array
    taps: Taps


class EngineState(NamedTuple):
    """`[steps + 2, slots, channels]`: the silent sample's before each step, and last that of the sample at hand.

    `adaptation` is the threshold, or for a stock neuron the word of its taps.
    """

    v: Array
    current: Array
    adaptation: Array
    lowest: Array
    highest: Array


def new_state(steps: int, slots: int, channels: int) -> EngineState:
    return EngineState(*aligned_zeros((3, steps + 2, slots, channels), np.int32), *np.zeros((2, LANES), np.int32))


def engine_constants(stage: SpikingStage, population: Population) -> EngineConstants:
    neuron = population.neuron
    assert isinstance(neuron, StockNeuron)
    return EngineConstants(
        has_memory=neuron.has_memory,
        v_decay=neuron.potential_kept,
        current_decay=neuron.current_kept,
        threshold=neuron.threshold,
        limit=stage.limit(population),
        channels=population.channels,
        schedule=neuron.whole_schedule(stage.steps).astype(np.int32),
        taps=new_taps(neuron.taps, PACKED_TAP_BITS),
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
                fires, bounded = _step(neuron, state, before, after, current, scheduled)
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
    bias: Array, neuron: EngineConstants, visits: Array, tile: Tile, in_pairs: bool, state: EngineState, bits: Array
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
                pooled = load(one, (at,)) + load(other, (at,)) if in_pairs else load(one, (at,))
                current = load(bias, (at,)) + load(own, (at,)) + pooled
                fires = _memoryless_step(neuron, state, before, after, current - scheduled)
                fired[slot, block] = as_bits(fires)
                lowest = minimum(lowest, current)
                highest = maximum(highest, current)
    store(state.lowest, (0,), lowest)
    store(state.highest, (0,), highest)


@subroutine
def _step(
    neuron: EngineConstants, state: EngineState, before: _Place, after: _Place, current: Lanes, scheduled: int
) -> tuple[Lanes, Lanes]:
    recent = load(state.adaptation, before)
    kept_current = _decayed(load(state.current, before), neuron.current_decay)
    drive = _clipped(current - scheduled - inhibition(recent, neuron.taps), DRIVE_MAX)
    u = _clipped(kept_current + (drive << STATE_BITS), POTENTIAL_MAX)
    v = _clipped(_decayed(load(state.v, before), neuron.v_decay) + u, POTENTIAL_MAX)
    fires = v >= ((neuron.threshold - 1) << STATE_BITS) + 1
    store(state.current, after, u)
    store(state.v, after, where(fires, 0, v))
    store(state.adaptation, after, remember(recent, fires, neuron.taps))
    return fires, current + (kept_current >> STATE_BITS)


@subroutine
def _memoryless_step(neuron: EngineConstants, state: EngineState, before: _Place, after: _Place, drive: Lanes) -> Lanes:
    """Only whole units of the 4096th that it keeps can change a spike, so the carry holds just those."""
    recent = load(state.adaptation, before)
    potential = drive - inhibition(recent, neuron.taps) - load(state.v, before)
    fires = potential >= neuron.threshold
    store(state.v, after, maximum(0 - potential, 0) >> DECAY_BITS)
    store(state.adaptation, after, remember(recent, fires, neuron.taps))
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
