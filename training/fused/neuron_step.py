"""One training step of a vector of neurons, and its surrogate gradient. Their plain twin is `Neurons.forward`."""

import math
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.stock_neuron import DECAY_ONE, STATE_BITS
from spikeloom.kernels.adaptation import Adaptation, inhibition, record_spikes
from spikeloom.kernels.compiling import subroutine
from spikeloom.kernels.lanes import Lanes, convert, floor, maximum, minimum, multiply_add, reinterpret, where

_LOG2_E = 1 / math.log(2)
# Polynomials for 2^x from -1/2 to 1/2, the highest power first: within 0.008%, and as close as float32 comes.
QUICK_SERIES = 0.05517167, 0.24261112, 0.69326099, 0.99992807
EXACT_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(7, -1, -1))
_ROUNDER = 1.5 * 2**23
_FRACTIONS = 2**STATE_BITS


class StockConstants(NamedTuple):
    """A `StockNeuron`'s constants as the kernel reads them. They are used only if the layer is quantized."""

    is_used: bool
    v_decay: np.float32
    threshold: np.float32
    schedule: Array
    taps: Adaptation


class StepConstants(NamedTuple):
    """A `Neurons` layer's constants as the kernel reads them."""

    leak: np.float32
    threshold: np.float32
    decay: np.float32
    gain: np.float32
    feedback_gain: np.float32
    rest: np.float32
    floor: np.float32
    firing_margin: np.float32
    alpha: np.float32
    per_unit: np.float32
    spike_cost: np.float32
    has_memory: bool
    surrogate: int
    stock: StockConstants

    def averaged_over(self, samples: int) -> "StepConstants":
        """Return the constants for a loss that is the mean over so many samples."""
        return self._replace(spike_cost=np.float32(self.spike_cost / samples))


@subroutine
def is_default(neuron: StepConstants) -> bool:
    """Return whether it is the default neuron, quantized."""
    return neuron.stock.is_used and neuron.stock.taps.bits != 0 and not neuron.has_memory and neuron.surrogate == 0


@subroutine
def round_down(values: Lanes, neuron: StepConstants) -> Lanes:
    return floor(values) if neuron.stock.is_used else values


@subroutine
def advance(
    neuron: StepConstants, scheduled: np.float32, current: Lanes, v: Lanes, threshold: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Advance one step. Return the margin over the threshold, the potential, and the next `v` and threshold."""
    if neuron.stock.is_used:
        return _stock_step(neuron.stock, neuron.has_memory, current - scheduled, v, threshold)
    potential = current
    if neuron.has_memory:
        potential = potential + neuron.leak * v
    margin = potential + neuron.rest - threshold
    fires = margin >= neuron.firing_margin
    decayed = neuron.decay * threshold
    return (
        margin,
        potential,
        where(fires, 0, maximum(potential, neuron.floor)),
        where(fires, decayed + neuron.gain, decayed),
    )


@subroutine
def _stock_step(
    stock: StockConstants, has_memory: bool, current: Lanes, v: Lanes, word: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Advance the integer neuron. Its adaptation `word` takes the place of the threshold in the state."""
    recent = reinterpret(word, np.int32)
    drive = current - convert(inhibition(recent, stock.taps), np.float32)
    if has_memory:
        potential = maximum(_decayed(v, stock.v_decay) + drive, -POTENTIAL_MAX / _FRACTIONS)
        margin = 0 - floor(0 - potential) - stock.threshold
        v = where(margin >= 0, 0, potential)
    else:  # only whole units of the 4096th that it keeps can change a spike, so the v holds just those
        potential = drive - v
        margin = potential - stock.threshold
        v = floor(maximum(potential * (-1 / DECAY_ONE), 0))
    return margin, potential, v, reinterpret(record_spikes(recent, margin >= 0, stock.taps), np.float32)


@subroutine
def _decayed(potential: Lanes, decay: np.float32) -> Lanes:
    """Return `potential · decay / 4096`, rounded toward zero to 64ths. It works in two parts, exact in float32."""
    size = maximum(potential, 0 - potential) * _FRACTIONS
    high = floor(size * (1 / DECAY_ONE))
    decayed = (high * decay + floor((size - high * DECAY_ONE) * decay * (1 / DECAY_ONE))) * (1 / _FRACTIONS)
    return where(potential >= 0, decayed, 0 - decayed)


@subroutine
def _exp(power: Lanes, series: tuple[float, ...]) -> Lanes:
    return _doubled(power * _LOG2_E, series)


@subroutine
def _doubled(power: Lanes, series: tuple[float, ...]) -> Lanes:
    """Return 2^power for power >= 0, which is capped at 35."""
    doublings = minimum(power, 35)
    whole = doublings + _ROUNDER  # which leaves the nearest whole number in its lowest bits
    rest = doublings - (whole - _ROUNDER)
    value = multiply_add(rest, series[0], series[1])
    for factor in series[2:]:
        value = multiply_add(value, rest, factor)
    return reinterpret(reinterpret(value, np.int32) + (reinterpret(whole, np.int32) << 23), np.float32)


@subroutine
def slope(margin: Lanes, neuron: StepConstants, series: tuple[float, ...]) -> Lanes:
    """Return the surrogate gradient with respect to the margin. Surrogates are numbered as in `surrogates.SLOPES`."""
    alpha, per_unit = neuron.alpha, neuron.per_unit
    size = maximum(margin, 0 - margin)
    if neuron.surrogate == 0:
        odds = _doubled(size * (alpha * per_unit * _LOG2_E), series)
        return (alpha * per_unit) * odds / ((1 + odds) * (1 + odds))
    x = size * per_unit
    if neuron.surrogate == 1:
        return per_unit * maximum(1 - alpha * x, 0)
    if neuron.surrogate == 2:
        return per_unit / (1 + alpha * x * x)
    if neuron.surrogate == 3:
        return per_unit / ((1 + alpha * x) * (1 + alpha * x))
    z = x / alpha
    flanks = 1 / _exp((z - 1) * (z - 1) / 72, series) + 1 / _exp((z + 1) * (z + 1) / 72, series)
    return per_unit / (alpha * math.sqrt(2 * math.pi)) * (1.15 / _exp(z * z / 2, series) - 0.15 / 6 * flanks)
