"""The gradient of a layer's weights, where its inputs are integers. In int16 it takes half the time of float32.

Each channel's gradients are scaled to 16 bits and rounded, which changes each by at most 1/65,534 of the largest.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.integer_product import NARROW_ROWS, Packed, multiply_integers
from spikeloom.kernels.lanes import LANES, Lanes, convert, load, maximum, minimum, multiply_add, reinterpret, store

_INT16_MAX = 2**15 - 1
_SUM_MAX = 2**31 - 2**24  # with room for float32's own rounding
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the lowest bits
_PAIRS_IN_CACHE = 40
_TINY = 1e-30


class GradientScratch(NamedTuple):
    """Two rows share each int32 of `inputs` and of `gradients`."""

    inputs: Array
    gradients: Array
    zeros: Array
    scales: Array
    sums: Array


def new_scratch(rows: int, inputs: int, channels: int) -> GradientScratch:
    pairs = rows // 2 + 1
    return GradientScratch(
        inputs=aligned_zeros((pairs + 1, inputs), np.int32),
        gradients=aligned_zeros((channels // LANES, pairs, LANES), np.int32),
        zeros=np.zeros(channels, np.int32),
        scales=np.zeros(channels, np.float32),
        sums=aligned_zeros((inputs + NARROW_ROWS, channels), np.int32),
    )


@routine
def add_weight_gradient(
    inputs: Array, peak: int, of_out: Array, rows: int, scratch: GradientScratch, of_weights: Array
) -> None:
    """`of_weights += inputs[:rows].T @ of_out[:rows]`, for int16 inputs up to `peak`. Both need a row to spare."""
    pairs = (rows + 1) // 2
    for pair in range(pairs):
        for at in range(0, inputs.shape[1], LANES):
            even = convert(load(inputs, (2 * pair, at)), np.int32)
            odd = convert(load(inputs, (2 * pair + 1, at)), np.int32)
            store(scratch.inputs, (pair, at), _paired(even, odd))
    for at in range(0, of_out.shape[1], LANES):
        store(of_out, (rows, at), convert(0, np.float32))
        scale = _scale(of_out, rows, at, _SUM_MAX / peak - rows / 2)
        store(scratch.scales, (at,), 1 / scale)
        for pair in range(pairs):
            even = reinterpret(multiply_add(load(of_out, (2 * pair, at)), scale, _ROUNDER), np.int32)
            odd = reinterpret(multiply_add(load(of_out, (2 * pair + 1, at)), scale, _ROUNDER), np.int32)
            store(scratch.gradients, (at // LANES, pair, 0), _paired(even, odd))
    gradients = Packed(scratch.gradients[:, :pairs], scratch.zeros, False, 0, _PAIRS_IN_CACHE)
    multiply_integers(scratch.inputs.T, len(of_weights), gradients, 0, scratch.sums)
    for row in range(len(of_weights)):
        for at in range(0, of_out.shape[1], LANES):
            sums = convert(load(scratch.sums, (row, at)), np.float32)
            store(of_weights, (row, at), multiply_add(sums, load(scratch.scales, (at,)), load(of_weights, (row, at))))


@subroutine
def _paired(even: Lanes, odd: Lanes) -> Lanes:
    return even & 0xFFFF | odd << 16


@subroutine
def _scale(values: Array, rows: int, at: int, most_in_all: float) -> Lanes:
    """The largest at which each value fits 16 bits, and their sizes add up to at most so much."""
    largest = convert(_TINY, np.float32)
    total = largest
    for row in range(rows):
        value = load(values, (row, at))
        size = maximum(value, 0 - value)
        largest = maximum(largest, size)
        total = total + size
    return minimum(_INT16_MAX / largest, most_in_all / total)
