"""The few shared neurons that tell a graph's populations when a sample begins and ends."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.stock_neuron import DECAY_ONE, MEMORYLESS_THRESHOLD
from spikeloom.conversion.wiring.parts import COMPARATOR, RECTIFIER, Dynamics, Group, Link, padded, whole_links

_ALWAYS, _FIRST = "clock.always", "clock.first"
_FIRE = MEMORYLESS_THRESHOLD


class Timing:
    """Adds single neurons to `groups` and `links`, each once, and returns their names.

    Args:
        cycle: The ticks after which all repeats, or None for a graph that is never reset.
    """

    def __init__(self, groups: dict[str, Group], links: list[Link], cycle: int | None) -> None:
        self._groups = groups
        self._links = links
        self._cycle = cycle

    def at(self, tick: int) -> str:
        """Return a neuron that fires at this tick, and again in each cycle."""
        if not tick:
            return self._neuron(_FIRST, COMPARATOR, {self.always(): -_FIRE}, bias=_FIRE)
        if self._cycle is None:
            return self._neuron(f"clock.at{tick}", COMPARATOR, {self.at(tick - 1): _FIRE})
        counter = Dynamics("LIF", du=DECAY_ONE - 1, dv=0, vth=self._cycle - 1)
        return self._neuron(f"clock.at{tick}", counter, {self.at(0): self._cycle - 1 - tick}, bias=1)

    def during(self, first: int, ticks: int) -> str:
        """Return a neuron that fires for so many ticks of each cycle. With no cycle, it never stops."""
        name = f"clock.from{first}"
        if self._cycle is None and not first:
            return self.always()
        inputs = {name: _FIRE, self.at(first - 1): _FIRE}
        if self._cycle is not None:
            inputs[self.at(first + ticks - 1)] = -_FIRE
        return self._neuron(name, COMPARATOR, inputs, sends=ticks)

    def always(self) -> str:
        return self._neuron(_ALWAYS, COMPARATOR, {}, bias=_FIRE, sends=self._cycle or 1)

    def value(self, value: int, tick: int) -> str:
        """Return a neuron that sends a graded value at this tick of each cycle."""
        return self._neuron(f"clock.value{value}at{tick}", RECTIFIER, {self.at(tick - 1): value})

    def send(self, source: str, target: str, weights: Array) -> None:
        """Connect one of these neurons to a group, with a weight for each of its first neurons."""
        self._links += whole_links(source, target, padded(np.reshape(weights, (-1, 1)), self._groups[target].size, 1))

    def _neuron(self, name: str, dynamics: Dynamics, inputs: dict[str, int], bias: int = 0, sends: int = 1) -> str:
        if name not in self._groups:
            self._groups[name] = Group(name, dynamics, np.array([bias], np.int32), helpers=1, sends=sends)
            for source, weight in inputs.items():
                self.send(source, name, np.array(weight))
        return name
