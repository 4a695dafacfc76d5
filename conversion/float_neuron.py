"""The real-valued neuron, and its integer form in each arithmetic."""

from dataclasses import dataclass, field

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.encoding import stored
from spikeloom.conversion.formats import ONE, PACKED_TAP_BITS, WEIGHT_MAX, as_mantissa
from spikeloom.conversion.stock_neuron import ALL_KEPT, LEAST_KEPT, MEMORYLESS_THRESHOLD, MOST_TAPS, StockNeuron

# Each tap but the first costs a relay for each neuron. Taps end once all later ones add up to less than this
# share of the first threshold.
_FORGOTTEN_SHARE = 1 / 8
_MOST_PACKED_TAPS = 5
_USUAL_RATE = 0.4  # of a neuron that is firing


@stored("float_neuron")
@dataclass(frozen=True)
class FloatNeuron:
    """The real-valued twin of `neuron.Neuron`. The current is scaled by `drive`, which is 1/tau.

    If it `subtracts`, the step after a spike takes the first threshold off what the leak has left.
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

    def in_fixed_point(self, unit: int) -> "FloatNeuron":
        """Return its constants rounded at the scale `unit`, as quantization-aware training uses them for gradients."""
        mantissa, exponent = as_mantissa(round(self.gain * unit))
        return FloatNeuron(
            leak=round(self.leak * ONE) / ONE,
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
        """In the chip's arithmetic, where the threshold is fixed, and its changes are taken off the input instead.

        The first threshold fades in the schedule, and what a spike adds fades in the taps. A neuron with a leak keeps
        some of what was taken off, so each step takes off only the rest. Its reset clears both, and so leaves it a
        typical threshold below the one that it has just reached. The floor is the LIF's own.
        """
        fading = self.decay ** np.arange(steps)
        thresholds = (self.threshold * fading - self.rest) * unit + self.strict
        raises = self.gain * unit * fading[: self._count_taps(fading[:-1])]
        if self.subtracts:
            return self._as_subtracting(thresholds, raises, (self.threshold - self.rest) * unit)
        leak = round(self.leak * ONE) / ONE
        if not leak:
            schedule = _schedule(thresholds - MEMORYLESS_THRESHOLD)
            return StockNeuron(LEAST_KEPT, MEMORYLESS_THRESHOLD, schedule, _taps(raises))
        # Neurons fire most once the first threshold has faded.
        usual = thresholds + np.convolve(np.r_[0, raises], np.full(steps, _USUAL_RATE))[:steps]
        typical = max(round(float(usual[steps // 2 :].mean())), MEMORYLESS_THRESHOLD)
        schedule = _schedule(_less_what_is_kept(thresholds - typical, leak)[:steps])
        return StockNeuron(
            round(leak * ALL_KEPT), typical, schedule, _taps(_less_what_is_kept(raises, leak)[: steps - 1])
        )

    def _as_subtracting(self, thresholds: Array, raises: Array, subtracted: float) -> StockNeuron:
        """The potential is kept in the LIF's current, which a spike does not clear."""
        steps = len(thresholds)
        kept = min(round(self.leak * ALL_KEPT), ALL_KEPT - 1)
        fixed = max(round(float(thresholds[-1])), MEMORYLESS_THRESHOLD) if kept else MEMORYLESS_THRESHOLD
        schedule = _less_what_is_kept(thresholds - fixed, kept / ALL_KEPT)[:steps]
        taps = _less_what_is_kept(raises, kept / ALL_KEPT)
        taps[0] += subtracted
        return StockNeuron(LEAST_KEPT, fixed, _schedule(schedule), _taps(taps[: steps - 1]), kept)

    def _count_taps(self, fading: Array) -> int:
        from_there_on = self.gain * fading[::-1].cumsum()[::-1]
        needed = np.count_nonzero(from_there_on > _FORGOTTEN_SHARE * self.threshold)
        least = 1 if self.gain and len(fading) else 0
        return int(np.clip(needed, least, MOST_TAPS - 1))


def _less_what_is_kept(levels: Array, leak: float) -> Array:
    """The inputs that hold a leaky potential at these levels, and then return it to zero."""
    inputs: Array = np.r_[levels, 0] - leak * np.r_[0, levels]
    return inputs


def _schedule(values: Array) -> tuple[int, ...]:
    """Each differs from the last by a single weight."""
    differences = values - values[-1]
    grain = _grain(np.abs(differences).max(), WEIGHT_MAX)
    return (*_without_final_zeros(_rounded(differences, grain), round(values[-1])), round(values[-1]))


def _taps(values: Array) -> tuple[int, ...]:
    """Each is a single weight. A few are so coarse that kernels can pack them into one word."""
    if not values.any():
        return ()
    grain = _grain(np.abs(values).max(), WEIGHT_MAX)
    if len(values) <= _MOST_PACKED_TAPS and values.min() >= 0:
        room = 2 ** (PACKED_TAP_BITS // len(values))
        grain = max(grain, _grain(values.sum(), room - len(values)))
    return _without_final_zeros(_rounded(values, grain))


def _grain(size: float, most: int) -> int:
    """The smallest power of two of which `size` is at most `most` times."""
    grain = 1
    while size > most * grain:
        grain *= 2
    return grain


def _rounded(values: Array, grain: int) -> Array:
    multiples: Array = np.rint(values / grain).astype(np.int64) * grain
    return multiples


def _without_final_zeros(values: Array, plus: int = 0) -> tuple[int, ...]:
    return tuple((np.trim_zeros(values, "b") + plus).tolist())
