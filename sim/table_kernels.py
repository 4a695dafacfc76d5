"""The kernels of `tables.py`. Their plain twin is `reference.trace`."""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.stock_neuron import DECAY_BITS, MEMORYLESS_THRESHOLD
from spikeloom.kernels.compiling import kernel, routine
from spikeloom.kernels.integer_product import Packed, multiply_integers
from spikeloom.kernels.lanes import LANES, WIDE, as_bits, convert, load, load_pair, maximum, minimum, prefetch, store
from spikeloom.sim.projection import copy_rows

MOST_TAPS = 5  # each has a register
TILE_ROWS = 48


class SlotReads(NamedTuple):
    """Each slot of a population adds a row for each of its `members` in the tree, from these `columns` on."""

    members: Array
    columns: Array


class TableNeurons(NamedTuple):
    """Stock neurons without memory, in int16."""

    bias: Array
    schedule: Array
    taps: Array


@kernel
def project_rows(
    features: Array,
    listed: Array,
    packed: Packed,
    exponents: Array,
    inputs: Array,
    sums: Array,
    peaks: Array,
    table: Array,
) -> None:
    """Fill a row of the table for each `listed` row of the features. `inputs` and `sums` are working memory."""
    for first in range(0, len(listed), TILE_ROWS):
        some = listed[first : first + TILE_ROWS]
        copy_rows(features, some, inputs, packed.zero)
        multiply_integers(inputs, len(some), packed, 0, sums)
        for at in range(0, len(exponents), LANES):
            shifts = load(exponents, (at,))
            lowest = highest = load(peaks, (at,))
            for row in range(len(some)):
                values = load(sums, (row, at)) << shifts
                lowest = minimum(lowest, values)
                highest = maximum(highest, values)
                store(table, (first + row, at), convert(values, np.int16))
            store(peaks, (at,), maximum(highest, 0 - lowest))


@kernel
def fire_from_table(
    table: Array,
    rows: Array,
    trees: Array,
    quiet: Array,
    reads: SlotReads,
    neurons: TableNeurons,
    places: Array,
    currents: Array,
    states: Array,
    extremes: Array,
    words: Array,
) -> None:
    """Fill `words` from each sample's first input on, and last for the silent sample. `rows` index the table.

    `places`, `currents` and `states` are working memory. `extremes` gets the real samples' lowest and highest currents.
    """
    slots = len(reads.members)
    for step in range(len(currents)):
        for at in range(0, len(neurons.bias), WIDE):
            store(currents, (step, at), load_pair(neurons.bias, (at,)))
    for slot in range(slots):
        _fire(currents, np.int64(0), neurons, slot == 0, states, extremes, words[len(quiet)], slot)
    for side in range(2):
        store(extremes, (side, 0), load_pair(extremes, (side, 0)) & 0)
    # Each slot's rows are looked up and fetched while the one before it is added up.
    for turn in range(-1, len(quiet) * slots):
        if turn + 1 < len(quiet) * slots:
            sample, slot = divmod(turn + 1, slots)
            _look_up(table, rows, trees[sample], quiet[sample], reads, slot, len(neurons.bias), places[(turn + 1) & 1])
        if turn >= 0:
            sample, slot = divmod(turn, slots)
            _add_rows(table, places[turn & 1], quiet[sample], reads.columns, neurons.bias, currents)
            _fire(currents, quiet[sample], neurons, turn < 0, states, extremes, words[sample], slot)


@routine
def _look_up(
    table: Array, rows: Array, tree: Array, first: int, reads: SlotReads, slot: int, width: int, places: Array
) -> None:
    members = reads.members[slot]
    for step in range(first, len(tree)):
        of_nodes = rows[min(step, len(rows) - 1)]
        nodes = tree[step]
        for member in range(len(members)):
            row = places[np.uint64(step), member] = of_nodes[np.uint64(nodes[members[member]])]
            for at in range(0, width, WIDE):
                prefetch(table, (row, reads.columns[member] + at))


@routine
def _add_rows(table: Array, places: Array, first: int, columns: Array, bias: Array, currents: Array) -> None:
    for step in range(first, len(currents)):
        rows = places[step]
        for at in range(0, len(bias), 2 * WIDE):  # two blocks at a time, which halves the passes over the members
            second = min(at + WIDE, len(bias) - WIDE)
            total = load_pair(bias, (at,))
            second_total = load_pair(bias, (second,))
            for member in range(len(columns)):
                total = total + load_pair(table, (rows[member], columns[member] + at))
                second_total = second_total + load_pair(table, (rows[member], columns[member] + second))
            store(currents, (step, at), total)
            store(currents, (step, second), second_total)


@routine
def _fire(
    currents: Array,
    first: np.int64,
    neurons: TableNeurons,
    keeps_states: bool,
    states: Array,
    extremes: Array,
    words: Array,
    slot: int,
) -> None:
    """From the silent sample's state at the step `first`. `due_k` is what earlier spikes take off k steps on."""
    taps = neurons.taps
    tap_1, tap_2, tap_3, tap_4, tap_5 = taps[0], taps[1], taps[2], taps[3], taps[4]
    for at in range(0, len(neurons.bias) if first < len(currents) else 0, WIDE):
        lowest = load_pair(extremes, (0, 0))
        highest = load_pair(extremes, (1, 0))
        due_0 = load_pair(states, (first, 0, at))
        due_1 = load_pair(states, (first, 1, at))
        due_2 = load_pair(states, (first, 2, at))
        due_3 = load_pair(states, (first, 3, at))
        due_4 = load_pair(states, (first, 4, at))
        for step in range(np.uint64(first), np.uint64(len(currents))):
            if keeps_states:
                for age, due in enumerate((due_0, due_1, due_2, due_3, due_4)):
                    store(states, (step, age, at), due)
            current = load_pair(currents, (step, at))
            lowest = minimum(lowest, current)
            highest = maximum(highest, current)
            potential = current - neurons.schedule[step] - due_0
            fires = potential >= MEMORYLESS_THRESHOLD
            words[step, np.uint64(slot), np.uint64(at // WIDE)] = as_bits(fires)
            mask = 0 - convert(fires, np.int16)
            kept = maximum(0 - potential, 0) >> DECAY_BITS  # of the 4096th that it keeps, the whole units
            due_0 = due_1 + (mask & tap_1) + kept
            due_1 = due_2 + (mask & tap_2)
            due_2 = due_3 + (mask & tap_3)
            due_3 = due_4 + (mask & tap_4)
            due_4 = mask & tap_5
        store(extremes, (0, 0), lowest)
        store(extremes, (1, 0), highest)
