"""The integer neuron with traces: Lava's stock LIF, and graded helper neurons that hold what it cannot.

Training, the native engine and both Lava graphs are tested against `TraceNeuron.step`.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import POTENTIAL_MAX, freeze, require_range
from spikeloom.conversion.neuron import IntegerNeuron, Step
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stock_neuron import DECAY_BITS, DECAY_ONE, DRIVE_MAX, MIN_DECAY, STATE_BITS, decayed

THRESHOLD_MAX = 2**17 - 1
SILENCING = 2**14  # the inhibition that ends a sample. With any input within the limit, it still fits 16 bits
LIMIT = SILENCING - 16
SYNAPSE_OFFSET = 2**14  # a helper sends no negative value, so it holds the synaptic current plus this
TRACE_BITS = 8  # the most fraction bits of an adaptation trace
FACTOR_BITS = 7  # the significant bits of one synapse
NEGATIVE_ROOM = 7  # a LIF's current may sink to so many limits


class TraceState(NamedTuple):
    """The LIF's `current` and `potential`, with 6 fraction bits, its last spikes, and its helpers' values."""

    current: Array
    potential: Array
    fired: Array
    trace: Array
    synapse: Array
    step: int


@stored("trace_neuron")
@dataclass(frozen=True, eq=False)
class TraceNeuron(IntegerNeuron):
    """The constants of a population's neurons, in fixed point. Each array is int32, with a value for each channel.

    Attributes:
        threshold: It fires when v, rounded up, reaches this. Unlike thresholds are folded into the weights.
        current_kept: The factor on the LIF's current u at each step, in 4096ths.
        potential_kept: The same for its potential v.
        offset: An input at every step, and `start` one at the first. They move the threshold to its baseline.
        tap: What a spike takes off the next step's input.
        trace_gain: What a spike adds to the adaptation trace, which begins at `trace_start`.
        trace_loss: The share of that trace which each step loses, in 4096ths.
        trace_weight: The share of it that is taken off the input, in 4096ths. With 0, there is no such helper.
        synapse_loss: The share of the synaptic current that each step loses. With 4096, no helper holds one.
    """

    threshold: int
    current_kept: Array
    potential_kept: Array
    offset: Array
    start: Array
    tap: Array
    trace_gain: Array
    trace_start: Array
    trace_loss: Array
    trace_weight: Array
    synapse_loss: Array

    def __post_init__(self) -> None:
        require_range("threshold", self.threshold, 1, THRESHOLD_MAX)
        bounds = {
            "current_kept": (0, DECAY_ONE - 1),
            "potential_kept": (MIN_DECAY, DECAY_ONE),
            "trace_loss": (0, DECAY_ONE),
            "trace_weight": (-DECAY_ONE, DECAY_ONE),
            "synapse_loss": (0, DECAY_ONE),
        } | dict.fromkeys(("trace_gain", "trace_start"), (0, POTENTIAL_MAX))
        for name, values in self.arrays.items():
            freeze(values, np.int32, 1, name)
            require_range(f"the length of {name}", len(values), self.channels, self.channels)
            for extreme in values.min(), values.max():
                require_range(name, int(extreme), *bounds.get(name, (-POTENTIAL_MAX, POTENTIAL_MAX)))
        factors = np.concatenate([self.trace_loss, self.trace_weight, self.synapse_loss])
        if (as_factors(factors) != factors).any():
            raise ValueError(f"a helper's factor has more than {FACTOR_BITS} significant bits")

    @classmethod
    def plain(cls, channels: int, threshold: int, **values: int | Array) -> "TraceNeuron":
        """Return memoryless neurons with no helpers, but for the given `values`."""
        usual = {"potential_kept": MIN_DECAY, "synapse_loss": DECAY_ONE} | values
        return cls(threshold, *(np.full(channels, usual.get(field.name, 0), np.int32) for field in fields(cls)[1:]))

    @property
    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @property
    def channels(self) -> int:
        return len(self.tap)

    @property
    def has_memory(self) -> bool:
        return bool((self.potential_kept > MIN_DECAY).any() or self.current_kept.any())

    @property
    def leaks(self) -> bool:
        kept = np.concatenate([self.potential_kept, self.current_kept])
        return bool(((kept > MIN_DECAY) & (kept < DECAY_ONE - 1)).any())

    def of_channels(self, kept: Array) -> "TraceNeuron":
        return replace(self, **{name: values[kept] for name, values in self.arrays.items()})  # type: ignore[arg-type]

    def limit(self, steps: int, largest_bias: int) -> int:
        return LIMIT

    def initial_state(self, shape: tuple[int, ...]) -> TraceState:
        zeros = np.zeros(shape, np.int32)
        return TraceState(zeros, zeros, zeros, zeros, zeros + SYNAPSE_OFFSET, 0)

    def step(self, state: TraceState, current: Array) -> tuple[Step, TraceState]:
        """Advance one time step. `part(x, n)` is `x · n / 4096`, rounded half away from zero.

        synapse = synapse - part(synapse, synapse_loss) + current
        input   = synapse + offset - tap · spike - part(trace, trace_weight)       and `start`, at the first step
        trace   = trace - part(trace, trace_loss) + trace_gain · spike             and `trace_start`
        u       = trunc(u · current_kept / 4096) + input
        v       = trunc(v · potential_kept / 4096) + u
        spike   = v > threshold - 1, and then v = 0
        """
        is_first = not state.step
        lost = _part(state.synapse, self.synapse_loss) - _part(np.array(SYNAPSE_OFFSET), self.synapse_loss)
        synapse = np.clip(state.synapse - SYNAPSE_OFFSET - lost + current, -POTENTIAL_MAX, POTENTIAL_MAX)
        own = self.offset + is_first * self.start - self.tap * state.fired - _part(state.trace, self.trace_weight)
        drive = synapse + own
        gained = self.trace_gain * state.fired + is_first * self.trace_start
        trace = np.minimum(state.trace - _part(state.trace, self.trace_loss) + gained, POTENTIAL_MAX)
        u = decayed(state.current.astype(np.int64), self.current_kept) + (
            drive.clip(-DRIVE_MAX, DRIVE_MAX) << STATE_BITS
        )
        u = u.clip(-POTENTIAL_MAX, POTENTIAL_MAX)
        v = (decayed(state.potential.astype(np.int64), self.potential_kept) + u).clip(-POTENTIAL_MAX, POTENTIAL_MAX)
        spikes = v > (self.threshold - 1) << STATE_BITS
        # What the inhibition that ends a sample must outweigh, and what would pass a helper's or the LIF's range.
        excess = (u >> STATE_BITS) - self.threshold * (self.potential_kept == MIN_DECAY)
        sizes = np.abs(drive), np.abs(synapse), excess, (-u >> STATE_BITS) // NEGATIVE_ROOM, trace >> TRACE_BITS
        seen = Step(spikes, np.max(sizes, 0), v / 2**STATE_BITS, np.full(v.shape, self.threshold))
        held = np.maximum(synapse + SYNAPSE_OFFSET, 0)
        arrays = (array.astype(np.int32) for array in (u, v * ~spikes, spikes, trace, held))
        return seen, TraceState(*arrays, state.step + 1)  # type: ignore[call-arg]


def as_factors(values: Array) -> Array:
    """Round 4096ths to the significant bits that one synapse holds."""
    grain = 2.0 ** np.maximum(np.frexp(np.rint(values))[1] - FACTOR_BITS, 0)
    factors: Array = (np.rint(values / grain) * grain).astype(np.int32)
    return factors


def _part(values: Array, factor: Array) -> Array:
    """Multiply values that are not negative by 4096ths, rounding as a chip's synapse does."""
    part: Array = np.sign(factor) * (values.astype(np.int64) * np.abs(factor) + DECAY_ONE // 2 >> DECAY_BITS)
    return part
