"""The native engine's kernel: all steps of one population, a cache-sized tile of slots at a time.

Its plain twin is `reference.trace`.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel, subroutine
from spikeloom.conversion.formats import FRACTION_BITS, ONE, POTENTIAL_MAX
from spikeloom.sim.product import BLOCK_ROWS, LANES, WIDE_BLOCKS, add_narrow_product, add_wide_product

_TILE = 24
_int = np.int32  # Numba widens to 64 bits after every operation unless told otherwise


class Synapses(NamedTuple):
    """One projection. A row with at most `masked_up_to` non-zero inputs is summed, not multiplied."""

    padded: Array
    packed: Array
    exponent: int
    fan_in: int
    masked_up_to: int
    reads_bytes: bool
    rounds_each_synapse: bool


class Constants(NamedTuple):
    leak: int
    threshold: int
    decay: int
    gain: int
    rest: int
    floor: int
    limit: int
    chip_rounding: bool


class Scratch(NamedTuple):
    """One tile's working memory. `cells` is `currents`, flattened like the state."""

    inputs: Array
    owners: Array
    active: Array
    sums: Array
    currents: Array
    cells: Array
    carry: Array
    threshold: Array
    fired: Array


def new_scratch(inputs: int, channels: int) -> Scratch:
    currents = np.zeros((_TILE + 1, channels), np.int32)  # the last row takes what pads a block
    carry, threshold = np.empty((2, _TILE * channels), np.int32)
    return Scratch(
        inputs=np.zeros((_TILE + BLOCK_ROWS, inputs), np.int16),
        owners=np.empty(_TILE + BLOCK_ROWS, np.int64),
        active=np.empty(inputs + 1, np.uint32),
        sums=np.empty(channels, np.int32),
        currents=currents,
        cells=currents.ravel(),
        carry=carry,
        threshold=threshold,
        fired=np.empty(_TILE * channels, np.uint8),
    )


@kernel
def run_population(
    sources: tuple[Array, ...],
    synapses: tuple[Synapses, ...],
    bias: Array,
    neuron: Constants,
    scratch: Scratch,
    spikes: Array,
    extent: Array,
) -> None:
    """Fill `spikes`, `[steps, rows, channels]`, and `extent`: lowest potential, highest, violations.

    Sources are `[steps, rows · fan_in, bytes]`: spikes, or int16 values viewed as bytes. `bias` is padded.
    """
    for first in range(0, spikes.shape[1], _TILE):
        rows = min(_TILE, spikes.shape[1] - first)
        fired = scratch.fired[: rows * len(bias)]
        for cell in range(len(fired)):
            scratch.carry[cell], scratch.threshold[cell] = 0, neuron.threshold << FRACTION_BITS
        for step in range(len(spikes)):
            for row in range(rows):
                for channel in range(len(bias)):
                    scratch.currents[row, channel] = bias[channel]
            for place in range(len(sources)):
                _project(sources[place][step], synapses[place], first, rows, scratch)
            _fire(scratch.cells, neuron, scratch.carry, scratch.threshold, fired, extent)
            for row in range(rows):
                padded, target = fired[row * len(bias) :], spikes[step, first + row]
                for channel in range(len(target)):
                    target[channel] = padded[channel]


