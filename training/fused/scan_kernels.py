"""The kernels that run float neurons through all steps, forward and backward. Their plain twin is `Equations.step`.

Arrays are `[steps, rows, channels]`. `own` has a row for each of the first seven fields of `Equations`.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import subroutine, thorough_kernel

_SYNAPSE, _LEAK, _SUBTRACTED, _FIRST_THRESHOLD, _DECAY, _RELAXATION, _GAIN = range(7)
_CURRENT, _V, _THRESHOLD, _SPIKES, _EXTRA = range(5)  # the rows of a state, and of its gradient
_ZERO, _ONE = np.float32(0), np.float32(1)


class SharedTerms(NamedTuple):
    """What all neurons share. A spike `clears` the potential, and needs a margin of at least `least`."""

    clears: bool
    rest: np.float32
    floor: np.float32
    least: np.float32
    feedback_share: np.float32


@thorough_kernel
def scan_forward(
    first: int,
    end: int,
    currents: Array,
    by_source: Array,
    own: Array,
    shared: SharedTerms,
    state: Array,
    spikes: Array,
    margins: Array,
) -> None:
    """Fill these rows of `spikes` and `margins`. `by_source` has any recurrent weights as `[in, out]`."""
    channels = currents.shape[2]
    for row in range(first, end):
        _rest(own, state)
        for step in range(len(currents)):
            for at in range(channels):
                state[_EXTRA, at] = currents[step, row, at]
            _add_rows(state[_SPIKES], by_source, state[_EXTRA])
            for at in range(channels):
                current, potential = _charged(own, state, state[_EXTRA, at], at)
                margin = margins[step, row, at] = potential + shared.rest - state[_THRESHOLD, at]
                fired = spikes[step, row, at] = _ONE if margin >= shared.least else _ZERO
                _advance(own, shared, state, state, current, potential, fired, at)


@thorough_kernel
def scan_backward(
    first: int,
    end: int,
    currents: Array,
    spikes: Array,
    slopes: Array,
    grad_spikes: Array,
    own: Array,
    by_source: Array,
    by_target: Array,
    shared: SharedTerms,
    states: Array,
    grad: Array,
    grad_currents: Array,
    grad_own: Array,
) -> None:
    """Fill these rows of `grad_currents`, and add to `grad_own`. Gradients go back through `by_target`.

    A row's `states` are computed again from its spikes, which is faster than storing them.
    """
    steps, _, channels = currents.shape
    for row in range(first, end):
        _rest(own, states[0])
        for step in range(steps):
            before, after = states[step], states[step + 1]
            for at in range(channels):
                before[_EXTRA, at] = currents[step, row, at]
            _add_rows(before[_SPIKES], by_source, before[_EXTRA])
            for at in range(channels):
                current, potential = _charged(own, before, before[_EXTRA, at], at)
                _advance(own, shared, before, after, current, potential, spikes[step, row, at], at)
        for part in range(len(grad)):
            for at in range(channels):
                grad[part, at] = 0
        for step in range(steps - 1, -1, -1):
            before = states[step]
            for at in range(channels):
                fired, grad_v, grad_threshold = spikes[step, row, at], grad[_V, at], grad[_THRESHOLD, at]
                potential = _charged(own, before, before[_EXTRA, at], at)[1]
                grad_fired = grad_spikes[step, row, at] + grad[_SPIKES, at]
                grad_fired += shared.feedback_share * own[_GAIN, at] * grad_threshold
                if shared.clears:
                    grad_fired -= grad_v * max(potential, shared.floor)
                    grad_v = grad_v * (_ONE - fired) if potential >= shared.floor else _ZERO
                grad_margin = grad_fired * slopes[step, row, at]
                grad_potential = grad_margin + grad_v
                grad_current = grad_currents[step, row, at] = grad_potential + grad[_CURRENT, at]
                grad[_CURRENT, at] = own[_SYNAPSE, at] * grad_current
                grad[_V, at] = own[_LEAK, at] * grad_potential
                grad[_THRESHOLD, at] = own[_DECAY, at] * grad_threshold - grad_margin
                grad[_SPIKES, at] = 0
                grad_own[_SYNAPSE, at] += grad_current * before[_CURRENT, at]
                grad_own[_LEAK, at] += grad_potential * before[_V, at]
                grad_own[_SUBTRACTED, at] -= grad_potential * before[_SPIKES, at]
                grad_own[_DECAY, at] += grad_threshold * before[_THRESHOLD, at]
                grad_own[_RELAXATION, at] += grad_threshold
                grad_own[_GAIN, at] += grad_threshold * fired
            _add_rows(grad_currents[step, row], by_target, grad[_SPIKES])
        for at in range(channels):
            grad_own[_FIRST_THRESHOLD, at] += grad[_THRESHOLD, at]


@subroutine
def _rest(own: Array, state: Array) -> None:
    for at in range(own.shape[1]):
        state[_CURRENT, at] = state[_V, at] = state[_SPIKES, at] = 0
        state[_THRESHOLD, at] = own[_FIRST_THRESHOLD, at]


@subroutine
def _charged(own: Array, state: Array, given: np.float32, at: int) -> tuple[np.float32, np.float32]:
    """Return the synaptic current and the potential."""
    current = given + own[_SYNAPSE, at] * state[_CURRENT, at]
    return current, current - own[_SUBTRACTED, at] * state[_SPIKES, at] + own[_LEAK, at] * state[_V, at]


@subroutine
def _advance(
    own: Array,
    shared: SharedTerms,
    before: Array,
    after: Array,
    current: np.float32,
    v: np.float32,
    fired: np.float32,
    at: int,
) -> None:
    after[_CURRENT, at] = current
    after[_V, at] = max(v, shared.floor) * (_ONE - fired) if shared.clears else v
    after[_THRESHOLD, at] = own[_DECAY, at] * before[_THRESHOLD, at] + own[_RELAXATION, at] + own[_GAIN, at] * fired
    after[_SPIKES, at] = fired


@subroutine
def _add_rows(values: Array, weights: Array, total: Array) -> None:
    for source in range(len(weights)):
        value = values[source]
        if value != 0:
            for target in range(len(total)):
                total[target] += value * weights[source, target]
