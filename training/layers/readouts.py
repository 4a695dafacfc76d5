"""Layers that turn the root's spikes into logits. On a chip, the host does their work."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import Logits, NotConvertibleError
from spikeloom.conversion.sequence_builder import SequenceBuilder
from spikeloom.conversion.stages.readout import ReadoutTime
from spikeloom.training.layers.layer import Layer, as_array
from spikeloom.training.layers.rounding import ReadoutRounding

_MIN_GAIN = 0.01


def recency_gains(recency: float, steps: int) -> Tensor:
    """Return a gain for each step, `[steps, 1, 1]`. Late steps know the most, so they get the highest."""
    ages = torch.arange(steps - 1, -1, -1.0)
    return (recency**ages).clamp(min=_MIN_GAIN)[:, None, None]


class ReadoutLayer(Layer):
    """A linear readout, `logits = bias + Σ spikes[step] · planes[step]`. One weight matrix may serve all steps."""

    def __init__(self, in_channels: int, out_channels: int, planes: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.rounding: ReadoutRounding | None = None
        linear = nn.Linear(planes * in_channels, out_channels)  # only for its initial values
        self.weight = linear.weight
        self.bias = linear.bias

    def planes(self, steps: int) -> Tensor:
        """Return the weight matrix of each step, `[steps or 1, in_channels, out_channels]`."""
        raise NotImplementedError

    def terms(self, steps: int) -> tuple[Tensor, Tensor]:
        """Return the weights and the bias, rounded if the layer is quantized."""
        if self.rounding:
            return self.rounding.round(self.planes(steps), self.bias)
        return self.planes(steps), self.bias

    def forward(self, spikes: Tensor) -> Tensor:
        if spikes.ndim == 4:
            spikes = spikes[:, :, 0]
        planes, bias = self.terms(len(spikes))
        if len(planes) == 1:
            return torch.addmm(bias, spikes.sum(0), planes[0])
        if len(planes) != len(spikes):
            raise InputError(f"the readout has weights for {len(planes):,} steps, but it is given {len(spikes):,}")
        return torch.addmm(bias, spikes.transpose(0, 1).flatten(1), planes.flatten(0, 1))

    def wire(self, builder: Builder, spikes: Any) -> Logits:
        logits = builder.read_out(self, spikes, as_array(self.planes(builder.steps)), as_array(self.bias))
        if isinstance(builder, SequenceBuilder):
            builder.time_readout(self._time)
        return logits

    @property
    def _time(self) -> ReadoutTime:
        return "fixed"


class StepReadout(ReadoutLayer):
    """Reads each step's spikes with weights of its own.

        logits = bias + Σ over t of recency^(steps - 1 - t) · weight[t] · spikes[t]

    Args:
        in_channels: Channels of the spikes.
        out_channels: The number of logits.
        steps: The number of steps, as in `loader.steps`.
        recency: Below 1, an earlier step starts smaller and learns more slowly, down to 1% of the last one.

    Shapes:
        `[steps, batch, in_channels]` gives `[batch, out_channels]`. Of `[steps, batch, slots, in_channels]`
        it reads the first slot, which is the root.
    """

    def __init__(self, in_channels: int, out_channels: int, steps: int, *, recency: float = 1.0) -> None:
        super().__init__(in_channels, out_channels, steps)
        self.steps = steps
        self.recency = recency

    def planes(self, steps: int) -> Tensor:
        planes: Tensor = self.weight.T.unflatten(0, (self.steps, -1))
        return planes * recency_gains(self.recency, self.steps).to(planes.device)


class CountReadout(ReadoutLayer):
    """Reads how often each neuron fired, over any number of steps.

        logits = bias + weight · Σ over t of spikes[t]

    Args:
        in_channels: Channels of the spikes.
        out_channels: The number of logits.
        mean: Divide the counts by the number of steps.

    Shapes:
        As for `StepReadout`.
    """

    def __init__(self, in_channels: int, out_channels: int, *, mean: bool = False) -> None:
        super().__init__(in_channels, out_channels, planes=1)
        self.mean = mean

    def planes(self, steps: int) -> Tensor:
        plane = self.weight.T[None]
        return plane / steps if self.mean else plane

    def terms(self, steps: int) -> tuple[Tensor, Tensor]:
        if not (self.mean and self.rounding) or steps == self.rounding.steps:
            return super().terms(steps)
        planes, bias = super().terms(self.rounding.steps)  # the integer network has one rounding for every length
        return planes * (self.rounding.steps / steps), bias

    @property
    def _time(self) -> ReadoutTime:
        return "mean" if self.mean else "count"


class LeakyReadout(ReadoutLayer):
    """Reads spikes through leaky integrators, over any number of steps of a sequence.

        outputs[t] = leak · outputs[t - 1] + weight · spikes[t] + bias

    Args:
        in_channels: Channels of the spikes.
        out_channels: The number of outputs.
        leak: From 0 to 1, for all outputs or for each. A time constant tau gives 1 - 1 / tau.
        each_step: Return every step's outputs, and not their sum.

    Shapes:
        `[steps, batch, in_channels]` gives `[batch, out_channels]`, or `[steps, batch, out_channels]`.
    """

    def __init__(
        self, in_channels: int, out_channels: int, leak: float | Sequence[float], *, each_step: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, planes=1)
        leaks = np.asarray(leak, np.float64)
        if leaks.shape not in ((), (out_channels,)) or not ((leaks >= 0) & (leaks <= 1)).all():
            raise InputError(f"leak = {leak}: give a number from 0 to 1, or one for each of {out_channels:,} outputs")
        self.leak = leaks.tolist()
        self.each_step = each_step

    def forward(self, spikes: Tensor) -> Tensor:
        linear = self.rounding.linear if self.rounding else nn.functional.linear
        first, *later = linear(spikes, self.weight, self.bias)
        leak = first.new_tensor(self.leak)
        outputs = [first]
        for added in later:
            outputs.append(leak * outputs[-1] + added)
        return torch.stack(outputs) if self.each_step else torch.stack(outputs).sum(0)

    def wire(self, builder: Builder, spikes: Any) -> Logits:
        if not isinstance(builder, SequenceBuilder):
            raise NotConvertibleError("reads only sequences; on a graph, use a StepReadout")
        logits = builder.read_out(self, spikes, as_array(self.weight.T[None]), as_array(self.bias * builder.steps))
        leak: Array = np.full(self.out_channels, self.leak)
        builder.time_readout("sum", leak if leak.any() else None)
        return logits
