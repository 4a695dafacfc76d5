"""Threshold adaptation inside kernels, with one word of state for each neuron.

If the adaptation kernel's taps are small enough, the word holds the pending adaptation of the next steps side by side,
so a step costs the same for any number of taps. Otherwise it holds the recent spikes, a bit each. Its plain twin is
`StockNeuron.step`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import subroutine
from spikeloom.kernels.lanes import Lanes, convert, where


class Adaptation(NamedTuple):
    """An adaptation kernel. `packed` has its `values >> shift` in fields of so many `bits`; 0 if they do not fit."""

    values: Array
    packed: int
    bits: int
    shift: int


def pack_adaptation(values: Sequence[int], word_bits: int) -> Adaptation:
    common = math.gcd(*values) or 1
    shift = (common & -common).bit_length() - 1
    bits = word_bits // max(len(values), 1)
    if min(values, default=0) < 0 or sum(values) >> shift >= 2**bits:
        return Adaptation(np.array(values, np.int32), 0, 0, 0)
    packed = sum(value >> shift << age * bits for age, value in enumerate(values))
    return Adaptation(np.array(values, np.int32), packed, bits, shift)


@subroutine
def inhibition(recent: Lanes, taps: Adaptation) -> Lanes:
    """Return the adaptation to subtract from this step's input."""
    if taps.bits:
        return (recent & (1 << taps.bits) - 1) << taps.shift
    total = convert(0, np.int32)
    for age in range(len(taps.values)):
        total = where((recent & 1 << age) != 0, total + taps.values[age], total)
    return total


@subroutine
def record_spikes(recent: Lanes, fires: Lanes, taps: Adaptation) -> Lanes:
    """Add this step's spikes to the state, and return the word for the next step."""
    if taps.bits:
        later = recent >> taps.bits
        return where(fires, later + taps.packed, later)
    older = recent << 1
    return where(fires, older + 1, older)
