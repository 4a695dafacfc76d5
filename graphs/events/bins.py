"""Appending a value's bin to a list of spikes. Each function adds to the `count` so far, and returns the new one."""

from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.recipe import FINE_BINS, TALLY_BINS
from spikeloom.kernels.compiling import subroutine

NO_SPIKE = -1
FOR_A_BIN = 6  # operations
_ONE = int(np.float64(1).view(np.int64))
_FRACTION_BITS = 52


@subroutine
def add(channel: int, spikes: Array, count: int) -> int:
    spikes[np.uint64(count)] = channel
    return count + 1


@subroutine
def add_if(fires: bool, channel: int, spikes: Array, count: int) -> int:
    """Add a spike or none, with no branch to mispredict."""
    spikes[np.uint64(count)] = channel if fires else NO_SPIKE
    return count + fires


@subroutine
def add_tally(first: int, group: int, value: Any, spikes: Array, count: int) -> int:
    """Add one of two bins for each doubling, in one of the groups from the channel `first` on. Below 1, add none."""
    return _add_size(first + group * TALLY_BINS, TALLY_BINS, 1, np.float64(value), spikes, count)


@subroutine
def add_fine(first: int, group: int, value: float, spikes: Array, count: int) -> int:
    """Do the same with four bins for each doubling."""
    return _add_size(first + group * FINE_BINS, FINE_BINS, 2, np.float64(value), spikes, count)


@subroutine
def _add_size(first: int, bins: int, bits: int, value: Any, spikes: Array, count: int) -> int:
    size = (np.float64(value).view(np.int64) - _ONE) >> _FRACTION_BITS - bits
    return add_if(value >= 1, first + min(int(size), bins - 1), spikes, count)
