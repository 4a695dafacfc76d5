"""The neuron's time loop, forward and backward, as compiled kernels. Their plain twin is `neuron.step`.

The backward kernel replays a slot's forward pass in the cache instead of reading stored state from memory.
"""

import math
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel, subroutine
from spikeloom.graphs.randomness import below, mix

_float = np.float32  # a Python float would make Numba compute in 64 bits
_ZERO, _ONE = _float(0), _float(1)


class Constants(NamedTuple):
    leak: np.float32
    threshold: np.float32
    decay: np.float32
    gain: np.float32
    rest: np.float32
    floor: np.float32
    firing_margin: np.float32
    alpha: np.float32
    per_unit: np.float32
    has_memory: bool
    rounds: bool
    surrogate: int


class Layout(NamedTuple):
    """`place[row, step]` is a row of the currents, or -1 for none. Each `group` rows are summed."""

    place: Array
    group: int
    dropout_pool: Array
    dropout_seed: np.uint64


class Scratch(NamedTuple):
    """One slot's history, `[steps, channels]`, and its state, `[channels]`."""

    potentials: Array
    margins: Array
    slopes: Array
    carry: Array
    threshold: Array


def new_scratch(steps: int, channels: int) -> Scratch:
    return Scratch(*np.empty((3, steps, channels), np.float32), *np.empty((2, channels), np.float32))


@kernel
def forward(
    currents: Array, more: Array, bias: Array, neuron: Constants, layout: Layout, scratch: Scratch, out: Array
) -> None:
    """Fill `out` with spikes. `currents` is left holding the whole current, and `more` is free after."""
    for row in range(len(layout.place)):
        for place in layout.place[row]:
            if place >= 0:
                first, second = currents[place], more[place]
                for channel in range(len(bias)):
                    both = _round_down(first[channel], neuron) + _round_down(second[channel], neuron)
                    first[channel] = both + bias[channel]
        _replay(currents, bias, neuron, layout.place[row], scratch)
        group, member = divmod(row, layout.group)
        for step in range(out.shape[1]):
            mask = layout.dropout_pool[_mask_start(layout, row, step, len(bias)) :]
            margins, total = scratch.margins[step], out[group, step]
            for channel in range(len(bias)):
                spike = mask[channel] if margins[channel] >= neuron.firing_margin else _ZERO
                total[channel] = total[channel] + spike if member else spike