@subroutine
def _project(source: Array, synapses: Synapses, first: int, rows: int, scratch: Scratch) -> None:
    left, right = max(synapses.exponent, 0), max(-synapses.exponent, 0)
    inputs, owners, currents = scratch.inputs, scratch.owners, scratch.currents
    waiting = 0
    for row in range(rows):
        values = inputs[waiting][: source.shape[1] if synapses.reads_bytes else source.shape[1] // 2]
        nonzero = _load(source, (first + row) * synapses.fan_in, synapses.fan_in, synapses.reads_bytes, values)
        if nonzero > synapses.masked_up_to:
            owners[waiting] = row
            waiting += 1
        elif nonzero:
            _add_masked_sum(values, synapses, scratch.active, scratch.sums, currents[row])
    for row in range(waiting, waiting + BLOCK_ROWS):
        owners[row] = _TILE
    block, blocks = 0, currents.shape[1] // LANES
    while block < blocks:
        is_wide = block + WIDE_BLOCKS <= blocks
        for row in range(0, waiting, BLOCK_ROWS):
            if is_wide:
                add_wide_product(inputs, row, synapses.packed, block, currents, owners, left, right)
            else:
                add_narrow_product(inputs, row, synapses.packed, block, currents, owners, left, right)
        block += WIDE_BLOCKS if is_wide else 1


@subroutine
def _load(source: Array, first: int, fan_in: int, reads_bytes: bool, values: Array) -> int:
    """Copy or pool one slot's inputs into `values`, and count those that are not zero."""
    if reads_bytes:
        for channel in range(len(values)):
            values[channel] = source[first, channel]
        for slot in range(first + 1, first + fan_in):
            spikes = source[slot]
            for channel in range(len(values)):
                values[channel] += spikes[channel]
    else:
        graded = source[first].view(np.int16)
        for channel in range(len(values)):
            values[channel] = graded[channel]
    nonzero = np.int16(0)
    for channel in range(len(values)):
        nonzero = np.int16(nonzero + (values[channel] != 0))
    return np.uint16(nonzero)  # type: ignore[return-value]


@subroutine
def _add_masked_sum(values: Array, synapses: Synapses, active: Array, sums: Array, current: Array) -> None:
    """Add only the weight rows of the inputs that fired."""
    count = np.uint64(0)
    for channel in range(len(values)):
        active[count] = channel
        count += np.uint64(values[channel] != 0)
    left, right = max(synapses.exponent, 0), max(-synapses.exponent, 0)
    for channel in range(len(sums)):
        sums[channel] = 0
    for place in range(count):
        value, weights = values[active[place]], synapses.padded[active[place]]
        if synapses.rounds_each_synapse:
            repeats, value = (value, np.int16(1)) if synapses.reads_bytes else (np.int16(1), value)
            for channel in range(len(sums)):
                sums[channel] += _int(repeats * _round_away(_int(value * weights[channel]), right))
        else:
            for channel in range(len(sums)):
                sums[channel] += _int(value * weights[channel])
    right = 0 if synapses.rounds_each_synapse else right
    for channel in range(len(sums)):
        current[channel] += _int(sums[channel] << left) >> right


@subroutine
def _round_away(product: np.int32, bits: int) -> np.int32:
    """`product / 2^bits`, with halves rounded away from zero."""
    return _int(_int(product + (1 << (bits - 1)) - (product < 0)) >> bits)


@subroutine
def _fire(currents: Array, neuron: Constants, carry: Array, threshold: Array, fired: Array, extent: Array) -> None:
    """`neuron.step`, in place. `currents` ends up holding the potentials."""
    leak, decay, gain = _int(neuron.leak), _int(neuron.decay), _int(neuron.gain << FRACTION_BITS)
    rest, floor = _int(neuron.rest), _int(neuron.floor)
    # The simulator floors the decayed threshold where it is kept, and rounds it up where it is tested.
    kept_bias = _int(ONE // 2 if neuron.chip_rounding else 0)
    tested_bias = _int(ONE // 2 if neuron.chip_rounding else ONE - 1)
    if leak:
        for cell in range(len(fired)):
            product = _int(carry[cell] * leak)
            rounded = _round_away(product, FRACTION_BITS) if neuron.chip_rounding else _int(product >> FRACTION_BITS)
            currents[cell] += rounded
    low, high = _int(0), _int(0)
    for cell in range(len(fired)):
        potential, before = currents[cell], threshold[cell]
        low, high = min(low, potential), max(high, potential)
        spike = potential >= _int(_int(_int(before + tested_bias) >> FRACTION_BITS) - rest)
        decayed = _int(_int(_int(before + kept_bias) >> FRACTION_BITS) * decay)
        threshold[cell] = _int(decayed + gain) if spike else decayed
        fired[cell] = spike
    if leak:
        for cell in range(len(fired)):  # a potential above the 24-bit range has fired, so one clamp is enough
            carry[cell] = _int(0) if fired[cell] else max(currents[cell], floor)
    extent[0], extent[1] = max(min(extent[0], low), -POTENTIAL_MAX), min(max(extent[1], high), POTENTIAL_MAX)
    if max(-low, high) > neuron.limit:
        for cell in range(len(fired)):
            extent[2] += abs(currents[cell]) > neuron.limit
