"""A product of bytes that sums in 16 bits throughout, for AVX2 and later. Its results are right only modulo 2^16."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.integer_product import byte_pairs
from spikeloom.kernels.lanes import LANES, WIDE, Lanes, load_pair, maximum, minimum, repeated, store, vector_of

SPARE_ROWS = 6  # as many as it takes at once
_INT16_MAX = 2**15 - 1


class ShortWeights(NamedTuple):
    """Attributes:
    pairs: int16 `[blocks, terms, WIDE]`, each the bytes of two weights.
    starts: Where each channel's sum begins.
    zero: The byte that stands for an input of 0, as in `Packed`.
    """

    pairs: Array
    starts: Array
    zero: int
    exponent: int


def can_pack(weights: Array, peak: int, is_signed: bool) -> bool:
    """The instruction adds two products at a time, and would cut off their sum at 16 bits."""
    sizes = np.abs(_padded(weights), dtype=np.int32)
    return bool((sizes[:, 0::2] + sizes[:, 1::2]).max() * (peak + 128 * is_signed) <= _INT16_MAX)


def pack_short(weights: Array, exponent: int, is_signed: bool) -> ShortWeights:
    """For int8 `[out, in]`."""
    padded = _padded(weights)
    by_channel = padded.view(np.int16)
    pairs = aligned_zeros((len(padded) // WIDE, by_channel.shape[1], WIDE), np.int16)
    pairs[:] = by_channel.reshape(len(pairs), WIDE, -1).swapaxes(1, 2)
    zero = -128 if is_signed else 0
    return ShortWeights(pairs, (padded.sum(1, np.int64) * zero).astype(np.int16), zero, exponent)


def _padded(weights: Array) -> Array:
    outputs, inputs = weights.shape
    return np.ascontiguousarray(np.pad(weights, ((0, -outputs % WIDE), (0, inputs % 2))), np.int8)


@intrinsic  # type: ignore[untyped-decorator]
def doubled_pairs(_: Any, wide_bytes: Any) -> Any:
    """Each two bytes twice, as an int32. To spread 32 bits over a register is free, and to spread 16 is not."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(16), LANES))
        twice = builder.shuffle_vector(pairs, pairs, ir.VectorType(ir.IntType(32), WIDE)([n // 2 for n in range(WIDE)]))
        return builder.bitcast(twice, ir.VectorType(ir.IntType(32), LANES))

    return vector_of(np.int32, LANES)(wide_bytes), emit


@intrinsic  # type: ignore[untyped-decorator]
def _times(_: Any, doubled_pair: Any, weights: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return byte_pairs(builder, repeated(builder, arguments[0]), arguments[1])

    return weights(doubled_pair, weights), emit


@routine
def multiply_short(inputs: Array, rows: int, weights: ShortWeights, out: Array, extremes: Array) -> None:
    """`out = inputs · weights · 2^exponent`. `inputs` are `doubled_pairs`, and both need SPARE_ROWS after `rows`.

    The two rows of `extremes` take in the lowest and highest results, those of the spare rows among them.
    """
    for block in range(len(weights.pairs)):
        at = block * WIDE
        for row in range(0, rows, SPARE_ROWS):
            some = inputs[row:]
            sum_0 = sum_1 = sum_2 = sum_3 = sum_4 = sum_5 = load_pair(weights.starts, (at,))
            for term in range(weights.pairs.shape[1]):
                pairs = load_pair(weights.pairs, (block, term, 0))
                sum_0 = sum_0 + _times(some[0, term], pairs)
                sum_1 = sum_1 + _times(some[1, term], pairs)
                sum_2 = sum_2 + _times(some[2, term], pairs)
                sum_3 = sum_3 + _times(some[3, term], pairs)
                sum_4 = sum_4 + _times(some[4, term], pairs)
                sum_5 = sum_5 + _times(some[5, term], pairs)
            _keep_three(sum_0, sum_1, sum_2, weights.exponent, out, row, at, extremes)
            _keep_three(sum_3, sum_4, sum_5, weights.exponent, out, row + 3, at, extremes)


@subroutine
def _keep_three(
    first: Lanes, second: Lanes, third: Lanes, exponent: int, out: Array, row: int, at: int, extremes: Array
) -> None:
    first, second, third = first << exponent, second << exponent, third << exponent
    store(out, (row, at), first)
    store(out, (row + 1, at), second)
    store(out, (row + 2, at), third)
    store(extremes, (0, 0), minimum(minimum(first, second), minimum(third, load_pair(extremes, (0, 0)))))
    store(extremes, (1, 0), maximum(maximum(first, second), maximum(third, load_pair(extremes, (1, 0)))))
