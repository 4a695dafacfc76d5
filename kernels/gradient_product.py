"""A layer's weight gradient for integer inputs, in int16 at twice float32's speed. Its plain twin is NumPy's `@`.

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
    """Working memory, in which two rows share each int32 of `inputs` and of `gradients`."""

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
    inputs: Array, peak: int, grad_out: Array, rows: int, scratch: GradientScratch, grad_weights: Array
) -> None:
    """Add `inputs[:rows].T @ grad_out[:rows]` to `grad_weights`.

    `inputs` are int16 up to `peak`. They and `grad_out` both need a spare row.
    """
    pairs = (rows + 1) // 2
    for pair in range(pairs):
        for at in range(0, inputs.shape[1], LANES):
            even = convert(load(inputs, (2 * pair, at)), np.int32)
            odd = convert(load(inputs, (2 * pair + 1, at)), np.int32)
            store(scratch.inputs, (pair, at), _paired(even, odd))
    for at in range(0, grad_out.shape[1], LANES):
        store(grad_out, (rows, at), convert(0, np.float32))
        scale = _scale(grad_out, rows, at, _SUM_MAX / peak - rows / 2)
        store(scratch.scales, (at,), 1 / scale)
        for pair in range(pairs):
            even = reinterpret(multiply_add(load(grad_out, (2 * pair, at)), scale, _ROUNDER), np.int32)
            odd = reinterpret(multiply_add(load(grad_out, (2 * pair + 1, at)), scale, _ROUNDER), np.int32)
            store(scratch.gradients, (at // LANES, pair, 0), _paired(even, odd))
    gradients = Packed(scratch.gradients[:, :pairs], scratch.zeros, False, 0, _PAIRS_IN_CACHE)
    multiply_integers(scratch.inputs.T, len(grad_weights), gradients, 0, scratch.sums)
    for row in range(len(grad_weights)):
        for at in range(0, grad_out.shape[1], LANES):
            sums = convert(load(scratch.sums, (row, at)), np.float32)
            store(
                grad_weights, (row, at), multiply_add(sums, load(scratch.scales, (at,)), load(grad_weights, (row, at)))
            )


@subroutine
def _paired(even: Lanes, odd: Lanes) -> Lanes:
    return even & 0xFFFF | odd << 16


@subroutine
def _scale(values: Array, rows: int, at: int, max_total: float) -> Lanes:
    """Return the largest scale at which each value fits 16 bits, and their magnitudes sum to at most `max_total`."""
    largest = convert(_TINY, np.float32)
    total = largest
    for row in range(rows):
        value = load(values, (row, at))
        size = maximum(value, 0 - value)
        largest = maximum(largest, size)
        total = total + size
    return minimum(_INT16_MAX / largest, max_total / total)
