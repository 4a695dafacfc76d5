"""PyTorch's pooling and flattening, for tensors whose first axes are the steps and the batch."""

import math
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.conversion import images
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import Currents, NotConvertibleError, Values
from spikeloom.conversion.windows import Axis
from spikeloom.training.layers.convolution import at_each_step
from spikeloom.training.layers.layer import Layer
from spikeloom.training.layers.rounding import InputRounding

Sizes = int | tuple[int, ...]


def _axes(pool: Any) -> tuple[Axis, ...]:
    given = pool.kernel_size, pool.stride, pool.padding, getattr(pool, "dilation", 1)
    each = zip(*(np.broadcast_to(sizes, pool.dimensions).tolist() for sizes in given), strict=True)
    return tuple(Axis(size, stride, (pad, pad), dilation, pool.ceil_mode) for size, stride, pad, dilation in each)


class _LinearPool(Layer):
    dimensions: ClassVar[int]
    rounding: InputRounding | None = None
    divisor_override: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        rounded = self.rounding.round(input, self.training) if self.rounding else input
        return at_each_step(self, self.dimensions, self._pool, rounded)

    def wire(self, builder: Builder, x: Any) -> Values | Currents:
        axes = _axes(self)
        leaves_out_padding = not self.count_include_pad and any(any(axis.padding) for axis in axes)
        if self.divisor_override is None and (self.ceil_mode or leaves_out_padding):
            raise NotConvertibleError(
                "divides the windows at the border by less than the others; "
                "set ceil_mode=False and count_include_pad=True"
            )
        return images.pool(builder, self, x, axes, self.divisor_override or math.prod(axis.size for axis in axes))

    def _pool(self, batch: Tensor) -> Tensor:
        rows, columns = (Axis(1, 1, (0, 0)), *_axes(self))[-2:]  # only in two dimensions can PyTorch sum a window
        pooled = functional.avg_pool2d(
            batch if self.dimensions == 2 else batch[:, :, None],
            (rows.size, columns.size),
            (rows.stride, columns.stride),
            (rows.padding[0], columns.padding[0]),
            bool(self.ceil_mode),
            bool(self.count_include_pad),
            self.divisor_override,
        )
        return pooled if self.dimensions == 2 else pooled[:, :, 0]


class _MaxPool(Layer):
    dimensions: ClassVar[int]

    def forward(self, input: Tensor) -> Tensor:
        return at_each_step(self, self.dimensions, super().forward, input)

    def wire(self, builder: Builder, x: Any) -> Values:
        if self.return_indices:
            raise NotConvertibleError("returns indices, which no gate can; set return_indices=False")
        return images.pool_by_max(builder, x, _axes(self))


class AvgPool1d(_LinearPool, nn.AvgPool1d):
    """`AvgPool2d` for `[steps, batch, channels, length]`, with the arguments of `torch.nn.AvgPool1d`."""

    dimensions = 1


class AvgPool2d(_LinearPool, nn.AvgPool2d):
    """`torch.nn.AvgPool2d` at each step, of features, spikes or currents. It becomes part of the nearest weights.

    Shapes:
        `[steps, batch, channels, height, width]` gives the same with a smaller height and width.
    """

    dimensions = 2


class SumPool1d(AvgPool1d):
    """Sums each window of `[steps, batch, channels, length]`, and is otherwise as `AvgPool1d`."""

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__(kernel_size, stride, padding)  # type: ignore[arg-type]
        self.divisor_override = 1


class SumPool2d(AvgPool2d):
    """Sums each window of `[steps, batch, channels, height, width]`, and is otherwise as `AvgPool2d`."""

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__(kernel_size, stride, padding, divisor_override=1)  # type: ignore[arg-type]


class MaxPool1d(_MaxPool, nn.MaxPool1d):
    """`MaxPool2d` for `[steps, batch, channels, length]`, with the arguments of `torch.nn.MaxPool1d`."""

    dimensions = 1


class MaxPool2d(_MaxPool, nn.MaxPool2d):
    """`torch.nn.MaxPool2d` at each step, of spikes only. Each window becomes an OR gate, which is one more neuron.

    Shapes:
        As for `AvgPool2d`.
    """

    dimensions = 2


class Flatten(Layer, nn.Flatten):
    """`torch.nn.Flatten` that keeps the steps and the batch: `[steps, batch, ...]` gives `[steps, batch, channels]`."""

    def __init__(self, start_dim: int = 2, end_dim: int = -1) -> None:
        super().__init__(start_dim, end_dim)

    def wire(self, builder: Builder, x: Any) -> Values | Currents:
        return images.flatten(x, self.start_dim, self.end_dim)
