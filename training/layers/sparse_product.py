"""The product of a fixed sparse matrix and a tensor, with dropout on the matrix's entries.

The kernel's plain twin is PyTorch's sparse product, which other devices use.
"""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.graphs.randomness import below, mix
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import LANES, convert, load_clipped, store_clipped


def drop_entries(matrix: scipy.sparse.csr_matrix, share: float, seed: int) -> scipy.sparse.csr_matrix:
    """Drop a random share of the entries, and scale up the rest so that products keep their expected value."""
    if not share:
        return matrix
    start = np.zeros_like(matrix.indptr)
    columns = np.empty_like(matrix.indices)
    values = np.empty_like(matrix.data)
    _keep(matrix.indptr, matrix.indices, matrix.data, share, np.uint64(seed), start, columns, values)
    return scipy.sparse.csr_matrix((values[: start[-1]], columns[: start[-1]], start), matrix.shape)


def sparse_product(matrix: scipy.sparse.csr_matrix, dense: Tensor, transposed: bool = False) -> Tensor:
    """Return `matrix @ dense`, or `matrix.T @ dense`."""
    if dense.device.type != "cpu" or dense.dtype != torch.float32:
        entries = (matrix.T if transposed else matrix).tocoo()
        places = torch.from_numpy(np.array([entries.row, entries.col], np.int64))
        sparse = torch.sparse_coo_tensor(places, torch.from_numpy(entries.data), entries.shape, check_invariants=False)
        return sparse.to(dense) @ dense
    product: Tensor = _Product.apply(matrix, dense, transposed)  # type: ignore[no-untyped-call]
    return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: scipy.sparse.csr_matrix, dense: Tensor, transposed: bool) -> Tensor:
        context.matrix, context.transposed = matrix, transposed
        out = dense.new_zeros(matrix.shape[transposed], dense.shape[1])
        _multiply(
            matrix.indptr, matrix.indices, matrix.data, transposed, dense.detach().contiguous().numpy(), out.numpy()
        )
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        return None, sparse_product(context.matrix, gradient, not context.transposed), None


@kernel
def _keep(
    start: Array,
    columns: Array,
    values: Array,
    share: float,
    seed: np.uint64,
    kept_start: Array,
    kept_columns: Array,
    kept: Array,
) -> None:
    count, bound, scale = 0, int(share * 2**24), 1 / (1 - share)
    for row in range(len(start) - 1):
        for entry in range(start[row], start[row + 1]):
            kept_columns[count], kept[count] = columns[entry], values[entry] * scale
            count += below(mix(seed, entry), 2**24) >= bound
        kept_start[row + 1] = count


@kernel
def _multiply(start: Array, columns: Array, values: Array, transposed: bool, dense: Array, out: Array) -> None:
    for row in range(len(start) - 1):
        for entry in range(start[row], start[row + 1]):
            source, target = (row, np.int64(columns[entry])) if transposed else (np.int64(columns[entry]), row)
            for at in range(0, out.shape[1], LANES):
                term = load_clipped(dense, (source, at)) * convert(values[entry], np.float32)
                store_clipped(out, (target, at), load_clipped(out, (target, at)) + term)
