"""What both ways of wiring a stage share: each signal's tick, and the relays that delay spikes."""

import numpy as np
import scipy.sparse

from spikeloom.conversion.stages.spiking import Input, Population, SpikingStage
from spikeloom.conversion.stock_neuron import MEMORYLESS_THRESHOLD
from spikeloom.conversion.wiring.circuit import Place
from spikeloom.conversion.wiring.parts import COMPARATOR, Group, Link, Port, whole_links


class Wirer:
    """Collects a stage's ports, groups and links.

    Args:
        overlaps: A sample enters the first layer before the one before it has left the last.
        resets: Some neurons are `LIFReset`, which a chip resets only at intervals that are powers of two.

    Attributes:
        ticks: The tick at which each signal carries the first step of the first sample.
    """

    def __init__(self, stage: SpikingStage, input_tick: int, overlaps: bool, resets: bool) -> None:
        self.stage = stage
        self.ticks = {signal.name: input_tick for signal in stage.inputs}
        for population in stage.populations:
            self.ticks[population.name] = 1 + max(self.ticks[p.source] for p in population.forward_projections)
        self.cycle = stage.steps + (1 if overlaps else max(self.ticks.values()) + (not stage.is_stock))
        if resets:
            self.cycle = 1 << (self.cycle - 1).bit_length()
        self.groups: dict[str, Group] = {}
        self.links: list[Link] = []
        self.ports: dict[str, Port] = {}
        self.inputs: list[Place] = []

    def delayed(self, source: str, delay: int) -> str:
        """Return a port or group that repeats `source` so many ticks later. The host simply sends an input again."""
        name = f"{source}.later{delay}" if delay else source
        signal = self.stage.signals[source]
        size = signal.slots * signal.channels
        if name in self.ports or name in self.groups:
            return name
        if isinstance(signal, Input):
            self.ports[name] = Port(name, size, signal.graded)
            self.inputs.append(Place(source, name, np.arange(size), self.ticks[source] + delay))
            return name
        return self._relay(name, signal, self.delayed(source, delay - 1))

    def add_relayed_taps(self, population: Population, taps: tuple[int, ...]) -> list[str]:
        """Connect an adaptation kernel, of which each tap but the first passes one more relay. Return the relays."""
        sources = [population.name]
        for age, tap in enumerate(taps, 1):
            if age > 1:
                sources.append(self._relay(f"{population.name}.tap{age}", population, sources[-1]))
            self.one_to_one(sources[-1], population.name, -tap)
        return sources[1:]

    def one_to_one(self, source: str, target: str, weight: int) -> None:
        identity = scipy.sparse.identity(self.groups[target].size, np.int64)
        self.links += whole_links(source, target, weight * identity)

    def _relay(self, name: str, owner: Population, source: str) -> str:
        size = owner.slots * owner.channels
        self.groups[name] = Group(name, COMPARATOR, np.zeros(size, np.int32), size, owner.name, owner.channels)
        self.one_to_one(source, name, MEMORYLESS_THRESHOLD)
        return name
