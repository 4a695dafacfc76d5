"""The stage that turns a population's spikes into logits."""

from dataclasses import dataclass

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.encoding import stored
from spikeloom.conversion.formats import freeze
from spikeloom.conversion.stages.stage import LOGITS, Batch, LastStage, Shape, Work
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import LANES, convert, load_clipped, store_clipped


@stored("readout")
@dataclass(frozen=True, eq=False)
class Readout(LastStage):
    """`logits = bias + Σ spikes[step] · weights[step]`, with int8 weights `[steps or 1, channels, outputs]`."""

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
        """int64 logits `[batch, outputs]`, from spikes `[steps, batch, 1, channels]`."""
        sums = np.empty((spikes.shape[1], len(self.bias)), np.int32)  # 1,024 steps of 8,192 channels fit
        _add_fired_rows(np.ascontiguousarray(spikes[:, :, 0]), np.ascontiguousarray(self.weights), sums)
        logits: Array = sums + self.bias
        return logits

    def count(self, batch: Batch) -> list[Work]:
        fired = batch.signals[self.source][:, :, 0].sum(1, np.int64)
        additions = int((fired * np.count_nonzero(self.weights, 2)).sum())
        return [Work("readout", "host", {"host": additions})]


@kernel
def _add_fired_rows(spikes: Array, weights: Array, logits: Array) -> None:
    for node in range(len(logits)):
        for at in range(0, logits.shape[1], LANES):
            total = convert(0, np.int32)
            for step in range(len(spikes)):
                plane = min(step, len(weights) - 1)
                for channel in range(spikes.shape[2]):
                    row = convert(load_clipped(weights, (plane, channel, at)), np.int32)
                    total = total + row * spikes[step, node, channel]
            store_clipped(logits, (node, at), total)
