"""The adaptive LIF neuron in float, and its mapping onto Lava's stock LIF."""

from dataclasses import dataclass, field

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import ONE, PACKED_TAP_BITS, WEIGHT_MAX, as_mantissa
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stock_neuron import (
    DECAY_BITS,
    DECAY_ONE,
    MAX_TAPS,
    MEMORYLESS_THRESHOLD,
    MIN_DECAY,
    StockNeuron,
)

# Each tap of the adaptation kernel but the first costs a relay neuron. The kernel is cut off once its tail sums to
# less than this share of the initial threshold.
_FORGOTTEN_SHARE = 1 / 8
_MAX_PACKED_TAPS = 5
_SLOW_DECAY = 0.75
_USUAL_RATE = 0.4  # of a neuron that is firing


@stored("float_neuron")
@dataclass(frozen=True)
class FloatNeuron:
    """The constants of a LIF neuron with an adaptive threshold. `Neurons` has the equations.

    Attributes:
        leak: The factor by which the potential decays each step.
        drive: The factor on the input current, 1/tau.
        decay: The factor by which the threshold decays each step; a spike then adds `gain` to it.
        rest: The reset potential, from which potentials and their `floor` are measured.
        strict: It fires on `>`, not `>=`.
        subtracts: It resets by subtracting the initial threshold, in the step after the spike.
        leak_bits: The bits to which the leak is rounded.
        least_threshold: In integers, a decaying threshold stops here, so that a neuron with no input stays silent.
        runs_on: It may get more steps than it is converted for. With no leak, its threshold is then followed further.
    """

    leak: float
    drive: float
    threshold: float
    decay: float
    gain: float
    rest: float
    floor: float | None
    strict: bool
    subtracts: bool = field(default=False, metadata={"optional": True})
    leak_bits: int = DECAY_BITS
    least_threshold: int = 1
    runs_on: bool = field(default=False, metadata={"optional": True})

    @property
    def _rounded_leak(self) -> float:
        return round(self.leak * (1 << self.leak_bits)) / (1 << self.leak_bits)

    @property
    def has_few_taps(self) -> bool:
        """Whether it has no memory but a short adaptation kernel, which a few relays hold."""
        is_brief = self._count_taps(self.decay ** np.arange(MAX_TAPS)) <= _MAX_PACKED_TAPS and self.decay <= _SLOW_DECAY
        return not self.leak and (is_brief or (self.decay, self.gain) == (1, 0))

    def input_gain(self, unit: int) -> float:
        """Return the integer input that stands for a current of 1."""
        return self.drive * unit

    def in_fixed_point(self, unit: int) -> "FloatNeuron":
        """Return its constants rounded at the scale `unit`, as quantization-aware training uses them for gradients."""
        mantissa, exponent = as_mantissa(round(self.gain * unit))
        return FloatNeuron(
            leak=self._rounded_leak,
            drive=self.drive * unit,
            threshold=max(round(self.threshold * unit), 1),
            decay=round(self.decay * ONE) / ONE,
            gain=mantissa << exponent,
            rest=round(self.rest * unit) - self.strict,
            floor=None,
            strict=False,
            subtracts=self.subtracts,
        )

    def as_stock(self, unit: int, steps: int) -> StockNeuron:
        """Return the integer neuron at the scale `unit`.

        Lava's LIF has a fixed threshold, so a threshold's changes are subtracted from the input instead: the decay of
        the initial threshold as a schedule, and each spike's increment as an adaptation kernel. A leaky neuron retains
        part of what was subtracted, so each step subtracts only the rest. Its reset clears that part too, which leaves
        it a typical threshold below the one that it has just reached. The floor is the LIF's own.
        """
        if self.runs_on and not self.leak:
            steps = max(steps, MAX_TAPS + 1)
        fading = self.decay ** np.arange(steps)
        least = 0 if self.strict else self.least_threshold / unit
        thresholds = (np.maximum(self.threshold * fading, least) - self.rest) * unit + self.strict
        raises = self.gain * unit * fading[: self._count_taps(fading[:-1])]
        if self.subtracts:
            return self._as_subtracting(thresholds, raises, (self.threshold - self.rest) * unit)
        leak = self._rounded_leak
        if not leak:
            schedule = _schedule(thresholds - MEMORYLESS_THRESHOLD)
            return StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD, schedule, _taps(raises))
        # Neurons fire most once the first threshold has faded.
        usual = thresholds + np.convolve(np.r_[0, raises], np.full(steps, _USUAL_RATE))[:steps]
        typical = max(round(float(usual[steps // 2 :].mean())), MEMORYLESS_THRESHOLD)
        schedule = _schedule(_leak_compensated(thresholds - typical, leak)[:steps])
        return StockNeuron(
            round(leak * DECAY_ONE), typical, schedule, _taps(_leak_compensated(raises, leak)[: steps - 1])
        )

    def _as_subtracting(self, thresholds: Array, raises: Array, subtracted: float) -> StockNeuron:
        """Return a neuron that resets by subtraction. It integrates in the LIF's current, which no spike clears."""
        steps = len(thresholds)
        kept = min(round(self.leak * DECAY_ONE), DECAY_ONE - 1)
        fixed = max(round(float(thresholds[-1])), MEMORYLESS_THRESHOLD) if kept else MEMORYLESS_THRESHOLD
        schedule = _leak_compensated(thresholds - fixed, kept / DECAY_ONE)[:steps]
        taps = _leak_compensated(raises, kept / DECAY_ONE)
        taps[0] += subtracted
        return StockNeuron(MIN_DECAY, fixed, _schedule(schedule), _taps(taps[: steps - 1]), kept)

    def _count_taps(self, fading: Array) -> int:
        from_there_on = self.gain * fading[::-1].cumsum()[::-1]
        needed = np.count_nonzero(from_there_on > _FORGOTTEN_SHARE * self.threshold)
        min_taps = 1 if self.gain and len(fading) else 0
        return int(np.clip(needed, min_taps, MAX_TAPS - 1))


def _leak_compensated(levels: Array, leak: float) -> Array:
    """Return the inputs that hold a leaky potential at these levels, and then return it to zero."""
    inputs: Array = np.r_[levels, 0] - leak * np.r_[0, levels]
    return inputs


def _schedule(values: Array) -> tuple[int, ...]:
    """Round a threshold schedule so that each value differs from the final one by a single 8-bit weight."""
    differences = values - values[-1]
    quantum = _quantum(np.abs(differences).max(), WEIGHT_MAX)
    return (*_without_final_zeros(_rounded(differences, quantum), round(values[-1])), round(values[-1]))


def _taps(values: Array) -> tuple[int, ...]:
    """Round an adaptation kernel to single weights. A short one is rounded until it packs into one word."""
    if not values.any():
        return ()
    quantum = _quantum(np.abs(values).max(), WEIGHT_MAX)
    if len(values) <= _MAX_PACKED_TAPS and values.min() >= 0:
        room = 2 ** (PACKED_TAP_BITS // len(values))
        quantum = max(quantum, _quantum(values.sum(), room - len(values)))
    return _without_final_zeros(_rounded(values, quantum))


def _quantum(size: float, bound: int) -> int:
    """Return the smallest power of two q for which `size <= bound · q`."""
    quantum = 1
    while size > bound * quantum:
        quantum *= 2
    return quantum


def _rounded(values: Array, quantum: int) -> Array:
    multiples: Array = np.rint(values / quantum).astype(np.int64) * quantum
    return multiples


def _without_final_zeros(values: Array, plus: int = 0) -> tuple[int, ...]:
    return tuple((np.trim_zeros(values, "b") + plus).tolist())
