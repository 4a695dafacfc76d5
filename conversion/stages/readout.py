"""The stage that turns a population's spikes into logits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import freeze
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.stage import LOGITS, Batch, LastStage, Shape, Work
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import LANES, convert, load, store

_ROWS_IN_16_BITS = 256


@stored("readout")
@dataclass(frozen=True, eq=False)
class Readout(LastStage):
    """A linear readout: `logits = bias + Σ spikes[step] · weights[step]`.

    `weights` is int8 `[steps or 1, channels, outputs]`.
    """

    source: str
    weights: Array
    bias: Array
    scale: float

    def __post_init__(self) -> None:
        freeze(self.weights, np.int8, 3, "the readout's weights")
        freeze(self.bias, np.int64, 1, "the readout's bias")

    def check(self, shapes: dict[str, Shape]) -> None:
        channels, steps, slots = shapes.get(self.source, Shape(None))
        fitting = {(planes, channels, len(self.bias)) for planes in (1, steps)}
        if slots != 1 or self.weights.shape not in fitting:
            raise ValueError(f"the readout's shape does not fit {self.source}")
        shapes[LOGITS] = Shape(len(self.bias))

    def run(self, batch: Batch) -> None:
        batch.signals[LOGITS] = self.read(batch.signals[self.source])

    def read(self, spikes: Array) -> Array:
        """Return int64 logits `[batch, outputs]` for spikes `[steps, batch, 1, channels]`."""
        sums = np.zeros((spikes.shape[1], self._padded.shape[2]), np.int32)  # 1,024 steps of 8,192 channels fit
        _add_fired_rows(np.ascontiguousarray(spikes[:, :, 0]), self._padded, sums)
        logits: Array = sums[:, : len(self.bias)] + self.bias
        return logits

    @cached_property
    def _padded(self) -> Array:
        return np.ascontiguousarray(np.pad(self.weights, ((0, 0), (0, 0), (0, -len(self.bias) % LANES))), np.int16)

    def count(self, batch: Batch) -> list[Work]:
        fired = batch.signals[self.source][:, :, 0].sum(1, np.int64)
        additions = int((fired * np.count_nonzero(self.weights, 2)).sum())
        return [Work("readout", "host", {"host": additions})]


@kernel
def _add_fired_rows(spikes: Array, weights: Array, logits: Array) -> None:
    for step in range(len(spikes)):
        plane = weights[min(step, len(weights) - 1)]
        for first in range(0, len(plane), _ROWS_IN_16_BITS):
            for at in range(0, logits.shape[1], LANES):
                for node in range(len(logits)):
                    fired = spikes[step, node, first : first + _ROWS_IN_16_BITS]
                    total = convert(0, np.int16)
                    for channel in range(len(fired)):
                        total = total + load(plane, (first + channel, at)) * fired[channel]
                    store(logits, (node, at), load(logits, (node, at)) + convert(total, np.int32))
