"""The integer neuron. Training, the native engine and both Lava graphs are tested against `step`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.encoding import stored
from spikeloom.conversion.formats import FRACTION_BITS, ONE, POTENTIAL_MAX, as_mantissa, require_range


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


class IntegerState(NamedTuple):
    """`carry` is the potential left from the step before. `threshold` has 8 fraction bits."""

    carry: Array
    threshold: Array


def initial_state(neuron: Neuron, shape: tuple[int, ...]) -> IntegerState:
    return IntegerState(np.zeros(shape, np.int32), np.full(shape, neuron.threshold << FRACTION_BITS, np.int32))


def step(neuron: Neuron, state: IntegerState, current: Array) -> tuple[Array, Array, IntegerState]:
    """One step. Returns the spikes, the potential that was tested, and the next state.

    v         = floor(carry · leak / 256) + current
    spike     = v + rest >= threshold
    carry     = max(v, floor); after a spike 0, or v - threshold if it subtracts
    threshold = floor(threshold) · decay / 256 + spike · gain
    """
    potential = np.clip((state.carry * neuron.leak >> FRACTION_BITS) + current, -POTENTIAL_MAX, POTENTIAL_MAX)
    spikes = potential + neuron.rest >= (state.threshold + ONE - 1) >> FRACTION_BITS
    kept = potential if neuron.floor is None else np.maximum(potential, neuron.floor)
    gain = np.int32(neuron.gain << FRACTION_BITS)
    threshold = (state.threshold >> FRACTION_BITS) * neuron.decay + spikes * gain
    carry = kept - spikes * np.int32(neuron.threshold) if neuron.subtracts else kept * ~spikes
    return spikes, potential, IntegerState(carry, threshold)
