"""Float matrix products for the training kernel. On matrices this narrow, BLAS reaches half the processor's rate."""

from functools import partial
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.kernels.compiling import routine
from spikeloom.kernels.integer_product import CPU_FEATURES, NARROW_ROWS, WIDE_BLOCKS, WIDE_ROWS, Emitter
from spikeloom.kernels.lanes import LANES, call_llvm, load, reinterpret, repeated, store

HAS_BFLOAT16 = "+avx512bf16" in CPU_FEATURES
_TERMS_IN_CACHE = 128

_INDEX = cgutils.intp_t
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(cgutils.int32_t, LANES)


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Integer lanes hold pairs of bfloat16 numbers. A processor with no product for them has it emulated."""
    if left.type == _FLOATS:
        return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, total)
    if HAS_BFLOAT16:
        llvmlite.binding.initialize_native_asmparser()
        kind = ir.FunctionType(_FLOATS, [_FLOATS, _WORDS, _WORDS])
        return builder.asm(kind, "vdpbf16ps $3, $2, $0", "=v,0,v,v", [total, left, right], False)
    for half, operand in (builder.and_, -1 << 16), (builder.shl, 16):
        halves = (builder.bitcast(half(pairs, _WORDS([operand] * LANES)), _FLOATS) for pairs in (left, right))
        total = _add_product(builder, total, *halves)
    return total


def _float_block(height: int, blocks: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Emitter(context, builder, signature, arguments)
        lanes = _FLOATS if signature.args[0].dtype == types.float32 else _WORDS
        last = builder.sub(code.size(0, 0), _INDEX(1))  # rows past the end repeat this one
        rows = [builder.add(arguments[1], _INDEX(row)) for row in range(height)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        columns = [builder.add(arguments[3], _INDEX(block * LANES)) for block in range(blocks)]
        targets = [[code.at(4, _FLOATS, row, column) for column in columns] for row in rows]
        sums = code.sums(
            [[builder.select(arguments[5], builder.load(t, align=4), _FLOATS(None)) for t in row] for row in targets],
            code.size(0, 1),
            lambda row, term: repeated(builder, builder.load(code.at(0, lanes.element, rows[row], term))),
            lambda block, term: builder.load(code.at(2, lanes, term, columns[block]), align=4),
            partial(_add_product, builder),
        )
        for row_targets, row_sums in zip(targets, sums, strict=True):
            for target, total in zip(row_targets, row_sums, strict=True):
                builder.store(total, target, align=4)

    def product(_: Any, left: Any, row: Any, right: Any, column: Any, out: Any, adds: Any) -> Any:
        return types.void(left, types.intp, right, types.intp, out, types.boolean), generate

    return intrinsic(product)


_wide_product, _narrow_product = _float_block(WIDE_ROWS, WIDE_BLOCKS), _float_block(NARROW_ROWS, 1)


@routine
def multiply(left: Array, right: Array, out: Array, adds: bool) -> None:
    """`out = left @ right`, or `+=`. The rows of `right` and `out` are whole blocks."""
    for first in range(0, len(right), _TERMS_IN_CACHE):
        some_left, some_right = (left[:, first : first + _TERMS_IN_CACHE], right[first : first + _TERMS_IN_CACHE])
        column = 0
        while column < out.shape[1]:
            is_wide = column + WIDE_BLOCKS * LANES <= out.shape[1]
            for row in range(0, len(out), WIDE_ROWS if is_wide else NARROW_ROWS):
                if is_wide:
                    _wide_product(some_left, row, some_right, column, out, adds or first > 0)
                else:
                    _narrow_product(some_left, row, some_right, column, out, adds or first > 0)
            column += WIDE_BLOCKS * LANES if is_wide else LANES


def pairs_for(inputs: int, outputs: int) -> Array:
    """Working memory for `add_bfloat16_product`, or none if the sizes are zero."""
    return aligned_zeros((_TERMS_IN_CACHE if inputs else 0, inputs + outputs), np.int32)


@routine
def add_bfloat16_product(left: Array, right: Array, pairs: Array, out: Array) -> None:
    """`out += left.T @ right`, with the factors rounded to bfloat16 and the sums in float32."""
    for first in range(0, len(left), 2 * len(pairs)):
        rows = min(2 * len(pairs), len(left) - first)
        _pair_rows(left[first : first + rows], pairs, 0)
        _pair_rows(right[first : first + rows], pairs, left.shape[1])
        filled = pairs[: (rows + 1) // 2]
        multiply(filled[:, : left.shape[1]].T, filled[:, left.shape[1] :], out, True)


@routine
def _pair_rows(values: Array, pairs: Array, column: int) -> None:
    for row in range(0, len(values), 2):
        for at in range(0, values.shape[1], LANES):
            both = (reinterpret(load(values, (row, at)), np.int32) + 0x8000) & (-1 << 16)
            if row + 1 < len(values):
                both = both | ((reinterpret(load(values, (row + 1, at)), np.int32) + 0x8000) >> 16) & 0xFFFF
            store(pairs, (row // 2, column + at), both)
