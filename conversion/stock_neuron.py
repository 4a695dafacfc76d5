"""The integer neuron: Lava's stock LIF in fixed point, with threshold adaptation as self-inhibition.

Training, the native engine and both Lava graphs are tested against `StockNeuron.step`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import CURRENT_MAX, POTENTIAL_MAX, require_range
from spikeloom.conversion.neuron import IntegerNeuron, Step
from spikeloom.conversion.serialization import stored

STATE_BITS = 6  # the fraction bits of a LIF's current and potential
DECAY_BITS = 12
DECAY_ONE = 1 << DECAY_BITS  # a decay factor of 1.0
MIN_DECAY = 1  # a LIF cannot decay its voltage to zero in one step
BIAS_MAX = 2**12 - 1
DRIVE_MAX = 2**16
MAX_TAPS = 31

# With this threshold, the residual voltage of a memoryless neuron is never above zero.
MEMORYLESS_THRESHOLD = 2
# Between two samples, such a neuron comes to rest only if its potential is above -4,096.
_MAX_MEMORYLESS_INHIBITION = 3_900


class StockState(NamedTuple):
    """A LIF's state. `current` and `potential` have 6 fraction bits. Bit k of `recent` is the spike k + 1 steps ago."""

    current: Array
    potential: Array
    recent: Array
    step: int


@stored("stock_neuron")
@dataclass(frozen=True)
class StockNeuron(IntegerNeuron):
    """The constants of a population's LIF neurons, in fixed point.

    The LIF's own threshold is fixed. `schedule` and `taps` make it adaptive, by subtracting from the input.

    Attributes:
        potential_kept: The voltage decay: the factor on v at each step, in 4096ths.
        threshold: It fires when v, rounded up, reaches this.
        schedule: The threshold schedule: an offset for each step. The last value holds from there on.
        taps: The adaptation kernel: what a spike adds to the threshold one step later, two steps later, and so on.
        current_kept: The current decay: the factor on u at each step, in 4096ths. A spike does not clear u.
    """

    potential_kept: int
    threshold: int
    schedule: tuple[int, ...] = (0,)
    taps: tuple[int, ...] = ()
    current_kept: int = 0

    def __post_init__(self) -> None:
        require_range("the voltage decay", self.potential_kept, MIN_DECAY, DECAY_ONE)
        require_range("the current decay", self.current_kept, 0, DECAY_ONE - 1)
        require_range("threshold", self.threshold, 1, POTENTIAL_MAX)
        require_range("the number of taps", len(self.taps), 0, MAX_TAPS)
        if not self.schedule:
            raise ValueError("the schedule is empty")
        if not self.has_memory and (self.threshold != MEMORYLESS_THRESHOLD or min(self.taps, default=0) < 0):
            raise ValueError(f"a neuron without memory needs threshold {MEMORYLESS_THRESHOLD}, and no negative tap")

    @property
    def has_memory(self) -> bool:
        return self.potential_kept > MIN_DECAY or self.current_kept > 0

    @property
    def leaks(self) -> bool:
        return self.potential_kept > MIN_DECAY or 0 < self.current_kept < DECAY_ONE - 1

    def scheduled(self, step: int) -> int:
        return self.schedule[min(step, len(self.schedule) - 1)]

    def whole_schedule(self, steps: int) -> Array:
        """Return the threshold schedule for each of so many steps."""
        return np.array([self.scheduled(step) for step in range(steps)])

    def limit(self, steps: int, largest_bias: int) -> int:
        """Return the largest input at which a neuron's synapses still sum to 16 bits, or zero if none does."""
        inhibition = sum(map(abs, self.taps))
        if not self.has_memory and inhibition > _MAX_MEMORYLESS_INHIBITION:
            return 0
        not_from_synapses = min(largest_bias + abs(self.schedule[-1]), BIAS_MAX)
        room = CURRENT_MAX - not_from_synapses - inhibition - max(map(abs, self.schedule))
        if self.threshold > room:
            return 0
        return room // 2 if self.current_kept else room  # the pulse that cancels a stored current is as large as it

    @property
    def stateless_limit(self) -> int:
        """The largest input at which a memoryless neuron's residual voltage, 1/4096 of v, cannot change a spike."""
        return DECAY_ONE - 1 - sum(self.taps) - max(map(abs, self.schedule))

    def initial_state(self, shape: tuple[int, ...]) -> StockState:
        zeros = np.zeros(shape, np.int64)
        return StockState(zeros, zeros, zeros, 0)

    def step(self, state: StockState, current: Array) -> tuple[Step, StockState]:
        """Advance one time step. `trunc` rounds toward zero, to 64ths.

        u     = trunc(u · current_kept / 4096) + current - schedule[step] - Σ taps[k] · spike[step - 1 - k]
        v     = trunc(v · potential_kept / 4096) + u
        spike = v > threshold - 1, and then v = 0
        """
        inhibition = np.full(current.shape, self.scheduled(state.step))
        for age, tap in enumerate(self.taps):
            inhibition += tap * (state.recent >> age & 1)
        kept_current = decayed(state.current, self.current_kept)
        drive = np.clip(current - inhibition, -DRIVE_MAX, DRIVE_MAX)
        u = np.clip(kept_current + (drive << STATE_BITS), -POTENTIAL_MAX, POTENTIAL_MAX)
        v = np.clip(decayed(state.potential, self.potential_kept) + u, -POTENTIAL_MAX, POTENTIAL_MAX)
        spikes = v > (self.threshold - 1) << STATE_BITS
        seen = Step(
            spikes=spikes,
            bounded=np.clip(current + (kept_current >> STATE_BITS), -POTENTIAL_MAX, POTENTIAL_MAX),
            potential=v / 2**STATE_BITS + inhibition,
            threshold=self.threshold + inhibition,
        )
        recent = (state.recent << 1 | spikes) & (2**MAX_TAPS - 1)
        return seen, StockState(u, v * ~spikes, recent, state.step + 1)


def decayed(values: Array, decay: Any) -> Array:
    """Multiply by 4096ths, rounding toward zero as a LIF does."""
    kept: Array = np.sign(values) * (np.abs(values) * decay >> DECAY_BITS)
    return kept