@kernel
def backward(
    currents: Array,
    of_currents: Array,
    bias: Array,
    neuron: Constants,
    layout: Layout,
    scratch: Scratch,
    of_out: Array,
    sums: Array,
) -> None:
    """Fill `of_currents` with gradients, and add those of the bias and the leak to `sums`, `[2, channels]`."""
    for row in range(len(layout.place)):
        _replay(currents, bias, neuron, layout.place[row], scratch)
        for step in range(of_out.shape[1]):
            _slopes(scratch.margins[step], neuron, scratch.slopes[step])
        _backward_row(of_out[row // layout.group], neuron, layout, row, scratch, of_currents, sums)


@subroutine
def _round_down(value: np.float32, neuron: Constants) -> np.float32:
    return np.floor(value) if neuron.rounds else value


@subroutine
def _mask_start(layout: Layout, row: int, step: int, channels: int) -> int:
    bits = mix(layout.dropout_seed, row * layout.place.shape[1] + step)
    return below(bits, len(layout.dropout_pool) - channels)


@subroutine
def _replay(currents: Array, bias: Array, neuron: Constants, places: Array, scratch: Scratch) -> None:
    carry, threshold = scratch.carry, scratch.threshold
    for channel in range(len(bias)):
        carry[channel], threshold[channel] = _ZERO, neuron.threshold
    for step, place in enumerate(places):
        potentials, margins = currents[place] if place >= 0 else bias, scratch.margins[step]
        if neuron.has_memory:
            current, potentials = potentials, scratch.potentials[step]
            for channel in range(len(bias)):
                potentials[channel] = current[channel] + _round_down(neuron.leak * carry[channel], neuron)
        for channel in range(len(bias)):
            margin = potentials[channel] + neuron.rest - threshold[channel]
            decayed = neuron.decay * _round_down(threshold[channel], neuron)
            threshold[channel] = decayed + neuron.gain if margin >= neuron.firing_margin else decayed
            margins[channel] = margin
        if neuron.has_memory:
            for channel in range(len(bias)):
                kept = max(potentials[channel], neuron.floor)
                carry[channel] = _ZERO if margins[channel] >= neuron.firing_margin else kept


@subroutine
def _backward_row(
    of_out: Array, neuron: Constants, layout: Layout, row: int, scratch: Scratch, of_currents: Array, sums: Array
) -> None:
    of_next, of_threshold, of_bias, of_leak = scratch.carry, scratch.threshold, sums[0], sums[1]
    for channel in range(len(of_bias)):
        of_next[channel], of_threshold[channel] = _ZERO, _ZERO
    for step in range(len(of_out) - 1, -1, -1):
        mask = layout.dropout_pool[_mask_start(layout, row, step, len(of_bias)) :]
        from_above, place = of_out[step], layout.place[row, step]
        slopes = scratch.slopes[step]
        result = of_currents[place] if place >= 0 else scratch.margins[-1]
        if neuron.has_memory:
            potentials, margins = scratch.potentials[step], scratch.margins[step]
            for channel in range(len(of_bias)):
                kept = max(potentials[channel], neuron.floor)
                silent = _float(margins[channel] < neuron.firing_margin)
                of_carry = neuron.leak * of_next[channel]
                of_leak[channel] += of_next[channel] * kept * silent
                of_spike = from_above[channel] * mask[channel] + neuron.gain * of_threshold[channel]
                of_margin = (of_spike - kept * of_carry) * slopes[channel]
                of_threshold[channel] = neuron.decay * of_threshold[channel] - of_margin
                of_next[channel] = of_margin + of_carry * silent * _float(potentials[channel] >= neuron.floor)
            for channel in range(len(of_bias)):
                result[channel] = of_next[channel]
        else:
            for channel in range(len(of_bias)):
                of_spike = from_above[channel] * mask[channel] + neuron.gain * of_threshold[channel]
                of_margin = of_spike * slopes[channel]
                of_threshold[channel] = neuron.decay * of_threshold[channel] - of_margin
                result[channel] = of_margin
        for channel in range(len(of_bias)):
            of_bias[channel] += result[channel]


@subroutine
def _exp(power: np.float32) -> np.float32:
    """e^power for power >= 0, held at 24. Unlike the library's, it vectorises."""
    x = min(power, _float(24)) * _float(1 / 32)
    series = _float(1 / 24) + x * (_float(1 / 120) + x * _float(1 / 720))
    value = _ONE + x * (_ONE + x * (_float(1 / 2) + x * (_float(1 / 6) + x * series)))
    for _ in range(5):
        value *= value
    return value


@subroutine
def _slopes(margins: Array, neuron: Constants, slopes: Array) -> None:
    """The surrogates in the order of `surrogates.SLOPES`, with respect to the margin in its own unit."""
    alpha, per_unit = neuron.alpha, neuron.per_unit
    steepness = alpha * per_unit
    if neuron.surrogate == 0:
        for cell in range(len(margins)):
            odds = _exp(steepness * abs(margins[cell]))
            slopes[cell] = steepness * odds / ((_ONE + odds) * (_ONE + odds))
    elif neuron.surrogate == 1:
        for cell in range(len(margins)):
            slopes[cell] = per_unit * max(_ONE - steepness * abs(margins[cell]), _ZERO)
    elif neuron.surrogate == 2:
        for cell in range(len(margins)):
            slopes[cell] = per_unit / (_ONE + steepness * per_unit * margins[cell] * margins[cell])
    elif neuron.surrogate == 3:
        for cell in range(len(margins)):
            distance = _ONE + steepness * abs(margins[cell])
            slopes[cell] = per_unit / (distance * distance)
    else:
        height = per_unit / (alpha * _float(math.sqrt(2 * math.pi)))
        for cell in range(len(margins)):
            z = margins[cell] * per_unit / alpha
            flanks = _ONE / _exp((z - _ONE) * (z - _ONE) / _float(72)) + _ONE / _exp((z + _ONE) * (z + _ONE) / _float(72))
            slopes[cell] = height * (_float(1.15) / _exp(z * z / _float(2)) - _float(0.15 / 6) * flanks)
