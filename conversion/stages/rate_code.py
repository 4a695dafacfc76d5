"""The stage that turns every node's values into random spikes, on the host."""

from dataclasses import dataclass

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.stage import Batch, Shape, Stage, Work, layer_title
from spikeloom.graphs.randomness import below, mix
from spikeloom.kernels.compiling import kernel, subroutine


@stored("encode")
@dataclass(frozen=True)
class Encode(Stage):
    """A Bernoulli rate code: a value fires with probability `value / full`. Draws are keyed by seed and node id."""

    name: str
    source: str
    steps: int
    full: int
    seed: int

    reads_whole_graph = True

    def check(self, shapes: dict[str, Shape]) -> None:
        if self.source not in shapes or self.full <= 0:
            raise ValueError(f"{self.name} cannot encode {self.source}")
        shapes[self.name] = Shape(shapes[self.source].channels, self.steps)

    def run(self, batch: Batch) -> None:
        batch.signals[self.name] = self.encode(batch.signals[self.source], batch.source.graph.keys)

    def encode(self, values: Array, keys: Array) -> Array:
        """Draw spikes `[steps, nodes, 1, channels]` from integers `[nodes, channels]` and each node's key."""
        spikes = np.empty((self.steps, len(values), 1, values.shape[1]), np.uint8)
        _draw_spikes(values, self.full, keys, self.seed, spikes)
        return spikes

    def count(self, batch: Batch) -> list[Work]:
        draws = self.steps * int(np.count_nonzero(batch.signals[self.source] > 0))
        return [Work(layer_title(self.name, "encoding"), "host", {"host": draws})]


@kernel
def _draw_spikes(values: Array, full: int, keys: Array, seed: int, spikes: Array) -> None:
    for step in range(len(spikes)):
        for node in range(len(values)):
            draw_row(values[node], full, keys[node], seed, step, spikes[step, node, 0])


@subroutine
def draw_row(values: Array, full: int, node_key: np.uint64, seed: int, step: int, fired: Array) -> None:
    key = mix(mix(node_key, seed), step)
    for channel in range(len(values)):
        fired[channel] = below(mix(key, channel), full) < values[channel]
