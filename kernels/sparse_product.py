"""The product of a CSR matrix and a dense one of float32. Its plain twin is SciPy's `@`."""

from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import LANES, convert, load_clipped, prefetch, store_clipped

_ENTRIES_FOR_A_THREAD = 2**18
_AHEAD = 64  # entries, whose rows are fetched from memory meanwhile


def multiply(matrix: Any, dense: Array, out: Array) -> None:
    """Set `out` to `matrix @ dense`."""
    rows = len(out)
    parts = matrix.indptr, matrix.indices, matrix.data, dense, out
    size = rows * _ENTRIES_FOR_A_THREAD // max(len(matrix.data), 1) + 1
    in_ranges(lambda first, end: _gather(first, end, *parts), rows, size)


def add_transposed(matrix: Any, dense: Array, out: Array) -> None:
    """Add `matrix.T @ dense` to `out`."""
    _scatter(matrix.indptr, matrix.indices, matrix.data, dense, out)


@kernel
def _gather(first: int, end: int, start: Array, columns: Array, values: Array, dense: Array, out: Array) -> None:
    last = len(columns) - 1
    for row in range(first, end):
        for at in range(0, out.shape[1], LANES):
            total = convert(0, np.float32)
            for entry in range(start[row], start[row + 1]):
                ahead = columns[np.uint64(min(entry + _AHEAD, last))]
                prefetch(dense, (ahead, at))
                prefetch(dense, (ahead, at + LANES - 1))  # a vector may lie in two cache lines
                total = total + load_clipped(dense, (columns[np.uint64(entry)], at)) * values[np.uint64(entry)]
            store_clipped(out, (row, at), total)


@kernel
def _scatter(start: Array, columns: Array, values: Array, dense: Array, out: Array) -> None:
    for row in range(len(start) - 1):
        for entry in range(start[row], start[row + 1]):
            for at in range(0, out.shape[1], LANES):
                term = load_clipped(dense, (row, at)) * values[entry]
                store_clipped(out, (columns[entry], at), load_clipped(out, (columns[entry], at)) + term)
