"""What a neuron's recent spikes take off its input, from one word of state for each neuron.

Where the taps allow it, the word holds what is due at each of the next steps, side by side. Then a step costs the
same for any number of taps. Otherwise the word holds the spikes, a bit each.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import subroutine
from spikeloom.kernels.lanes import Lanes, convert, where


class Taps(NamedTuple):
    """`packed` has the `values`, less their `shift`, in fields of so many `bits`. With no bits, they do not fit."""

    values: Array
    packed: int
    bits: int
    shift: int


def new_taps(values: Sequence[int], word_bits: int) -> Taps:
    common = math.gcd(*values) or 1
    shift = (common & -common).bit_length() - 1
    bits = word_bits // max(len(values), 1)
    if min(values, default=0) < 0 or sum(values) >> shift >= 2**bits:
        return Taps(np.array(values, np.int32), 0, 0, 0)
    packed = sum(value >> shift << age * bits for age, value in enumerate(values))
    return Taps(np.array(values, np.int32), packed, bits, shift)


@subroutine
def inhibition(recent: Lanes, taps: Taps) -> Lanes:
    if taps.bits:
        return (recent & (1 << taps.bits) - 1) << taps.shift
    total = convert(0, np.int32)
    for age in range(len(taps.values)):
        total = where((recent & 1 << age) != 0, total + taps.values[age], total)
    return total


@subroutine
def remember(recent: Lanes, fires: Lanes, taps: Taps) -> Lanes:
    """The word for the next step."""
    if taps.bits:
        later = recent >> taps.bits
        return where(fires, later + taps.packed, later)
    older = recent << 1
    return where(fires, older + 1, older)
