"""Batch normalisation, which conversion folds into the weights before it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from spikeloom.base.errors import InputError
from spikeloom.conversion import images
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import Currents, NotConvertibleError
from spikeloom.training.layers.layer import Layer, as_array


class BatchNorm(Layer, nn.BatchNorm1d):
    """Normalises each channel over the steps, the batch and an image's places. It follows a `Linear` or a convolution.

    Its parameters and statistics are those of PyTorch's `BatchNorm1d` and `BatchNorm2d`.

    Args:
        num_features: The number of channels.
        channels_last: The channels are the last axis, as in a tree's `[steps, batch, slots, channels]`.

    Shapes:
        `[steps, batch, channels, ...]` gives the same.

    Attributes:
        rounding: True in a quantized model, where the layer before it computes with the folded weights.
    """

    rounding: bool | None = None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        *,
        channels_last: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine)
        self.channels_last = channels_last

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 3 or input.shape[-1 if self.channels_last else 2] != self.num_features:
            raise InputError(
                f"BatchNorm takes [steps, batch, {self.num_features}, ...], not {list(input.shape)}; "
                "for a tree's [steps, batch, slots, channels], set channels_last=True"
            )
        if self.rounding and not self.training:
            return input
        rows = input.flatten(0, -2) if self.channels_last else input.flatten(0, 1)
        return super().forward(rows if rows.ndim == 2 else rows.flatten(2)).reshape(input.shape)

    def terms(self) -> tuple[Tensor, Tensor]:
        """Return the factor and the shift that the running statistics give each channel."""
        assert self.running_mean is not None
        assert self.running_var is not None
        factors = (self.weight if self.affine else 1) / (self.running_var + self.eps).sqrt()
        return factors, (self.bias if self.affine else 0) - self.running_mean * factors

    def around(self, weigh: Callable[[Tensor, Tensor | None], Tensor], weights: Tensor, bias: Tensor | None) -> Tensor:
        """Return what the layer before gives it in a quantized model. `weigh` rounds and applies weights and a bias.

        In training, the folded factors are taken out again, so that the batch's statistics can take their place.
        """
        factors, shifts = self.terms()
        rows = -1, *[1] * (weights.ndim - 1)
        if not self.training:
            return weigh(weights * factors.view(rows), shifts if bias is None else bias * factors + shifts)
        factors = torch.where(factors == 0, 1, factors).detach()
        currents = weigh(weights * factors.view(rows), None) / factors.view(rows[:-1])
        return currents if bias is None else currents + bias.view(rows[:-1])

    def wire(self, builder: Builder, x: Any) -> Currents:
        currents = images.normalise(self, x, *map(as_array, self.terms()))
        owner = currents.branches[0].owner
        if not isinstance(owner, nn.Linear | nn.Conv1d | nn.Conv2d) or len(owner.weight) != self.num_features:
            raise NotConvertibleError("can be folded only into a Linear or a convolution directly before it")
        if builder.has_slots and not self.channels_last:
            raise NotConvertibleError("would normalise a tree's slots; set channels_last=True")
        if len(currents.sample_shape) > 1 and self.channels_last:
            raise NotConvertibleError("would normalise an image's columns; set channels_last=False")
        return currents
