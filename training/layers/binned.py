"""A linear layer for one-hot bins, in which neighbouring bins share what they learn."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import Currents
from spikeloom.training.layers.layer import Layer, as_array, straight_through
from spikeloom.training.layers.pruning import pruning_bound
from spikeloom.training.layers.rounding import Rounding

_FIRST_SPREAD = 0.03
_REACH = 0.1  # of a group


class BinnedLinear(Layer):
    """A `Linear` in which neighbouring bins share what they learn. Within a group of n channels:

        weight[i] ∝ Σ over j of exp(-10 · |i - j| / n) · bumps[j]

    So a fine scale learns as fast as a coarse one, and a value still sends only one spike.

    Args:
        groups: The number of channels in each group, as in `loader.groups`. A group of 1 shares nothing.
        out_channels: The number of currents.
        pruned: The share of the weights, the smallest, that count as zero. They go on learning.

    Shapes:
        `[..., sum(groups)]` gives `[..., out_channels]`.
    """

    def __init__(self, groups: Sequence[int], out_channels: int, *, pruned: float = 0.0) -> None:
        super().__init__()
        if not groups or min(groups) < 1:
            raise InputError(f"groups = {groups!r}: give each group's number of channels")
        self.groups = tuple(groups)
        self.out_channels = out_channels
        self.pruned = pruned
        self.rounding: Rounding | None = None
        self.bumps = nn.Parameter(_FIRST_SPREAD * torch.randn(sum(groups), out_channels))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    @property
    def weight(self) -> Tensor:
        """The effective weights, `[out_channels, sum(groups)]`."""
        runs = [(size, len(list(equal))) for size, equal in itertools.groupby(self.groups)]
        parts = self.bumps.split([size * count for size, count in runs])
        spread = [
            (torch.tensor(_sharing(size)).to(part) @ part.unflatten(0, (count, size))).flatten(0, 1)
            for (size, count), part in zip(runs, parts, strict=True)
        ]
        weight = torch.cat(spread).T
        if not self.pruned:
            return weight
        return straight_through(weight, weight.detach() * (weight.abs() > pruning_bound([weight], self.pruned)))

    def forward(self, x: Tensor) -> Tensor:
        linear = self.rounding.linear if self.rounding else functional.linear
        return linear(x, self.weight, self.bias)

    def wire(self, builder: Builder, x: Any) -> Currents:
        return builder.weigh(self, x, as_array(self.weight), as_array(self.bias))


@cache
def _sharing(size: int) -> Array:
    bins = np.arange(size)
    shares = np.exp(-np.abs(bins[:, None] - bins) / (_REACH * size))
    scaled: Array = shares / np.linalg.norm(shares, axis=1).mean()
    return scaled.astype(np.float32)
