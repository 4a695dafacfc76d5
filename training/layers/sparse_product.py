"""The product of a fixed sparse matrix and a tensor, and dropout on either.

The kernel's plain twin is PyTorch's sparse product, which other devices use.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.graphs.randomness import below, mix
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.sparse_product import add_transposed, multiply
from spikeloom.training.layers.layer import is_compiled, shared_array


def drop(x: Tensor | scipy.sparse.csr_matrix, share: float, seed: int) -> Tensor | scipy.sparse.csr_matrix:
    """Apply dropout, with NumPy's draws, which are several times faster than PyTorch's."""
    if not isinstance(x, Tensor):
        return drop_entries(x, share, seed)
    if not share:
        return x
    # These are the draws of `default_rng(seed).random(shape, np.float32) >= share`, without their floats.
    draws = np.random.PCG64(seed).random_raw(-(-x.numel() // 2)).view(np.uint32)[: x.numel()]
    factors = (draws >= math.ceil(np.float32(share) * 2**24) << 8).astype(np.float32)
    factors *= 1 / np.float32(1 - share)
    return x * torch.from_numpy(factors.reshape(x.shape)).to(x)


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
    if not is_compiled(dense):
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
        (add_transposed if transposed else multiply)(matrix, shared_array(dense), out.numpy())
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
