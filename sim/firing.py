"""The native engine's LIF update, vectorised over channels. Its plain twin is `StockNeuron.step`.

A visit is one sample at one time step; `kernels.py` lists them.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.formats import PACKED_TAP_BITS, POTENTIAL_MAX
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stock_neuron import DECAY_BITS, DECAY_ONE, DRIVE_MAX, STATE_BITS, StockNeuron
from spikeloom.kernels.adaptation import Adaptation, inhibition, pack_adaptation, record_spikes
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.lanes import LANES, Lanes, as_bits, as_mask, count, load, maximum, minimum, store, where
from spikeloom.sim.projection import SAMPLE, STEP, Tile

BEFORE, AFTER, STANDS_FOR = 2, 3, 4  # a visit's columns after SAMPLE and STEP

_Place = tuple[int, int, int]


class EngineConstants(NamedTuple):
    """A `StockNeuron`'s constants as the kernel reads them, with its population's range limit and width."""

    has_memory: bool
    v_decay: int
    current_decay: int
    threshold: int
    limit: int
    channels: int
    schedule: Array
    taps: Adaptation


class EngineState(NamedTuple):
    """A population's state, `[steps + 2, slots, channels]`, and the range of its inputs so far.

    The first rows hold the state of a sample with no input before each step, and the last that of the current sample.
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
        taps=pack_adaptation(neuron.taps, PACKED_TAP_BITS),
    )


@routine
def fire(
    bias: Array, neuron: EngineConstants, visits: Array, currents: Array, places: Array, state: EngineState, bits: Array
) -> int:
    """Update the neurons for each visit, and write their spikes to `bits`. Return the number of range violations."""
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
    """Do what `fire` does, faster, for a memoryless population with two projections. It counts no violations.

    With `in_pairs`, it also does `add_pairs` for the second projection.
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
    store(state.adaptation, after, record_spikes(recent, fires, neuron.taps))
    return fires, current + (kept_current >> STATE_BITS)


@subroutine
def _memoryless_step(neuron: EngineConstants, state: EngineState, before: _Place, after: _Place, drive: Lanes) -> Lanes:
    """Advance a memoryless neuron. Only the integer part of its residual voltage matters, so `v` holds just that."""
    recent = load(state.adaptation, before)
    potential = drive - inhibition(recent, neuron.taps) - load(state.v, before)
    fires = potential >= neuron.threshold
    store(state.v, after, maximum(0 - potential, 0) >> DECAY_BITS)
    store(state.adaptation, after, record_spikes(recent, fires, neuron.taps))
    return fires


@subroutine
def _decayed(values: Lanes, decay: int) -> Lanes:
    """Return `values · decay / 4096`, rounded toward zero. It works in two parts, to stay within 32 bits."""
    size = maximum(values, 0 - values)
    decayed = (size >> DECAY_BITS) * decay + ((size & DECAY_ONE - 1) * decay >> DECAY_BITS)
    return where(values >= 0, decayed, 0 - decayed)


@subroutine
def _clipped(values: Lanes, bound: int) -> Lanes:
    return minimum(maximum(values, -bound), bound)
