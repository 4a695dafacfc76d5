"""A stage's wiring, with where and at which ticks (Lava time steps) the host feeds and reads it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import WEIGHT_BITS
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.wiring.parts import Link, Wiring, doubled


class Place(NamedTuple):
    """The location of a signal: these `rows` of a port or group, with its first step at `tick`.

    Where each step has rows of its own, they are `[steps, rows]`. A signal that lies in several groups has a place
    in each, for these of its `neurons`.
    """

    signal: str
    part: str
    rows: Array
    tick: int
    neurons: Array | slice = slice(None)


@dataclass(frozen=True, eq=False)
class Circuit:
    """One copy of a stage's graph. Each cycle of ticks runs one sample, and leaves the neurons at rest."""

    stage: SpikingStage
    wiring: Wiring
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]

    @property
    def cycle(self) -> int:
        return self.wiring.cycle

    @property
    def latency(self) -> int:
        """The ticks from the start until the first samples' last spikes. The next cycle may begin before."""
        return max(place.tick for place in self.outputs) + self.stage.steps

    def ticks(self, samples: int, copies: int) -> int:
        """Return the ticks that so many samples take on so many copies, rounded up to whole cycles."""
        rounds = math.ceil(samples / copies)
        return self.cycle * (rounds - 1 + math.ceil(self.latency / self.cycle))

    def feed(self, inputs: Mapping[str, Array], copies: int, ticks: int) -> dict[str, Array]:
        """Arrange signals `[steps, samples, slots, channels]` as int32 `[ticks, values]` for each port."""
        fed = {port.name: np.zeros((ticks, copies, port.size), np.int32) for port in self.wiring.ports}
        for place in self.inputs:
            values = inputs[place.signal]
            steps, samples = values.shape[:2]
            fed[place.part][self._index(place, steps, samples, copies)] = values.reshape(steps, samples, -1)
        return {name: values.reshape(ticks, -1) for name, values in fed.items()}

    def collect(self, sent: Mapping[str, Array], samples: int, steps: int | None = None) -> dict[str, Array]:
        """Extract each population's spikes `[steps, samples, slots, channels]` from the groups' `[ticks, values]`."""
        steps = self.stage.steps if steps is None else steps
        spikes: dict[str, Array] = {}
        for place in self.outputs:
            if place.part in sent:
                (ticks, values), size = sent[place.part].shape, self.wiring.group(place.part).size
                by_copy = sent[place.part].reshape(ticks, values // size, size)
                fired = by_copy[self._index(place, steps, samples, by_copy.shape[1])] != 0
                signal = self.stage.signals[place.signal]
                empty = np.zeros((steps, samples, signal.slots, signal.channels), np.uint8)
                flat = spikes.setdefault(place.signal, empty).reshape(steps, samples, signal.slots * signal.channels)
                flat[:, :, place.neurons] = fired
        return spikes

    def _index(self, place: Place, steps: int, samples: int, copies: int) -> tuple[Array, Array, Array]:
        """Return the index that picks `[steps, samples, values]` from `[ticks, copies, rows]`."""
        rounds, copy = np.divmod(np.arange(samples), copies)
        ticks = place.tick + np.arange(steps)[:, None] + rounds * self.cycle
        return ticks[:, :, None], copy[:, None], place.rows[..., None, :]


def projection_link(
    stage: SpikingStage, population: Population, projection: Projection, source: str, target: str
) -> Link:
    """Return a projection's synapses for all slots. A zero weight gets no synapse."""
    unused_bits = WEIGHT_BITS - projection.bits
    one_slot = scipy.sparse.hstack(
        [doubled(projection.weights) * (1 << unused_bits)] * stage.fan_in(population, projection)
    )
    weights = scipy.sparse.block_diag([one_slot] * population.slots, "csr")
    return Link(
        source, target, weights, projection.exponent - 1 - unused_bits, is_projection=True, bits=projection.bits
    )
