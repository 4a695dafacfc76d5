"""PyTorch's convolutions, for tensors whose first axes are the steps and the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from spikeloom.base.errors import InputError
from spikeloom.conversion import images
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import Currents, NotConvertibleError
from spikeloom.conversion.windows import Axis
from spikeloom.training.layers.layer import Layer, as_array
from spikeloom.training.layers.rounding import Rounding

_ARGUMENTS = "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "padding_mode"


def at_each_step(layer: nn.Module, axes: int, compute: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of a batch of images, which have so many `axes`, to all steps at once."""
    if x.ndim != axes + 3:
        taken = "height, width" if axes == 2 else "length"
        raise InputError(f"{type(layer).__name__} takes [steps, batch, channels, {taken}], not {list(x.shape)}")
    result: Tensor = compute(x.flatten(0, 1)).unflatten(0, x.shape[:2])
    return result


class _Convolution(Layer, nn.modules.conv._ConvNd):
    rounding: Rounding | None = None

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _ARGUMENTS} | {"bias": self.bias is not None}

    def forward(self, input: Tensor) -> Tensor:
        def convolve(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
            return at_each_step(self, len(self.stride), lambda batch: self._conv_forward(batch, kernel, bias), x)

        if self.rounding is None:
            return convolve(input, self.weight, self.bias)
        return self.rounding.convolve(convolve, input, self.weight, self.bias)

    def wire(self, builder: Builder, x: Any) -> Currents:
        if self.padding_mode != "zeros":
            raise NotConvertibleError(f"has padding_mode={self.padding_mode!r}, and only 'zeros' converts")
        sides = self._reversed_padding_repeated_twice  # which spells out "same" too
        paddings = list(zip(sides[::2], sides[1::2], strict=True))[::-1]
        axes = tuple(map(Axis, self.kernel_size, self.stride, paddings, self.dilation))
        bias = np.zeros(self.out_channels) if self.bias is None else as_array(self.bias)
        return images.convolve(builder, self, x, as_array(self.weight), bias, axes, self.groups)


class Conv1d(_Convolution, nn.Conv1d):
    """`torch.nn.Conv1d` at each step, with the same arguments and parameters. It converts to sparse synapses.

    Shapes:
        `[steps, batch, in_channels, length]` gives `[steps, batch, out_channels, length]`.
    """


class Conv2d(_Convolution, nn.Conv2d):
    """`torch.nn.Conv2d` at each step, with the same arguments and parameters. It converts to sparse synapses.

    Shapes:
        `[steps, batch, in_channels, height, width]` gives `[steps, batch, out_channels, height, width]`.
    """
