"""The native engine's kernel, which runs one population. Its plain twin is `reference.trace`.

It works through visits, each one sample at one time step, a cache-sized tile at a time. Until its first input, every
sample has the same state. So those steps run only once, for a silent sample that follows the real ones in each array.
"""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import LANES, as_mask, convert, store, store_clipped
from spikeloom.kernels.records import Records, recall
from spikeloom.sim.firing import AFTER, BEFORE, STANDS_FOR, EngineConstants, EngineState, fire, fire_simply
from spikeloom.sim.projection import SAMPLE, STEP, Signal, Synapses, Tile, add_pairs, project


def plan_visits(quiet: Array, steps: int) -> Array:
    """List the visits to run, given each sample's number of `quiet` steps before its first input.

    Columns: sample, step, the state that it starts from, the state that it leaves, and the samples it stands for.
    """
    visits = np.empty((quiet.max() + (steps - quiet).sum(), 5), np.uint32)
    _fill_visits(quiet, len(quiet) - np.bincount(quiet).cumsum()[:-1], steps, visits)
    return visits


@kernel
def _fill_visits(quiet: Array, still_silent: Array, steps: int, visits: Array) -> None:
    for step, samples in enumerate(still_silent):
        visit = visits[step]
        visit[SAMPLE], visit[STEP], visit[BEFORE], visit[AFTER] = len(quiet), step, step, step + 1
        visit[STANDS_FOR] = samples
    filled = len(still_silent)
    for sample, first in enumerate(quiet):
        for step in range(first, steps):
            visit, filled = visits[filled], filled + 1
            visit[SAMPLE], visit[STEP], visit[STANDS_FOR] = sample, step, 1
            visit[BEFORE], visit[AFTER] = first if step == first else steps + 1, steps + 1


@kernel
def run_population(
    sources: Records[Signal],
    synapses: Records[Synapses],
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
    violations, size = 0, tile.places.shape[1]
    projections = len(sources.memory)
    is_simple = projections == 2 and not (neuron.has_memory or counts_violations)
    for first in range(0, len(visits), size):
        some, in_pairs, exponent = visits[first : first + size], False, 0
        for projection in range(projections):
            in_pairs = project(recall(sources, projection), recall(synapses, projection), tile, projection, some)
            exponent = recall(synapses, projection).exponent
            if in_pairs and not (is_simple and projection == 1 and exponent == 0):
                add_pairs(tile.members[: len(some)], exponent, tile.currents[projection], tile.places[projection])
                in_pairs = False
        if not is_simple:
            violations += fire(bias, neuron, some, tile.currents, tile.places, state, bits)
        else:
            fire_simply(bias, neuron, some, tile, in_pairs, state, bits)
    return violations


@kernel
def unpack(bits: Array, quiet: Array, spikes: Array) -> None:
    """Expand spike bits into the bytes `spikes`, `[steps, samples, slots, channels]`."""
    for step in range(len(spikes)):
        for sample in range(len(quiet)):
            fired = bits[len(quiet) if step < quiet[sample] else sample, step]
            for slot in range(len(fired)):
                for block in range(-(-spikes.shape[3] // LANES)):
                    lanes = convert(as_mask(fired[slot, block]), np.uint8)
                    store_clipped(spikes, (step, sample, slot, block * LANES), lanes)
