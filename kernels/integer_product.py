"""Integer matrix products on a few rows at a time, in vector registers. Their plain twin is NumPy's `@`.

BLAS has none. The int16 block is portable LLVM code in the shape that x86 turns into `pmaddwd`. From AVX2 on, inputs
that fit a byte take a product twice as fast. Without VNNI it sums in 16 bits, and so only as many terms at once as the
weights prove to be safe.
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
from spikeloom.kernels.lanes import LANES, address, call_llvm, repeated

CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_HAS_AVX512, _HAS_VNNI = "+avx512bw" in CPU_FEATURES, "+avx512vnni" in CPU_FEATURES
HAS_BYTE_PRODUCT = "+avx2" in CPU_FEATURES
# As many rows and blocks of channels as the vector registers hold at once.
WIDE_ROWS, WIDE_BLOCKS, NARROW_ROWS = (6, 4, 8) if _HAS_AVX512 else (6, 1, 6) if HAS_BYTE_PRODUCT else (4, 1, 4)
HAS_WIDE_BLOCK = WIDE_BLOCKS > 1  # otherwise both are the same, and Numba drops the branch for the wide one

_MIN_TERMS_AT_ONCE = 4  # or widening the sums would cost what the bytes save
_INT16_MAX = 2**15 - 1
_INT32, _INDEX = cgutils.int32_t, cgutils.intp_t
_PAIRS, _SUMS = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INT32, LANES)


class Packed(NamedTuple):
    """Integer weights, interleaved for the processor's multiply-add instructions.

    Attributes:
        weights: int32 `[blocks, terms, LANES]`, each two int16 weights or, if it `takes_bytes`, four bytes.
        starts: Where each channel's sum begins.
        zero: The byte that stands for an input of 0. The product takes bytes unsigned, so signed inputs are shifted.
    """

    weights: Array
    starts: Array
    takes_bytes: bool
    zero: int
    terms_at_once: int


def pad_weights(weights: Array) -> Array:
    """Transpose `[out, in]` to int16 `[in, out]`, and pad `in` to a multiple of 4 and `out` to whole vectors."""
    outputs, inputs = weights.shape
    padded = np.zeros((inputs + -inputs % 4, outputs + -outputs % LANES), np.int16)
    padded[:inputs, :outputs] = weights.T
    return padded


def pack_weights(padded: Array, peak: int = _INT16_MAX, is_signed: bool = True) -> Packed:
    """Pack weights for inputs up to `peak` in size. It uses bytes where they fit and the processor gains by them."""
    zero = -128 if is_signed else 0
    terms = _safe_terms(padded, peak - zero) if HAS_BYTE_PRODUCT and peak <= np.iinfo(np.int8).max else 0
    if not terms:
        return Packed(_interleaved(padded, np.int16), np.zeros(padded.shape[1], np.int32), False, 0, len(padded))
    return Packed(_interleaved(padded, np.int8), padded.sum(0, np.int32) * np.int32(zero), True, zero, terms)


def _interleaved(padded: Array, dtype: type) -> Array:
    by_channel = np.ascontiguousarray(padded.T, dtype).view(np.int32)
    weights = aligned_zeros((len(by_channel) // LANES, by_channel.shape[1], LANES), np.int32)
    weights[:] = by_channel.reshape(len(weights), LANES, -1).swapaxes(1, 2)
    return weights


def _safe_terms(padded: Array, largest_byte: int) -> int:
    """Return how many terms can be summed in 16 bits without overflow, whatever the input; or 0 if too few."""
    halves = padded.reshape(-1, 2, 2, padded.shape[1])
    terms = len(halves)
    if _HAS_VNNI:
        return terms
    signed = np.maximum([halves, -halves], 0)
    by_sign = np.add(signed[:, :, :, 0], signed[:, :, :, 1], dtype=np.int32)
    for parts in range(1, max(terms // _MIN_TERMS_AT_ONCE, 1) + 1):
        size = -(-terms // parts)
        largest = max(by_sign[:, first : first + size].sum(1).max() for first in range(0, terms, size))
        if largest * largest_byte <= _INT16_MAX:
            return size
    return 0


class Emitter:
    """Emits the LLVM code for one block of a product. Arrays are named by their position among the arguments."""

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
        """Emit the loop for `starts[row][block] + Σ left(row, term) · right(block, term)`."""
        builder = self.builder
        totals = [[cgutils.alloca_once_value(builder, start) for start in row] for row in starts]
        with cgutils.for_range(builder, terms) as loop:
            blocks = [right(block, loop.index) for block in range(len(starts[0]))]
            for row, row_totals in enumerate(totals):
                value = left(row, loop.index)
                for block, total in zip(blocks, row_totals, strict=True):
                    builder.store(add_product(builder.load(total), value, block), total)
        return [[builder.load(total) for total in row] for row in totals]


def _add_dot_products(builder: Any, takes_bytes: bool, total: Any, left: Any, right: Any) -> Any:
    if _HAS_VNNI:  # in assembly, since LLVM would split the int16 instruction in two
        llvmlite.binding.initialize_native_asmparser()
        instruction = "vpdpbusd $3, $2, $0" if takes_bytes else "vpdpwssd $3, $2, $0"
        return builder.asm(ir.FunctionType(_SUMS, [_SUMS] * 3), instruction, "=v,0,v,v", [total, left, right], False)
    if takes_bytes and HAS_BYTE_PRODUCT:
        return builder.add(total, _byte_pairs(builder, left, right))
    return builder.add(total, _word_pairs(builder, left, right))


def _word_pairs(builder: Any, left: Any, right: Any) -> Any:
    """Multiply int16 lanes, and add the products two by two."""
    wide = ir.VectorType(_INT32, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(lanes, _PAIRS), wide) for lanes in (left, right)))
    halves = (_SUMS(list(range(start, 2 * LANES, 2))) for start in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, half) for half in halves))


def _byte_pairs(builder: Any, unsigned: Any, signed: Any) -> Any:
    """Multiply bytes, and add the products two by two into int16."""
    return _by_register(builder, "pmaddubs.w.512" if _HAS_AVX512 else "pmadd.ub.sw", 8, unsigned, signed)


def _widened(builder: Any, pairs: Any) -> Any:
    return _by_register(builder, "pmaddw.d.512" if _HAS_AVX512 else "pmadd.wd", 16, pairs, _PAIRS([1] * 2 * LANES))


def _by_register(builder: Any, instruction: str, bits: int, *operands: Any) -> Any:
    """Apply, register by register, an instruction that maps numbers of so many bits to half as many of twice that."""
    count = LANES * 32 // bits
    step = count if _HAS_AVX512 else count // 2
    name = f"llvm.x86.{'avx512' if _HAS_AVX512 else 'avx2'}.{instruction}"
    lanes = [builder.bitcast(operand, ir.VectorType(ir.IntType(bits), count)) for operand in operands]
    results = []
    for first in range(0, count, step):
        parts = (builder.shuffle_vector(whole, whole, _places(first, step)) for whole in lanes)
        results.append(call_llvm(builder, name, ir.VectorType(ir.IntType(2 * bits), step // 2), *parts))
    return builder.shuffle_vector(results[0], results[-1], _places(0, count // 2))


def _places(first: int, count: int) -> Any:
    return ir.VectorType(_INT32, count)(list(range(first, first + count)))


def _integer_block(height: int, blocks: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Emitter(context, builder, signature, arguments)
        _, first_row, _, _, first_block, first_term, terms, exponent, _ = arguments
        size = signature.args[0].dtype.bitwidth
        sums_in_16_bits = size == 8 and HAS_BYTE_PRODUCT and not _HAS_VNNI
        rows = [builder.add(first_row, _INDEX(row)) for row in range(height)]
        columns = [builder.add(first_block, _INDEX(block)) for block in range(blocks)]
        channels = [builder.mul(column, _INDEX(LANES)) for column in columns]

        def inputs(row: int, term: Any) -> Any:
            place = code.at(0, _INT32, rows[row], builder.mul(builder.add(first_term, term), _INDEX(32 // size)))
            return repeated(builder, builder.load(place, align=1))

        def weights(block: int, term: Any) -> Any:
            return builder.load(code.at(2, _SUMS, columns[block], builder.add(first_term, term), _INDEX(0)), align=4)

        zeros = [[(_PAIRS if sums_in_16_bits else _SUMS)(None)] * blocks] * height
        sums = code.sums(zeros, terms, inputs, weights, partial(_add_dot_products, builder, size == 8))
        if sums_in_16_bits:
            sums = [[_widened(builder, total) for total in row] for row in sums]
        is_first = builder.icmp_signed("==", first_term, _INDEX(0))
        is_unshifted = builder.icmp_signed("==", exponent, _INDEX(0))
        exponent = builder.trunc(exponent, _INT32)
        with builder.if_else(is_unshifted, likely=True) as branches:
            for branch, is_plain in zip(branches, (True, False), strict=True):
                with branch:
                    up = repeated(builder, exponent)
                    for row, row_sums in zip(rows, sums, strict=True):
                        for channel, total in zip(channels, row_sums, strict=True):
                            target = code.at(8, _SUMS, row, channel)
                            start = builder.select(is_first, code.at(3, _SUMS, channel), target)
                            total = builder.add(total, builder.load(start, align=4))
                            total = total if is_plain else builder.shl(total, up)
                            builder.store(total, target, align=4)

    def product(
        _: Any,
        inputs: Any,
        row: Any,
        weights: Any,
        starts: Any,
        block: Any,
        term: Any,
        terms: Any,
        shift: Any,
        out: Any,
    ) -> Any:
        return types.void(inputs, types.intp, weights, starts, *[types.intp] * 4, out), generate

    return intrinsic(product)


_wide_product, _narrow_product = _integer_block(WIDE_ROWS, WIDE_BLOCKS), _integer_block(NARROW_ROWS, 1)


@routine
def multiply_integers(inputs: Array, rows: int, packed: Packed, exponent: int, out: Array) -> None:
    """Compute `out = inputs · weights · 2^exponent`. Both arrays need NARROW_ROWS to spare after `rows`."""
    weights = packed.weights
    for term in range(0, weights.shape[1], packed.terms_at_once):
        terms = min(packed.terms_at_once, weights.shape[1] - term)
        shift = exponent if term + terms == weights.shape[1] else 0
        block = 0
        while block < len(weights):
            is_wide = block + WIDE_BLOCKS <= len(weights)
            for row in range(0, rows, WIDE_ROWS if is_wide else NARROW_ROWS):
                if HAS_WIDE_BLOCK and is_wide:
                    _wide_product(inputs, row, weights, packed.starts, block, term, terms, shift, out)
                else:
                    _narrow_product(inputs, row, weights, packed.starts, block, term, terms, shift, out)
            block += WIDE_BLOCKS if is_wide else 1
