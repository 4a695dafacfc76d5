"""Loihi 2's number formats, and rounding into them."""

import math
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array

FRACTION_BITS = 8
ONE = 1 << FRACTION_BITS

CURRENT_MAX = 2**15 - 1
POTENTIAL_MAX = 2**23 - 1
VALUE_MAX = 2**23 - 1  # what a graded spike carries; a host stage's result stops here
WEIGHT_BITS = 8
WEIGHT_MAX = 127
SINGLE_SIGN_WEIGHT_MAX = 255
PACKED_TAP_BITS = 30  # the bits in which kernels hold a neuron's pending adaptation

EXPONENT_MAX = 8  # the chip holds a mixed-sign weight doubled, so this is its exponent 7
_BITS_UP_TO_A_WEIGHT_ON_SPIKES = 6


def require_range(what: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise ValueError(f"{what} is {value:,}, outside {low:,} to {high:,}")


def freeze(array: Any, dtype: type, dimensions: int, what: str) -> None:
    """Check the type and the dimensions of an array or a CSR matrix, and make it read-only."""
    if array.dtype != dtype or array.ndim != dimensions or not all(array.shape):
        raise ValueError(f"{what} must be a {dimensions}-dimensional array of {dtype.__name__}")
    if isinstance(array, np.ndarray):
        array.setflags(write=False)
    else:
        array.check_format()  # kernels check no bounds


def quantize_weights(weights: Array, min_exponent: int = 0) -> tuple[Array, int]:
    """Return int8 mantissas, and the finest exponent at which `mantissas · 2^exponent` holds the largest weight."""
    largest = float(np.abs(weights).max(initial=0))
    needed = math.ceil(math.log2(largest / WEIGHT_MAX)) if largest else 0
    exponent = min(max(needed, min_exponent), EXPONENT_MAX)
    return np.clip(np.rint(weights / 2.0**exponent), -WEIGHT_MAX, WEIGHT_MAX).astype(np.int8), exponent


def largest_weight(bits: int) -> int:
    return (1 << bits - 1) - 1


def narrow_exponent(bits: int, is_graded: bool) -> int:
    """Return the exponent of all weights with fewer than 8 bits. It is fixed, so a layer needs one Lava process.

    Weights on spikes get a higher one, or the layer's scale would be too coarse for its threshold.
    """
    return 0 if is_graded else max(_BITS_UP_TO_A_WEIGHT_ON_SPIKES - bits, 0)


def quantize_narrow(weights: Array, bits: int, is_graded: bool) -> tuple[Array, int]:
    """Return the mantissas and the exponent of weights with fewer than 8 bits. The largest weights are clipped."""
    exponent = narrow_exponent(bits, is_graded)
    bound = largest_weight(bits)
    return np.clip(np.rint(weights / 2.0**exponent), -bound, bound).astype(np.int8), exponent


def as_mantissa(magnitude: int) -> tuple[int, int]:
    """Return the smallest unsigned 8-bit mantissa and the exponent that reach `magnitude`."""
    exponent = 0
    while -(-magnitude >> exponent) > SINGLE_SIGN_WEIGHT_MAX:
        exponent += 1
    return -(-magnitude >> exponent), exponent


def divide(values: Array, divisor: Array | int) -> Array:
    """Divide integers, rounding to the nearest and halves up."""
    rounded: Array = (values + divisor // 2) // divisor
    return rounded


def shift(sums: Array, exponent: int) -> Array:
    """Return `floor(sums · 2^exponent)`."""
    shifted: Array = sums << exponent if exponent >= 0 else sums >> -exponent
    return shifted
