"""Integer matrix products that Numba kernels can call on a few rows at a time, held in vector registers.

BLAS has none. The int16 block is portable LLVM code in the shape that x86 turns into `pmaddwd`. Where the processor
has AVX-512 VNNI, inputs that fit a byte take a product twice as fast.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.kernels.compiling import routine
from spikeloom.kernels.lanes import LANES, address, repeated

CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# As many rows and blocks of channels as the vector registers hold at once.
WIDE_ROWS, WIDE_BLOCKS, NARROW_ROWS = (6, 4, 8) if "+avx512bw" in CPU_FEATURES else (4, 1, 4)
HAS_BYTE_PRODUCT = "+avx512vnni" in CPU_FEATURES
# That product takes its inputs unsigned, so they are stored 128 higher.
BYTE_ZERO = -128

_INT32, _INDEX = cgutils.int32_t, cgutils.intp_t
_PAIRS, _SUMS = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INT32, LANES)


class Packed(NamedTuple):
    """`weights` is int32 `[blocks, terms, LANES]`, each two int16 weights or four bytes. Sums begin at `starts`."""

    weights: Array
    starts: Array
    takes_bytes: bool


def pad_weights(weights: Array) -> Array:
    """`[out, in]` as int16 `[in, out]`, with zeros up to a multiple of four `in` and whole blocks of `out`."""
    outputs, inputs = weights.shape
    return np.pad(weights.T.astype(np.int16), ((0, -inputs % 4), (0, -outputs % LANES))).copy(order="C")


def pack_weights(padded: Array, takes_bytes: bool) -> Packed:
    by_channel = np.ascontiguousarray(padded.T, np.int8 if takes_bytes else np.int16).view(np.int32)
    weights = aligned_zeros((len(by_channel) // LANES, by_channel.shape[1], LANES), np.int32)
    weights[:] = by_channel.reshape(len(weights), LANES, -1).swapaxes(1, 2)
    return Packed(weights, padded.sum(0, np.int32) * np.int32(BYTE_ZERO * takes_bytes), takes_bytes)


class Emitter:
    """Writes one block's code. Arrays are named by their position among the arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder, self.kinds, self.arguments = context, builder, signature.args, arguments

    def at(self, array: int, kind: Any, *place: Any) -> Any:
        return address(self.context, self.builder, self.kinds[array], self.arguments[array], place, kind)

    def size(self, array: int, axis: int) -> Any:
        fields = self.context.make_array(self.kinds[array])(self.context, self.builder, self.arguments[array])
        return self.builder.extract_value(fields.shape, axis)

    def sums(
        self,
        starts: Sequence[Sequence[Any]],
        terms: Any,
        left: Callable[[int, Any], Any],
        right: Callable[[int, Any], Any],
        add_product: Callable[[Any, Any, Any], Any],
    ) -> list[list[Any]]:
        """`starts[row][block] + Σ left(row, term) · right(block, term)`."""
        builder = self.builder
        totals = [[cgutils.alloca_once_value(builder, start) for start in row] for row in starts]
        with cgutils.for_range(builder, terms) as loop:
            blocks = [right(block, loop.index) for block in range(len(starts[0]))]
            for row, row_totals in enumerate(totals):
                value = left(row, loop.index)
                for block, total in zip(blocks, row_totals, strict=True):
                    builder.store(add_product(builder.load(total), value, block), total)
        return [[builder.load(total) for total in row] for row in totals]


def _add_dot_products(builder: Any, of_bytes: bool, total: Any, left: Any, right: Any) -> Any:
    if HAS_BYTE_PRODUCT:  # in assembly, since LLVM would split the int16 instruction in two
        llvmlite.binding.initialize_native_asmparser()
        instruction = "vpdpbusd $3, $2, $0" if of_bytes else "vpdpwssd $3, $2, $0"
        return builder.asm(ir.FunctionType(_SUMS, [_SUMS] * 3), instruction, "=v,0,v,v", [total, left, right], False)
    wide = ir.VectorType(_INT32, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(lanes, _PAIRS), wide) for lanes in (left, right)))
    halves = (_SUMS(list(range(start, 2 * LANES, 2))) for start in (0, 1))
    return builder.add(total, builder.add(*(builder.shuffle_vector(products, products, half) for half in halves)))


def _integer_block(height: int, blocks: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code, size = Emitter(context, builder, signature, arguments), signature.args[0].dtype.bitwidth
        rows = [builder.add(arguments[1], _INDEX(row)) for row in range(height)]
        columns = [builder.add(arguments[4], _INDEX(block)) for block in range(blocks)]
        channels = [builder.mul(column, _INDEX(LANES)) for column in columns]

        def inputs(row: int, term: Any) -> Any:
            place = code.at(0, _INT32, rows[row], builder.mul(term, _INDEX(32 // size)))
            return repeated(builder, builder.load(place, align=1))

        sums = code.sums(
            [[builder.load(code.at(3, _SUMS, channel), align=4) for channel in channels]] * height,
            code.size(2, 1),
            inputs,
            lambda block, term: builder.load(code.at(2, _SUMS, columns[block], term, _INDEX(0)), align=4),
            partial(_add_dot_products, builder, size == 8),
        )
        exponent = builder.trunc(arguments[5], _INT32)
        with builder.if_else(builder.icmp_signed("<", exponent, _INT32(0))) as branches:
            shifts = (builder.ashr, builder.neg), (builder.shl, lambda amount: amount)
            for branch, (shift, size_of) in zip(branches, shifts, strict=True):
                with branch:
                    amount = repeated(builder, size_of(exponent))
                    for row, row_sums in zip(rows, sums, strict=True):
                        for channel, total in zip(channels, row_sums, strict=True):
                            builder.store(shift(total, amount), code.at(6, _SUMS, row, channel), align=4)

    def product(_: Any, inputs: Any, row: Any, weights: Any, starts: Any, block: Any, exponent: Any, out: Any) -> Any:
        return types.void(inputs, types.intp, weights, starts, types.intp, types.intp, out), generate

    return intrinsic(product)


_wide_product, _narrow_product = _integer_block(WIDE_ROWS, WIDE_BLOCKS), _integer_block(NARROW_ROWS, 1)


@routine
def multiply_integers(inputs: Array, rows: int, packed: Packed, exponent: int, out: Array) -> None:
    """`out = floor(inputs · weights · 2^exponent)`. Both need NARROW_ROWS to spare after `rows`."""
    block, (weights, starts, _) = 0, packed
    while block < len(weights):
        is_wide = block + WIDE_BLOCKS <= len(weights)
        for row in range(0, rows, WIDE_ROWS if is_wide else NARROW_ROWS):
            if is_wide:
                _wide_product(inputs, row, weights, starts, block, exponent, out)
            else:
                _narrow_product(inputs, row, weights, starts, block, exponent, out)
        block += WIDE_BLOCKS if is_wide else 1
