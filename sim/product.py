"""An exact int16 matrix product for Numba kernels.

Numba's own loops stop at 32-bit multiplies. This block is portable LLVM code in the shape that x86 back ends
turn into `pmaddwd` or `vpdpwssd`, which multiply and add two pairs per lane.
"""

from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikeloom.base.arrays import Array

LANES = 16
BLOCK_ROWS = 4
# As many blocks of channels as the vector registers hold at once.
WIDE_BLOCKS = 4 if llvmlite.binding.get_host_cpu_features().get("avx512bw") else 1

_INT16, _INT32, _INDEX = ir.IntType(16), ir.IntType(32), ir.IntType(64)
_PAIRS, _SUMS = ir.VectorType(_INT16, 2 * LANES), ir.VectorType(_INT32, LANES)


def pad_weights(weights: Array) -> Array:
    """`[out, in]` as int16 `[in, out]`, with zeros up to an even `in` and whole blocks of `out`."""
    outputs, inputs = weights.shape
    return np.pad(weights.T.astype(np.int16), ((0, inputs % 2), (0, -outputs % LANES))).copy(order="C")


def pack_weights(padded: Array) -> Array:
    """`[blocks, in / 2, 2 · LANES]`: for each channel of a block, the weights of two inputs side by side."""
    pairs = padded.reshape(len(padded) // 2, 2, -1, LANES).transpose(2, 0, 3, 1)
    return pairs.reshape(len(pairs), -1, 2 * LANES).copy(order="C")


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_SUMS(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, _SUMS(None))


def _paired_products(builder: Any, left: Any, right: Any) -> Any:
    wide = ir.VectorType(_INT32, 2 * LANES)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    even, odd = (_SUMS(list(range(start, 2 * LANES, 2))) for start in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, half) for half in (even, odd)))


def _block_product(blocks: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, first_row, _, first_block, _, _, left_shift, right_shift = arguments

        def pointer(argument: int, kind: Any, *place: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, arguments[argument])
            item = cgutils.get_item_pointer(context, builder, signature.args[argument], array, place)
            return builder.bitcast(item, kind.as_pointer())

        rows = [builder.add(first_row, _INDEX(row)) for row in range(BLOCK_ROWS)]
        columns = [builder.add(first_block, _INDEX(block)) for block in range(blocks)]
        sums = [[cgutils.alloca_once_value(builder, _SUMS(None)) for _ in columns] for _ in rows]
        packed_shape = context.make_array(signature.args[2])(context, builder, arguments[2]).shape
        with cgutils.for_range(builder, builder.extract_value(packed_shape, 1)) as loop:
            weights = [builder.load(pointer(2, _PAIRS, c, loop.index, _INDEX(0)), align=2) for c in columns]
            for row, row_sums in zip(rows, sums, strict=True):
                pair = builder.load(pointer(0, _INT32, row, builder.shl(loop.index, _INDEX(1))), align=2)
                values = builder.bitcast(_splat(builder, pair), _PAIRS)
                for block, total in zip(weights, row_sums, strict=True):
                    builder.store(builder.add(builder.load(total), _paired_products(builder, values, block)), total)
        left, right = (_splat(builder, builder.trunc(amount, _INT32)) for amount in (left_shift, right_shift))
        for row, row_sums in zip(rows, sums, strict=True):
            owner = builder.load(pointer(5, _INDEX, row))
            for column, total in zip(columns, row_sums, strict=True):
                target = pointer(4, _SUMS, owner, builder.mul(column, _INDEX(LANES)))
                scaled = builder.ashr(builder.shl(builder.load(total), left), right)
                builder.store(builder.add(builder.load(target, align=4), scaled), target, align=4)

    def add_product(  # type: ignore[no-untyped-def]  # Numba passes types here, not values
        _, inputs, first_row, packed, first_block, currents, owners, left_shift, right_shift
    ):
        """For BLOCK_ROWS rows: `currents[owners[row], blocks] += (inputs[row] · weights) << left >> right`."""
        index = types.int64
        return types.void(inputs, index, packed, index, currents, owners, index, index), generate

    return intrinsic(add_product)


add_wide_product = _block_product(WIDE_BLOCKS)
add_narrow_product = _block_product(1)
