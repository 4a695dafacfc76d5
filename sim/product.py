"""Matrix products that Numba kernels can call on a few rows at a time, held in vector registers.

BLAS has no int16 product, and on matrices this narrow its float one reaches half the processor's rate.
The integer block is portable LLVM code in the shape that x86 turns into `pmaddwd` or `vpdpwssd`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel
from spikeloom.sim.lanes import LANES, address, call_llvm, repeated

BLOCK_ROWS = 4
# As many blocks of channels as the vector registers hold at once.
WIDE_BLOCKS = 4 if llvmlite.binding.get_host_cpu_features().get("avx512bw") else 1
_TERMS_IN_CACHE = 128

_INT32, _INDEX = cgutils.int32_t, cgutils.intp_t
_PAIRS, _SUMS = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INT32, LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def pad_weights(weights: Array) -> Array:
    """`[out, in]` as int16 `[in, out]`, with zeros up to an even `in` and whole blocks of `out`."""
    outputs, inputs = weights.shape
    return np.pad(weights.T.astype(np.int16), ((0, inputs % 2), (0, -outputs % LANES))).copy(order="C")


def pack_weights(padded: Array) -> Array:
    """`[blocks, in / 2, 2 · LANES]`: for each channel of a block, the weights of two inputs side by side."""
    pairs = padded.reshape(len(padded) // 2, 2, -1, LANES).transpose(2, 0, 3, 1)
    return pairs.reshape(len(pairs), -1, 2 * LANES).copy(order="C")


class _Emitter:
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


def _integer_block(blocks: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Emitter(context, builder, signature, arguments)
        rows = [builder.add(arguments[1], _INDEX(row)) for row in range(BLOCK_ROWS)]
        columns = [builder.add(arguments[3], _INDEX(block)) for block in range(blocks)]

        def pair(row: int, term: Any) -> Any:
            both = builder.load(code.at(0, _INT32, rows[row], builder.shl(term, _INDEX(1))), align=2)
            return builder.bitcast(repeated(builder, both), _PAIRS)

        def weights(block: int, term: Any) -> Any:
            return builder.load(code.at(2, _PAIRS, columns[block], term, _INDEX(0)), align=2)

        def add_pairs(total: Any, left: Any, right: Any) -> Any:
            wide = ir.VectorType(_INT32, 2 * LANES)
            products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
            halves = (_SUMS(list(range(start, 2 * LANES, 2))) for start in (0, 1))
            return builder.add(total, builder.add(*(builder.shuffle_vector(products, products, h) for h in halves)))

        sums = code.sums([[_SUMS(None)] * blocks] * BLOCK_ROWS, code.size(2, 1), pair, weights, add_pairs)
        up, down = (repeated(builder, builder.trunc(amount, _INT32)) for amount in arguments[6:])
        for row, row_sums in zip(rows, sums, strict=True):
            owner = builder.load(code.at(5, _INDEX, row))
            for column, total in zip(columns, row_sums, strict=True):
                target = code.at(4, _SUMS, owner, builder.mul(column, _INDEX(LANES)))
                scaled = builder.ashr(builder.shl(total, up), down)
                builder.store(builder.add(builder.load(target, align=4), scaled), target, align=4)

    def add_product(
        _: Any, inputs: Any, row: Any, packed: Any, block: Any, currents: Any, owners: Any, up: Any, down: Any
    ) -> Any:
        """For BLOCK_ROWS rows: `currents[owners[row], blocks] += (inputs[row] · weights) << up >> down`."""
        index = types.intp
        return types.void(inputs, index, packed, index, currents, owners, index, index), generate

    return intrinsic(add_product)


def _float_block(blocks: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Emitter(context, builder, signature, arguments)
        last = builder.sub(code.size(0, 0), _INDEX(1))  # rows past the end repeat this one
        rows = [builder.add(arguments[1], _INDEX(row)) for row in range(BLOCK_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        columns = [builder.add(arguments[3], _INDEX(block * LANES)) for block in range(blocks)]
        targets = [[code.at(4, _FLOATS, row, column) for column in columns] for row in rows]
        sums = code.sums(
            [[builder.select(arguments[5], builder.load(t, align=4), _FLOATS(None)) for t in row] for row in targets],
            code.size(0, 1),
            lambda row, term: repeated(builder, builder.load(code.at(0, ir.FloatType(), rows[row], term))),
            lambda block, term: builder.load(code.at(2, _FLOATS, term, columns[block]), align=4),
            lambda total, a, b: call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, total),
        )
        for row_targets, row_sums in zip(targets, sums, strict=True):
            for target, total in zip(row_targets, row_sums, strict=True):
                builder.store(total, target, align=4)

    def product(_: Any, left: Any, row: Any, right: Any, column: Any, out: Any, adds: Any) -> Any:
        return types.void(left, types.intp, right, types.intp, out, types.boolean), generate

    return intrinsic(product)


add_wide_product, add_narrow_product = _integer_block(WIDE_BLOCKS), _integer_block(1)
_wide_float_product, _narrow_float_product = _float_block(WIDE_BLOCKS), _float_block(1)


@kernel
def multiply(left: Array, right: Array, out: Array) -> None:
    """`out = left @ right` in float32. The rows of `right` and `out` are whole blocks."""
    for first in range(0, len(right), _TERMS_IN_CACHE):
        some_left, some_right = (left[:, first : first + _TERMS_IN_CACHE], right[first : first + _TERMS_IN_CACHE])
        column = 0
        while column < out.shape[1]:
            is_wide = column + WIDE_BLOCKS * LANES <= out.shape[1]
            for row in range(0, len(out), BLOCK_ROWS):
                if is_wide:
                    _wide_float_product(some_left, row, some_right, column, out, first > 0)
                else:
                    _narrow_float_product(some_left, row, some_right, column, out, first > 0)
            column += WIDE_BLOCKS * LANES if is_wide else LANES
