"""Magnitude pruning."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spikeloom.training.layers.layer import as_array


def pruning_bound(matrices: Sequence[Tensor], share: float) -> float:
    """Return the magnitude that this share of all the weights does not exceed, or -1 if that is none of them."""
    count = int(share * sum(matrix.numel() for matrix in matrices))
    if not count:
        return -1.0
    sizes = np.abs(np.concatenate([as_array(matrix).ravel() for matrix in matrices]))
    return float(np.partition(sizes, count - 1)[count - 1])  # several times as fast as PyTorch's kthvalue


@torch.no_grad()
def zero_smallest(matrices: Sequence[Tensor], share: float) -> None:
    bound = pruning_bound(matrices, share)
    if bound >= 0:
        for matrix in matrices:
            matrix.masked_fill_(matrix.abs() <= bound, 0)
