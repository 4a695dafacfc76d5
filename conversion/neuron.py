"""The integer neuron of the simulator's arithmetic. Training and every back end are tested against `Neuron.step`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.encoding import stored
from spikeloom.conversion.formats import CURRENT_MAX, FRACTION_BITS, ONE, POTENTIAL_MAX, as_mantissa, require_range

# Any multiple of this up to CURRENT_MAX is a single weight, which the pulse that clears a potential needs.
_LIMIT_GRAIN = 128


class Step(NamedTuple):
    """What one step shows of neurons: `potential` was tested against `threshold`, and `bounded` has a limit."""

    spikes: Array
    bounded: Array
    potential: Array
    threshold: Array


class IntegerState(NamedTuple):
    """`carry` is the potential left from the step before. `threshold` has 8 fraction bits."""

    carry: Array
    threshold: Array


@stored("neuron")
@dataclass(frozen=True)
class Neuron:
    """Constants of a population. `leak` and `decay` count 256ths; the rest are in the population's unit.

    Attributes:
        leak: Share of the potential carried to the next step.
        threshold: The threshold at the first step.
        decay: Share of the threshold kept each step.
        gain: What a spike adds to the threshold; at most 8 significant bits, as it becomes a weight.
        rest: Added to the potential before the firing test. Potentials are measured from the reset value.
        floor: The lowest potential carried on, or None.
        subtracts: A spike takes the threshold off the potential, instead of clearing it.
    """

    leak: int
    threshold: int
    decay: int
    gain: int
    rest: int = 0
    floor: int | None = None
    subtracts: bool = False

    def __post_init__(self) -> None:
        require_range("leak", self.leak, 0, ONE)
        require_range("threshold decay", self.decay, 0, ONE)
        require_range("threshold", self.threshold, 1, POTENTIAL_MAX)
        require_range("threshold gain", self.gain, 0, POTENTIAL_MAX)
        if self.subtracts and (self.leak, self.decay, self.gain, self.rest, self.floor) != (ONE, ONE, 0, 0, None):
            raise ValueError("reset by subtraction needs a fixed threshold, and no leak, rest or floor")
        weight = self.threshold if self.subtracts else self.gain
        mantissa, exponent = as_mantissa(weight)
        if mantissa << exponent != weight:
            raise ValueError(f"{'threshold' if self.subtracts else 'gain'} {weight} has more than 8 significant bits")
        if self.floor is not None and (self.leak != ONE or self.floor > -abs(self.rest)):
            raise ValueError("a floor needs a neuron with no leak, and must lie below its resting potential")

    @property
    def has_memory(self) -> bool:
        """Whether it carries a potential from step to step."""
        return self.leak > 0

    @property
    def leaks(self) -> bool:
        """Whether it multiplies what it carries."""
        return self.has_memory and not self.subtracts

    def highest_threshold(self, steps: int) -> int:
        """The threshold of a neuron that fires at every step, at its highest, rounded up."""
        threshold = highest = self.threshold
        for _ in range(steps):
            threshold = (threshold * self.decay >> FRACTION_BITS) + self.gain
            highest = max(highest, threshold)
        return highest + 1

    def limit(self, steps: int, largest_bias: int) -> int:
        """The largest potential at which every current of the chip's graph stays within 16 bits.

        The threshold shares the comparator's current. A neuron with memory gets half of the rest, because the
        pulse that clears its potential is as large as the potential and can have the same sign.
        """
        room = CURRENT_MAX - self.highest_threshold(steps) - abs(self.rest) - 1
        if self.leak:
            room = (room - abs(self.floor or 0)) // 2
        return room // _LIMIT_GRAIN * _LIMIT_GRAIN

    def initial_state(self, shape: tuple[int, ...]) -> IntegerState:
        return IntegerState(np.zeros(shape, np.int32), np.full(shape, self.threshold << FRACTION_BITS, np.int32))

    def step(self, state: IntegerState, current: Array) -> tuple[Step, IntegerState]:
        """One step.

        v         = floor(carry · leak / 256) + current
        spike     = v + rest >= threshold
        carry     = max(v, floor); after a spike 0, or v - threshold if it subtracts
        threshold = floor(threshold) · decay / 256 + spike · gain
        """
        potential = np.clip((state.carry * self.leak >> FRACTION_BITS) + current, -POTENTIAL_MAX, POTENTIAL_MAX)
        spikes = potential + self.rest >= (state.threshold + ONE - 1) >> FRACTION_BITS
        kept = potential if self.floor is None else np.maximum(potential, self.floor)
        gain = np.int32(self.gain << FRACTION_BITS)
        threshold = (state.threshold >> FRACTION_BITS) * self.decay + spikes * gain
        carry = kept - spikes * np.int32(self.threshold) if self.subtracts else kept * ~spikes
        return Step(spikes, potential, potential + self.rest, state.threshold / ONE), IntegerState(carry, threshold)
