"""The chip's graph as plain data: groups of stock neurons, links between them, and when to feed and read.

Time is counted in ticks, Lava's time steps. Every link takes one. A cycle of ticks carries `lanes` samples
through each copy of the graph, and leaves all of it at rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.spiking import SpikingStage

CLOCK = "clock"

# comparator: fires on a positive current. trace: the same, with a leaky current that is reset each cycle.
# value: sends its current on. rectifier: sends it on if it is positive.
Kind = Literal["comparator", "trace", "value", "rectifier"]


@dataclass(frozen=True)
class Group:
    """`size` neurons in each copy. They serve the population `owner`, and are its helpers unless named as it.

    A trace keeps `decay` 256ths of its current each tick, and starts afresh at `first_tick` of each cycle.
    """

    name: str
    owner: str
    kind: Kind
    size: int
    decay: int = 0
    first_tick: int = 0


@dataclass(frozen=True, eq=False)
class Link:
    """Adds `floor(weights · source · 2^exponent)` to the target, in the chip's own weight format."""

    source: str
    target: str
    weights: scipy.sparse.csr_matrix
    exponent: int
    is_graded: bool
    is_projection: bool = False


@dataclass(frozen=True, eq=False)
class Circuit:
    """One copy of a stage's graph. Copies side by side share only the clock.

    Attributes:
        clock: `[cycle, rows]` values that the host sends in every cycle: biases, and pulses that start and
            clear a sample.
        latency: For each population, the tick at which it takes the first step of the first lane.
    """

    stage: SpikingStage
    groups: tuple[Group, ...]
    links: tuple[Link, ...]
    clock: Array
    latency: dict[str, int]
    lanes: int

    @property
    def cycle(self) -> int:
        return len(self.clock)

    def feed(self, inputs: Mapping[str, Array], copies: int) -> dict[str, Array]:
        """Signals of up to `copies · lanes` samples, as `[cycle, values]` for each input port."""
        fed = {CLOCK: self.clock}
        for signal in self.stage.inputs:
            values = inputs[signal.name]
            ticks = np.zeros((self.cycle, copies, signal.slots * signal.channels), np.int32)
            for lane in range(self.lanes):
                own = values[:, lane :: self.lanes]
                ticks[self._ticks(lane), : own.shape[1]] = own.reshape(*own.shape[:2], ticks.shape[2])
            fed[signal.name] = ticks.reshape(self.cycle, -1)
        return fed

    def collect(self, outputs: Mapping[str, Array], samples: int, io_delay: int = 0) -> dict[str, Array]:
        """What each output port sent in one cycle, as spikes `[steps, samples, slots, channels]`."""
        spikes = {}
        for population in self.stage.populations:
            ticks = outputs[population.name].reshape(self.cycle, -1, population.slots, population.channels)
            first = self.latency[population.name] + io_delay
            lanes = np.stack([ticks[self._ticks(first + lane)] for lane in range(self.lanes)], 2)
            in_order = lanes.reshape(self.stage.steps, -1, population.slots, population.channels)
            spikes[population.name] = (in_order[:, :samples] != 0).view(np.uint8)
        return spikes

    def _ticks(self, first: int) -> slice:
        return slice(first, first + self.lanes * self.stage.steps, self.lanes)
