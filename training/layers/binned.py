"""Weights for spikes that each stand for one bin of a quantity."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.stand_ins import Currents
from spikeloom.training.layers.layer import Layer, as_array
from spikeloom.training.layers.rounding import Rounding

_FIRST_SPREAD = 0.15


class BinnedLinear(Layer):
    """A `Linear` in which neighbouring bins share what they learn. Within a group of n channels:

        weight[bin] = sqrt(2 / n) · Σ over earlier bins and itself of rises[bin]

    So a fine scale learns as fast as a coarse one, and a value still sends only one spike.

    Args:
        groups: The number of channels in each group, as in `loader.groups`. A group of 1 shares nothing.
        out_channels: The number of currents.

    Shapes:
        `[..., sum(groups)]` gives `[..., out_channels]`.
    """

    def __init__(self, groups: Sequence[int], out_channels: int) -> None:
        super().__init__()
        if not groups or min(groups) < 1:
            raise InputError(f"groups = {groups!r}: give each group's number of channels")
        self.groups = tuple(groups)
        self.out_channels = out_channels
        self.rounding: Rounding | None = None
        self.rises = nn.Parameter(_FIRST_SPREAD * torch.randn(sum(groups), out_channels))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        sizes = torch.tensor(self.groups)
        self._starts: Tensor
        self._scales: Tensor
        self.register_buffer("_starts", (sizes.cumsum(0) - sizes).repeat_interleave(sizes), persistent=False)
        self.register_buffer("_scales", (2 / sizes).sqrt().repeat_interleave(sizes)[:, None], persistent=False)

    @property
    def weight(self) -> Tensor:
        """`[out_channels, sum(groups)]`."""
        sums = self.rises.cumsum(0)
        before_the_group = (sums - self.rises).index_select(0, self._starts)
        return ((sums - before_the_group) * self._scales).T

    def forward(self, x: Tensor) -> Tensor:
        linear = self.rounding.linear if self.rounding else functional.linear
        return linear(x, self.weight, self.bias)

    def wire(self, builder: Builder, x: Any) -> Currents:
        return builder.weigh(self, x, as_array(self.weight), as_array(self.bias))
