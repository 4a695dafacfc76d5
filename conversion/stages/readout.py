"""The stage that turns a population's spikes into logits."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import freeze
from spikeloom.conversion.serialization import DESCRIPTIVE, stored
from spikeloom.conversion.stages.stage import LOGITS, Batch, LastStage, Shape, Work
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import LANES, convert, load, store

ReadoutTime = Literal["fixed", "count", "mean", "sum", "each"]
_ROWS_IN_16_BITS = 256


class ReadoutState(NamedTuple):
    """The last step's `outputs` and the `total` of all steps', as `[batch, outputs]`, after so many `steps`."""

    outputs: Array
    total: Array
    steps: int


@stored("readout")
@dataclass(frozen=True, eq=False)
class Readout(LastStage):
    """A linear readout: `logits = bias + Σ spikes[step] · weights[step]`.

    Attributes:
        weights: int8 `[steps or 1, channels, outputs]`. Like the bias, they are for the neurons' number of steps, T.
        time: How it treats n steps. `fixed` takes only T. `count` adds the bias once, and `mean` also multiplies the
            sum by T / n. `sum` adds bias / T at every step, and so does `each`, whose logits are the outputs of one
            step after another.
        leak: With `sum` or `each`, the share of each output that the next step's keeps.
    """

    source: str
    weights: Array
    bias: Array
    scale: float
    time: ReadoutTime = field(default="fixed", metadata=DESCRIPTIVE)
    leak: Array | None = field(default=None, metadata={"optional": True})

    def __post_init__(self) -> None:
        freeze(self.weights, np.int8, 3, "the readout's weights")
        freeze(self.bias, np.int64, 1, "the readout's bias")
        if self.time not in get_args(ReadoutTime) or (self.time != "fixed" and len(self.weights) > 1):
            raise ValueError(f"the readout's weights do not fit the time {self.time!r}")
        if self.leak is not None:
            freeze(self.leak, np.float64, 1, "the readout's leak")
            if self.leak.shape != self.bias.shape or not self._adds_bias or not (np.abs(self.leak) <= 1).all():
                raise ValueError("the readout's leak does not fit its outputs")

    def check(self, shapes: dict[str, Shape]) -> None:
        channels, steps, slots = shapes.get(self.source, Shape(None))
        fitting = {(planes, channels, len(self.bias)) for planes in (1, steps)}
        if slots != 1 or self.weights.shape not in fitting:
            raise ValueError(f"the readout's shape does not fit {self.source}")
        shapes[LOGITS] = Shape(len(self.bias) * (steps if self.time == "each" else 1))

    def run(self, batch: Batch) -> None:
        batch.signals[LOGITS] = self.read(batch.signals[self.source])

    def read(self, spikes: Array) -> Array:
        """Return int64 logits `[batch, outputs]` for spikes `[T, batch, 1, channels]`.

        With a leak, or for each step, they have fractions and are float64.
        """
        if self.time == "each" or self.leak is not None:
            outputs, state = self.resume(spikes, len(spikes), self.initial_state(spikes.shape[1]))
            return outputs.swapaxes(0, 1).reshape(spikes.shape[1], -1) if self.time == "each" else state.total
        logits: Array = self._sums(spikes, 1)[0] + self.bias
        return logits

    def initial_state(self, batch: int) -> ReadoutState:
        zeros = np.zeros((batch, len(self.bias)))
        return ReadoutState(zeros, zeros, 0)

    def resume(self, spikes: Array, own_steps: int, state: ReadoutState) -> tuple[Array, ReadoutState]:
        """Return the outputs `[steps, batch, outputs]` of any number of further steps, and the state after them."""
        sums = self._sums(spikes, len(spikes)).astype(np.float64)
        outputs = sums + self.bias / own_steps if self._adds_bias else sums
        # With no bias where that can wait, or else step by step, so that no cut between calls changes the rounding.
        if self.leak is None:
            total = state.total + sums.sum(0)
        else:
            last, total = state.outputs, state.total
            for step in range(len(outputs)):
                last = outputs[step] = outputs[step] + self.leak * last
                total = total + last
        state = ReadoutState(outputs[-1].copy() if len(outputs) else state.outputs, total, state.steps + len(spikes))
        return outputs * own_steps if self.time == "mean" else outputs, state

    def logits(self, state: ReadoutState, own_steps: int) -> Array:
        """Return the logits of all steps so far, which `scale` turns into real numbers."""
        if self.leak is not None:
            return state.total
        total = state.total * own_steps / max(state.steps, 1) if self.time == "mean" else state.total
        logits: Array = total + (self.bias * (state.steps / own_steps) if self._adds_bias else self.bias)
        return logits

    def _sums(self, spikes: Array, parts: int) -> Array:
        """Sum the weights of the neurons that fired: over all steps in one part, or in a part for each step."""
        sums = np.zeros((parts, spikes.shape[1], self._padded.shape[2]), np.int32)  # 1,024 steps of 8,192 channels fit
        _add_fired_rows(np.ascontiguousarray(spikes[:, :, 0], np.uint8), self._padded, sums)
        return sums[:, :, : len(self.bias)]

    @property
    def _adds_bias(self) -> bool:
        return self.time in ("sum", "each")

    @cached_property
    def _padded(self) -> Array:
        return np.ascontiguousarray(np.pad(self.weights, ((0, 0), (0, 0), (0, -len(self.bias) % LANES))), np.int16)

    def count(self, batch: Batch) -> list[Work]:
        fired = batch.signals[self.source][:, :, 0].sum(1, np.int64)
        additions = int((fired * np.count_nonzero(self.weights, 2)).sum())
        return [Work("readout", "host", {"host": additions})]


@kernel
def _add_fired_rows(spikes: Array, weights: Array, sums: Array) -> None:
    for step in range(len(spikes)):
        plane, logits = weights[min(step, len(weights) - 1)], sums[min(step, len(sums) - 1)]
        for first in range(0, len(plane), _ROWS_IN_16_BITS):
            for at in range(0, logits.shape[1], LANES):
                for node in range(len(logits)):
                    fired = spikes[step, node, first : first + _ROWS_IN_16_BITS]
                    total = convert(0, np.int16)
                    for channel in range(len(fired)):
                        total = total + load(plane, (first + channel, at)) * fired[channel]
                    store(logits, (node, at), load(logits, (node, at)) + convert(total, np.int32))
