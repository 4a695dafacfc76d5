"""The kernel of `first_layer.py`, which takes one tree at a time. Its plain twin is `reference.trace`."""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.stock_neuron import DECAY_BITS, MEMORYLESS_THRESHOLD
from spikeloom.kernels.compiling import as_bool, as_int, kernel, routine
from spikeloom.kernels.lanes import WIDE, as_bits, convert, load_pair, load_wide, maximum, minimum, prefetch, store
from spikeloom.kernels.records import Records, recall
from spikeloom.kernels.short_product import ShortWeights, doubled_pairs, multiply_short

MOST_TAPS = 5  # each has a register
_unsigned = np.uint64  # spares an index the check for counting from the end


class Matrix(NamedTuple):
    """It multiplies so many `slots` of the tree from `first` on. Their places begin at that `column`."""

    weights: ShortWeights
    first: int
    slots: int
    column: int
    extremes: Array


class ShortNeurons(NamedTuple):
    """A population of stock neurons without memory, in int16.

    Attributes:
        columns: `[slots, terms]`: the places of the products that each slot adds up.
        states: `[steps, MOST_TAPS, channels]`: the silent sample's.
        extremes: Gets the real samples' lowest and highest currents.
        words: Gets the spikes, as a `Signal`'s bits.
    """

    bias: Array
    schedule: Array
    taps: Array
    columns: Array
    states: Array
    extremes: Array
    words: Array


class TreeMemory(NamedTuple):
    """Attributes:
    listed: The distinct rows of the features that the matrix at hand reads, which `inputs` then holds.
    seen: `[256, 2]`: a hash table from a row of the features, and the number of a list, to its place in that list.
    places: `[steps, columns]`: a row of `products`.
    """

    listed: Array
    seen: Array
    inputs: Array
    products: Array
    places: Array
    currents: Array


@kernel
def fire_first_layer(
    rows: Array,
    nodes: int,
    trees: Array,
    quiet: Array,
    matrices: Records[Matrix],
    populations: Records[ShortNeurons],
    memory: TreeMemory,
) -> None:
    """Fill the words from each sample's first input on, and last for the silent sample.

    `rows` are the features of so many `nodes`, snapshot after snapshot.
    """
    for place in range(len(populations.memory)):
        _run_silent_sample(recall(populations, place), memory.currents)
    for sample in range(len(quiet)):
        if sample + 1 < len(quiet):
            _fetch(rows, nodes, trees[sample + 1], quiet[sample + 1])
        filled = as_int(0)
        for place in range(len(matrices.memory)):
            matrix = recall(matrices, place)
            number = sample * len(matrices.memory) + place + 1
            count = _list_rows(len(rows), nodes, trees[sample], quiet[sample], matrix, filled, number, memory)
            _copy_rows(rows, memory.listed[:count], matrix.weights.zero, memory.inputs)
            multiply_short(memory.inputs, count, matrix.weights, memory.products[filled:], matrix.extremes)
            filled += count
        for place in range(len(populations.memory)):
            neurons = recall(populations, place)
            for slot in range(len(neurons.columns)):
                _add_rows(memory, quiet[sample], neurons.columns[slot], neurons.bias)
                _fire(memory.currents, quiet[sample], neurons, as_bool(False), neurons.words[sample], slot)


@routine
def _run_silent_sample(neurons: ShortNeurons, currents: Array) -> None:
    for step in range(len(currents)):
        for at in range(0, len(neurons.bias), WIDE):
            store(currents, (step, at), load_pair(neurons.bias, (at,)))
    for slot in range(len(neurons.columns)):
        _fire(currents, as_int(0), neurons, slot == 0, neurons.words[-1], slot)
    for side in range(2):
        store(neurons.extremes, (side, 0), load_pair(neurons.extremes, (side, 0)) & 0)


@routine
def _fetch(rows: Array, nodes: int, tree: Array, first: int) -> None:
    for step in range(first, len(tree)):
        start = min(step * nodes, len(rows) - nodes)
        for slot in range(tree.shape[1]):
            prefetch(rows, (start + tree[_unsigned(step), slot], 0))
            prefetch(rows, (start + tree[_unsigned(step), slot], rows.shape[1] - 1))


@routine
def _list_rows(
    rows: int, nodes: int, tree: Array, first: int, matrix: Matrix, filled: int, number: int, memory: TreeMemory
) -> int:
    """With no branch that the processor could not predict. Their products will begin at the row `filled`."""
    count = 0
    for step in range(first, len(tree)):
        start = min(step * nodes, rows - nodes)
        members = tree[step][matrix.first :]
        places = memory.places[step][matrix.column :]
        for member in range(matrix.slots):
            wanted = memory.listed[_unsigned(count)] = start + members[member]
            key = number << 40 | wanted
            entry = memory.seen[_unsigned(wanted & 255)]
            is_known = (entry[0] ^ key) - 1 >> 63  # all ones, or zero
            row = count + (entry[1] - count & is_known)
            entry[0] = key
            entry[1] = row
            places[member] = filled + row
            count += 1 + is_known
    return count


@routine
def _copy_rows(rows: Array, listed: Array, zero: int, inputs: Array) -> None:
    for row in range(len(listed)):
        for at in range(0, rows.shape[1], WIDE):
            store(inputs, (row, at // 2), doubled_pairs(load_wide(rows, (listed[row], at)) + zero))


@routine
def _add_rows(memory: TreeMemory, first: int, columns: Array, bias: Array) -> None:
    products = memory.products
    for step in range(first, len(memory.currents)):
        places = memory.places[step]
        for at in range(0, len(bias), 2 * WIDE):  # two blocks at a time, which halves the passes over the columns
            second = min(at + WIDE, len(bias) - WIDE)
            total = load_pair(bias, (at,))
            second_total = load_pair(bias, (second,))
            for term in range(len(columns)):
                row = places[columns[term]]
                total = total + load_pair(products, (row, at))
                second_total = second_total + load_pair(products, (row, second))
            store(memory.currents, (step, at), total)
            store(memory.currents, (step, second), second_total)


@routine
def _fire(currents: Array, first: int, neurons: ShortNeurons, keeps_states: bool, words: Array, slot: int) -> None:
    """From the silent sample's state at the step `first`. `due_k` is what earlier spikes take off k steps on."""
    states = neurons.states
    extremes = neurons.extremes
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
