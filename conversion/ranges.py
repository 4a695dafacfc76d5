"""Range analysis: how large thresholds can grow, and what that leaves of the chip's 16-bit current."""

from dataclasses import dataclass

from spikeloom.conversion.formats import CURRENT_MAX, FRACTION_BITS
from spikeloom.conversion.neuron import Neuron

# Any multiple of this up to CURRENT_MAX is a single weight, which the pulse that clears a potential needs.
_LIMIT_GRAIN = 128


@dataclass(frozen=True)
class Extent:
    """The lowest and highest potential seen in a population, and how many lay beyond its limit."""

    low: int = 0
    high: int = 0
    violations: int = 0

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(min(self.low, other.low), max(self.high, other.high), self.violations + other.violations)

    @property
    def peak(self) -> int:
        return max(-self.low, self.high)


def highest_threshold(neuron: Neuron, steps: int) -> int:
    """The threshold of a neuron that fires at every step, at its highest, rounded up."""
    threshold = highest = neuron.threshold
    for _ in range(steps):
        threshold = (threshold * neuron.decay >> FRACTION_BITS) + neuron.gain
        highest = max(highest, threshold)
    return highest + 1


def potential_limit(neuron: Neuron, steps: int) -> int:
    """The largest potential at which every current of the chip's graph stays within 16 bits.

    The threshold shares the comparator's current. A neuron with memory gets half of the rest, because the
    pulse that clears its potential is as large as the potential and can have the same sign.
    """
    room = CURRENT_MAX - highest_threshold(neuron, steps) - abs(neuron.rest) - 1
    if neuron.leak:
        room = (room - abs(neuron.floor or 0)) // 2
    return room // _LIMIT_GRAIN * _LIMIT_GRAIN
