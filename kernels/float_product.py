"""Float matrix products for the training kernels. Their plain twin is NumPy's `@`.

On matrices this narrow, BLAS reaches only half the processor's rate.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import routine
from spikeloom.kernels.integer_product import HAS_WIDE_BLOCK, NARROW_ROWS, WIDE_BLOCKS, WIDE_ROWS, Emitter
from spikeloom.kernels.lanes import LANES, call_llvm, repeated

_TERMS_IN_CACHE = 128

_INDEX = cgutils.intp_t
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, total)


def _float_block(height: int, blocks: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Emitter(context, builder, signature, arguments)
        last = builder.sub(code.size(0, 0), _INDEX(1))  # rows past the end repeat this one
        rows = [builder.add(arguments[1], _INDEX(row)) for row in range(height)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        columns = [builder.add(arguments[3], _INDEX(block * LANES)) for block in range(blocks)]
        targets = [[code.at(4, _FLOATS, row, column) for column in columns] for row in rows]
        sums = code.sums(
            [[builder.select(arguments[5], builder.load(t, align=4), _FLOATS(None)) for t in row] for row in targets],
            code.size(0, 1),
            lambda row, term: repeated(builder, builder.load(code.at(0, _FLOATS.element, rows[row], term))),
            lambda block, term: builder.load(code.at(2, _FLOATS, term, columns[block]), align=4),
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
    """Compute `out = left @ right`, or with `adds`, `+=`. Rows of `right` and `out` are padded to whole vectors."""
    for first in range(0, len(right), _TERMS_IN_CACHE):
        some_left, some_right = (left[:, first : first + _TERMS_IN_CACHE], right[first : first + _TERMS_IN_CACHE])
        column = 0
        while column < out.shape[1]:
            is_wide = column + WIDE_BLOCKS * LANES <= out.shape[1]
            for row in range(0, len(out), WIDE_ROWS if is_wide else NARROW_ROWS):
                if HAS_WIDE_BLOCK and is_wide:
                    _wide_product(some_left, row, some_right, column, out, adds or first > 0)
                else:
                    _narrow_product(some_left, row, some_right, column, out, adds or first > 0)
            column += WIDE_BLOCKS * LANES if is_wide else LANES
