"""The neuron of the simulator's arithmetic, in which formats 1 to 5 could store a network.

That arithmetic floors a sum after its synapses, where Loihi 2 rounds each synapse. Such a network runs in NumPy only.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import CURRENT_MAX, FRACTION_BITS, ONE, POTENTIAL_MAX, require_range
from spikeloom.conversion.neuron import IntegerNeuron, Step
from spikeloom.conversion.serialization import stored

_LIMIT_GRAIN = 128


class SimulatorState(NamedTuple):
    """The membrane potential `v`, and the adaptive `threshold`, which has 8 fraction bits."""

    v: Array
    threshold: Array


@stored("neuron")
@dataclass(frozen=True)
class SimulatorNeuron(IntegerNeuron):
    """A LIF neuron with an adaptive threshold. `leak` and `decay` count 256ths; the rest are in fixed point.

    Attributes:
        leak: Share of the potential carried to the next step.
        threshold: The threshold at the first step.
        decay: Share of the threshold kept each step.
        gain: What a spike adds to the threshold.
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

    arithmetic = "simulator"
    min_exponent = -7
    chip_refusal = (
        "it has the simulator's arithmetic, which a chip would round differently; "
        "`spikeloom convert RUN --out NEW` converts it anew"
    )

    def __post_init__(self) -> None:
        require_range("leak", self.leak, 0, ONE)
        require_range("threshold decay", self.decay, 0, ONE)
        require_range("threshold", self.threshold, 1, POTENTIAL_MAX)
        require_range("threshold gain", self.gain, 0, POTENTIAL_MAX)

    @property
    def has_memory(self) -> bool:
        return self.leak > 0

    @property
    def leaks(self) -> bool:
        return self.has_memory and not self.subtracts

    def limit(self, steps: int, largest_bias: int) -> int:
        """Return the largest potential that its release accepted as within the chip's range."""
        threshold = highest = self.threshold  # of a neuron that fires at every step
        for _ in range(steps):
            threshold = (threshold * self.decay >> FRACTION_BITS) + self.gain
            highest = max(highest, threshold)
        room = CURRENT_MAX - highest - abs(self.rest) - 2
        if self.leak:
            room = (room - abs(self.floor or 0)) // 2
        return room // _LIMIT_GRAIN * _LIMIT_GRAIN

    def initial_state(self, shape: tuple[int, ...]) -> SimulatorState:
        return SimulatorState(np.zeros(shape, np.int32), np.full(shape, self.threshold << FRACTION_BITS, np.int32))

    def step(self, state: SimulatorState, current: Array) -> tuple[Step, SimulatorState]:
        """Advance one time step.

        v         = floor(v · leak / 256) + current
        spike     = v + rest >= threshold
        v         = max(v, floor); after a spike 0, or v - threshold if it subtracts
        threshold = floor(threshold) · decay / 256 + spike · gain
        """
        potential = np.clip((state.v * self.leak >> FRACTION_BITS) + current, -POTENTIAL_MAX, POTENTIAL_MAX)
        spikes = potential + self.rest >= (state.threshold + ONE - 1) >> FRACTION_BITS
        kept = potential if self.floor is None else np.maximum(potential, self.floor)
        gain = np.int32(self.gain << FRACTION_BITS)
        threshold = (state.threshold >> FRACTION_BITS) * self.decay + spikes * gain
        v = kept - spikes * np.int32(self.threshold) if self.subtracts else kept * ~spikes
        return Step(spikes, potential, potential + self.rest, state.threshold / ONE), SimulatorState(v, threshold)
