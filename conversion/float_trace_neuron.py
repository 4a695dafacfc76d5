"""Neurons in float, each with constants of its own, and their mapping onto `TraceNeuron`."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.formats import EXPONENT_MAX, POTENTIAL_MAX, WEIGHT_MAX
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stock_neuron import DECAY_ONE, MIN_DECAY
from spikeloom.conversion.trace_neuron import FACTOR_BITS, LIMIT, TRACE_BITS, TraceNeuron, as_factors
from spikeloom.kernels.compiling import kernel

AnyReset = Literal["zero", "subtract", "subtract-now"]
DEFAULT_GROUPS = 8

_ONE_SYNAPSE = WEIGHT_MAX << EXPONENT_MAX
_CLUSTERING_ROUNDS = 12
_USUAL_RATE = 0.1  # of a weight's input


@stored("float_trace_neuron")
@dataclass(frozen=True, eq=False)
class FloatTraceNeuron:
    """The constants of a population's neurons. Each array has a value for each channel. `Neurons` has the equations.

    Attributes:
        synapse: The factor by which the synaptic current decays each step, and `leak` that of the potential.
        drive: What an input of 1 adds to the potential in its own step.
        decay: The factor by which the threshold's distance from its `baseline` decays; a spike adds `gain` to it.
        usual: The mean threshold at a spike. A LIF clears its potential to a fixed distance below the threshold,
            and this distance makes that a reset to `rest`.
        groups: The most distinct time constants. A Lava process has only one.
        resting: Where the potential starts, and what it leaks to, measured from `rest`. None is `rest` itself.
    """

    synapse: Array
    leak: Array
    drive: Array
    threshold: Array
    baseline: Array
    decay: Array
    gain: Array
    usual: Array
    rest: float
    floor: float | None
    strict: bool
    reset: AnyReset
    groups: int = DEFAULT_GROUPS
    resting: Array | None = field(default=None, metadata={"optional": True})

    @classmethod
    def like(cls, neuron: FloatNeuron, channels: int) -> "FloatTraceNeuron":
        shared = 0, neuron.leak, neuron.drive, neuron.threshold, 0, neuron.decay, neuron.gain, neuron.threshold
        reset: AnyReset = "subtract" if neuron.subtracts else "zero"
        arrays = (np.full(channels, value, np.float64) for value in shared)
        fields: list[Any] = [*arrays, neuron.rest, neuron.floor, neuron.strict, reset]
        return cls(*fields)

    @property
    def adapts(self) -> bool:
        return bool(self.gain.any() or ((self.baseline != self.threshold) & (self.decay < 1)).any())

    def thresholds(self, spikes: Array, first: Array | None = None) -> tuple[Array, Array]:
        """Return the threshold at each step of `[steps, ..., channels]` spikes, and that of the step after."""
        thresholds = np.empty(spikes.shape, np.float32)
        threshold = np.full(spikes.shape[1:], self.threshold if first is None else first, np.float64)
        shape = len(spikes), threshold.size // len(self.gain), len(self.gain)
        fired = np.ascontiguousarray(spikes, np.uint8).reshape(shape)
        _adapt(fired, self.baseline, self.decay, self.gain, threshold.reshape(shape[1:]), thresholds.reshape(shape))
        return thresholds, threshold

    def scales(self, unit: int) -> Array:
        """Return each neuron's integer for 1.0. It is such that all have the threshold `unit`."""
        scales: Array = unit / (self.threshold - self.rest)
        return scales

    def input_gain(self, unit: int) -> Array:
        """Return the integer input that stands for a current of 1."""
        gains: Array = self.drive * self.scales(unit)
        return gains

    def resting_error(self, unit: int) -> float:
        """Return the squared error of the input that holds `resting`, as that of a weight with the same effect."""
        if self.resting is None:
            return 0.0
        held = (1 - np.rint(self.leak * DECAY_ONE) / DECAY_ONE) * self.resting * self.scales(unit)
        return float(np.square((held - np.rint(held)) / self.input_gain(unit) / _USUAL_RATE).sum())

    def with_usual(self, thresholds: Array) -> "FloatTraceNeuron":
        return replace(self, usual=np.asarray(thresholds, np.float64).ravel())

    def as_stock(self, unit: int, steps: int) -> TraceNeuron:
        """Return the integer neurons, with the threshold `unit`.

        The LIF's threshold is fixed, so its changes are taken off the input. The potential keeps a share of that,
        and so only the rest is taken off again: at once by the tap, and from then on by the trace.
        """
        leak, synapse = (np.rint(decay * DECAY_ONE) for decay in (self.leak, self.synapse))
        none = np.zeros_like(leak)
        if self.reset != "zero":  # the potential is kept in u, which no spike clears
            current, potential, helped = leak, none, synapse
        elif (self.adapts and leak.any()) or self.resting is not None:  # no input could undo two decays
            current, potential, helped = none, leak, synapse
        else:
            current, potential, helped = synapse, leak, none
        current, potential = _grouped(np.stack([current, potential], 1), self.groups).T
        current = np.minimum(current, DECAY_ONE - 1)
        kept = np.maximum(current, potential) / DECAY_ONE
        cleared = {"zero": potential / DECAY_ONE * (self.usual - self.threshold) * self.scales(unit)}
        cleared |= {"subtract": none + unit, "subtract-now": unit * kept}
        values = self._adaptation(unit, kept) if self.adapts else {"tap": none}
        values |= {
            "tap": values["tap"] + cleared[self.reset],
            "current_kept": current,
            "potential_kept": np.maximum(potential, MIN_DECAY),
            "synapse_loss": as_factors(np.maximum(DECAY_ONE - helped, 1)),
        }
        if self.resting is not None:
            for name, share in ("offset", 1 - kept), ("start", kept):
                values[name] = values.get(name, 0) + share * self.resting * self.scales(unit)
        whole = {name: np.rint(value).clip(-POTENTIAL_MAX, POTENTIAL_MAX) for name, value in values.items()}
        return TraceNeuron.plain(len(leak), unit + self.strict, **whole)

    def _adaptation(self, unit: int, kept: Array) -> dict[str, Array]:
        scales = self.scales(unit)
        loss = as_factors((1 - self.decay) * DECAY_ONE)
        lasting = DECAY_ONE / np.maximum(loss, 1)
        # A threshold that sinks to the resting potential would be reached by rounding errors alone.
        errors = 2 + 2 * np.where(kept < 1 - 1 / DECAY_ONE, 1 / np.maximum(1 - kept, 1 / DECAY_ONE), lasting)
        lowest = np.where(self.baseline >= self.rest, self.rest + errors / scales, -np.inf)
        fall = (self.threshold - np.maximum(self.baseline, lowest)).clip(0) * scales * (loss > 0)
        tail = 1 - loss / DECAY_ONE - kept
        gained, first = self.gain * scales * np.abs(tail), fall * np.abs(tail)
        room = np.minimum(_ONE_SYNAPSE / (np.maximum(gained, first) + 1e-9), (LIMIT << 7) / (gained * lasting + 1e-9))
        finest = np.where(loss % (DECAY_ONE >> FACTOR_BITS), TRACE_BITS, FACTOR_BITS)  # 128ths need no lower exponent
        bits = np.floor(np.log2(room)).clip(0, finest)
        gained, first = np.rint(gained * 2**bits), np.rint(first * 2**bits)
        offset = np.rint(fall * (1 - kept))
        return {
            "tap": self.gain * scales,
            "offset": offset,
            "start": -offset,
            "trace_gain": gained,
            "trace_start": first,
            "trace_loss": loss,
            "trace_weight": np.sign(tail) * DECAY_ONE / 2**bits * (gained + first > 0),
        }


