"""A linear layer's product, whose work follows the spikes where its input is mostly zeros. Its plain twin is `@`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor
from torch.nn import functional

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.kernels.compiling import routine, thorough_kernel
from spikeloom.kernels.lanes import LANES, as_bits, convert, load, load_clipped, multiply_add, store
from spikeloom.training.layers.layer import first_order, is_compiled, shared_array
from spikeloom.training.torch_threads import in_ranges

_MAX_DENSITY, _MIN_OUTPUTS, _MIN_WORK = 0.2, 48, 2**22  # beyond these, BLAS is faster
_SAMPLED_ROWS = 64
_PARTS = 2  # of the rows, whatever the number of cores, so that sums are taken in one order
_SIDE = 64  # the bits of a mask
_BLOCK = 4 * LANES  # outputs whose sums stay in registers


def whole_product(inputs: Tensor, weights: Tensor) -> Tensor:
    """Return `inputs · weights` for weights `[out, in]`, rounded down, with the gradients of the plain product."""
    product: Tensor = _WholeProduct.apply(inputs, weights)  # type: ignore[no-untyped-call]
    return product


def transposed_product(inputs: Tensor, gradient: Tensor) -> Tensor:
    """Return `inputs.T @ gradient`."""
    if not _is_sparse(inputs, gradient.shape[1]):
        return inputs.T @ gradient
    rows, dense = shared_array(inputs), _in_blocks(gradient)

    def part(first: int, end: int) -> Array:
        sums = aligned_zeros((rows.shape[1], dense.shape[1]), np.float32)
        _multiply(rows[first:end], dense[first:end], True, np.empty(_SIDE, np.int64), sums)
        return sums

    return torch.from_numpy(np.asarray(sum(_in_parts(part, rows))))[:, : gradient.shape[1]]


def _product(inputs: Tensor, weights: Tensor) -> Tensor:
    if not _is_sparse(inputs, weights.shape[1]):
        return inputs @ weights
    rows, dense = shared_array(inputs), _in_blocks(weights)
    out = aligned_zeros((len(rows), dense.shape[1]), np.float32)
    _in_parts(
        lambda first, end: _multiply(rows[first:end], dense, False, np.empty(_SIDE, np.int64), out[first:end]), rows
    )
    return torch.from_numpy(out)[:, : weights.shape[1]]


class _WholeProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(inputs, weights)
        product = _product(inputs.reshape(-1, inputs.shape[-1]), weights.T)
        return product.reshape(*inputs.shape[:-1], len(weights)).floor()

    @staticmethod
    @first_order
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        inputs, weights = context.saved_tensors
        grad_weights = transposed_product(inputs.reshape(-1, inputs.shape[-1]), gradient.reshape(-1, len(weights)))
        return gradient @ weights if context.needs_input_grad[0] else None, grad_weights.T


def _is_sparse(rows: Tensor, outputs: int) -> bool:
    if not is_compiled(rows) or outputs < _MIN_OUTPUTS or rows.numel() * outputs < _MIN_WORK:
        return False
    sample = rows.detach().numpy()[:: len(rows) // _SAMPLED_ROWS | 1]
    return bool(np.count_nonzero(sample != 0) <= _MAX_DENSITY * sample.size)


def _in_blocks(matrix: Tensor) -> Array:
    spare = -matrix.shape[1] % _BLOCK
    return shared_array(functional.pad(matrix, (0, spare)) if spare else matrix)


def _in_parts(work: Callable[[int, int], Any], rows: Array) -> list[Any]:
    return in_ranges(work, len(rows), -(-len(rows) // _PARTS))


@thorough_kernel
def _multiply(rows: Array, dense: Array, is_transposed: bool, masks: Array, out: Array) -> None:
    """Add `rows @ dense` to `out`, or `rows.T @ dense`. `dense` and `out` are padded to whole blocks.

    It works on squares of 64 rows and 64 columns of `rows`, so that the 64 rows of `dense` which they read stay in the
    cache. `masks` has a bit for each value of a square that is not zero.
    """
    for top in range(0, len(rows), _SIDE):
        height = min(_SIDE, len(rows) - top)
        for left in range(0, rows.shape[1], _SIDE):
            width = min(_SIDE, rows.shape[1] - left)
            _mark(rows, top, left, height, width, is_transposed, masks)
            for at in range(0, out.shape[1], _BLOCK):
                for line in range(width if is_transposed else height):
                    target, bits = line + (left if is_transposed else top), masks[line]
                    a, b = load(out, (target, at)), load(out, (target, at + LANES))
                    c, d = load(out, (target, at + 2 * LANES)), load(out, (target, at + 3 * LANES))
                    while bits:
                        source = trailing_zeros(bits) + (top if is_transposed else left)
                        bits &= bits - 1
                        row, column = (source, target) if is_transposed else (target, source)
                        value = convert(rows[np.uint64(row), np.uint64(column)], np.float32)
                        a = multiply_add(load(dense, (source, at)), value, a)
                        b = multiply_add(load(dense, (source, at + LANES)), value, b)
                        c = multiply_add(load(dense, (source, at + 2 * LANES)), value, c)
                        d = multiply_add(load(dense, (source, at + 3 * LANES)), value, d)
                    store(out, (target, at), a)
                    store(out, (target, at + LANES), b)
                    store(out, (target, at + 2 * LANES), c)
                    store(out, (target, at + 3 * LANES), d)


@routine
def _mark(rows: Array, top: int, left: int, height: int, width: int, is_transposed: bool, masks: Array) -> None:
    for line in range(_SIDE):
        masks[line] = 0
    for row in range(height):
        bits = 0
        for at in range(0, width, LANES):
            bits |= np.int64(as_bits(load_clipped(rows, (top + row, left + at)) != 0)) << at  # type: ignore[assignment]
        if not is_transposed:
            masks[row] = bits
        while bits and is_transposed:
            masks[trailing_zeros(bits)] |= 1 << row
            bits &= bits - 1