def _grouped(kept: Array, groups: int) -> Array:
    """Reduce the rows of decays to so many distinct ones, by k-means on the logarithms of their time constants."""
    if not (kept != kept[0]).any():
        return kept
    distinct, places = np.unique(kept, axis=0, return_inverse=True)
    if len(distinct) <= groups:
        return kept
    points = np.log(DECAY_ONE + 1 - distinct)
    centres = points[:1]
    while len(centres) < groups:  # each starts as far as it can from the others, so that nothing is left to chance
        centres = np.vstack([centres, points[_distances(points, centres).min(1).argmax()]])
    for _ in range(_CLUSTERING_ROUNDS):
        members = _distances(points, centres).argmin(1) == np.arange(len(centres))[:, None]
        members = members[members.any(1)]
        centres = members @ points / members.sum(1, keepdims=True)
    grouped: Array = np.rint(DECAY_ONE + 1 - np.exp(centres))[_distances(points, centres).argmin(1)][places.ravel()]
    return grouped


def _distances(points: Array, centres: Array) -> Array:
    distances: Array = np.square(points[:, None] - centres).sum(2)
    return distances


@kernel
def _adapt(spikes: Array, baseline: Array, decay: Array, gain: Array, threshold: Array, thresholds: Array) -> None:
    for step in range(len(spikes)):
        for row in range(len(threshold)):
            for at in range(len(gain)):
                now = thresholds[step, row, at] = threshold[row, at]
                threshold[row, at] = baseline[at] + decay[at] * (now - baseline[at]) + gain[at] * spikes[step, row, at]
