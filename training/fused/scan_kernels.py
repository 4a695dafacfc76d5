"""The kernels that run neurons through all steps, forward and backward. Their plain twin is `Equations.step`.

Tensors are `[steps, rows, channels]`. `own` has a row for each of the first seven fields of `Equations`. Like the float
weights and working memory, it is padded to whole vectors. `totals` are the currents with all that earlier spikes add.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from spikeloom.base.arrays import Array
from spikeloom.conversion.stock_neuron import STATE_BITS
from spikeloom.conversion.trace_neuron import SYNAPSE_OFFSET
from spikeloom.kernels.compiling import routine, subroutine, thorough_kernel
from spikeloom.kernels.float_product import multiply
from spikeloom.kernels.lanes import (
    LANES,
    Lanes,
    as_bits,
    convert,
    load,
    load_clipped,
    maximum,
    store,
    store_clipped,
    where,
)
from spikeloom.sim.trace_kernels import FIRED, HELD_SYNAPSE, advance_neurons
from spikeloom.training.fused.neuron_step import EXACT_SERIES, slope

_SYNAPSE, _LEAK, _SUBTRACTED, _FIRST_THRESHOLD, _DECAY, _RELAXATION, _GAIN = range(7)
_CURRENT, _V, _THRESHOLD, _SPIKES, _TOTAL = range(5)  # the parts of a state, and of its gradient
_MAX_CURRENT = np.float32(2**30)


class SharedTerms(NamedTuple):
    """What all neurons share. A spike `clears` the potential, and needs a margin of at least `least`.

    The last three are as in `StepConstants`.
    """

    clears: bool
    rest: np.float32
    floor: np.float32
    least: np.float32
    feedback_share: np.float32
    alpha: np.float32
    per_unit: np.float32
    surrogate: int


class IntegerTerms(NamedTuple):
    """A quantized layer's neurons, as `advance_neurons` takes them. `scales` turn currents into integers.

    A `StockNeuron` has no helpers, and its `schedule` and `taps` are taken off its input. Its margins stay integers.
    """

    own: Array
    threshold: int
    scales: Array
    by_source: Array
    schedule: Array
    taps: Array


@thorough_kernel
def scan_floats(
    first: int,
    end: int,
    currents: Array,
    by_source: Array,
    own: Array,
    shared: SharedTerms,
    state: Array,
    out: tuple[Array, Array, Array],
) -> None:
    """Fill these rows of spikes, margins and any totals. `by_source` has any recurrent weights, `[in, out]`."""
    spikes, margins, totals = out
    for row in range(first, end):
        for at in range(0, own.shape[1], LANES):
            _rest(own, state, at)
        for step in range(len(currents)):
            for at in range(0, own.shape[1], LANES):
                store(state, (_TOTAL, at), load_clipped(currents, (step, row, at)))
            if step:
                _add_fired_rows(spikes[step - 1, row], by_source, state[_TOTAL])
            for at in range(0, own.shape[1], LANES):
                total = load(state, (_TOTAL, at))
                current, potential = _charged(own, state, total, at)
                margin = potential + shared.rest - load(state, (_THRESHOLD, at))
                fired = _fires(margin, shared)
                _advance(own, shared, state, state, current, potential, fired, at)
                store_clipped(spikes, (step, row, at), fired)
                store_clipped(margins, (step, row, at), margin)
                if len(totals):
                    store_clipped(totals, (step, row, at), total)


@thorough_kernel
def scan_integers(
    first: int, end: int, currents: Array, neuron: IntegerTerms, scratch: Array, out: tuple[Array, Array, Array]
) -> None:
    """Do the same with the integer neurons. `scratch` has eight rows of int32."""
    spikes, margins, totals = out
    state, given, total, tested = scratch[:5], scratch[5], scratch[6], scratch[7]
    scales, channels = neuron.scales, currents.shape[2]
    for row in range(first, end):
        for part in range(len(state)):
            for at in range(channels):
                state[part, at] = SYNAPSE_OFFSET if part == HELD_SYNAPSE else 0
        for step in range(len(currents)):
            real = currents[step, row]
            for at in range(channels):
                total[at] = given[at] = np.int32(min(max(np.rint(real[at] * scales[at]), -_MAX_CURRENT), _MAX_CURRENT))
            if step:
                _add_fired_rows(spikes[step - 1, row], neuron.by_source, total)
            if len(neuron.schedule):
                _inhibit(neuron, spikes, step, row, total)
            advance_neurons(neuron.own, neuron.threshold, step == 0, state, total, tested)
            fired, margin = spikes[step, row], margins[step, row]
            for at in range(channels):
                fired[at] = state[FIRED, at]
            if len(neuron.schedule):
                for at in range(channels):
                    margin[at] = np.int32(-(-tested[at] >> STATE_BITS) - neuron.threshold)
            else:
                for at in range(channels):  # never zero
                    above = np.float32(np.int32(tested[at] - (neuron.threshold - 1 << STATE_BITS))) - np.float32(0.5)
                    margin[at] = above / (scales[at] * np.float32(2**STATE_BITS))
            if len(totals):
                whole = totals[step, row]
                for at in range(channels):
                    whole[at] = real[at] + np.float32(np.int32(total[at] - given[at])) / scales[at]


@thorough_kernel
def scan_backward(
    first: int,
    end: int,
    saved: tuple[Array, Array],
    grad_spikes: Array,
    own: Array,
    by_target: Array,
    shared: SharedTerms,
    states: Array,
    grad: Array,
    grad_currents: Array,
    grad_own: Array,
) -> None:
    """Fill these rows of `grad_currents`, and add to any `grad_own`. Gradients go back through `by_target`.

    It takes as many rows at once as `states`, `[rows, steps + 1, 4, channels]`, holds. Those are computed again from
    the margins, which is faster than storing them. `grad` is `[5, rows, channels]`.
    """
    margins, totals = saved
    steps, padded = len(totals), own.shape[1]
    for start in range(first, end, len(states)):
        rows = min(len(states), end - start)
        for place in range(rows):
            for at in range(0, padded, LANES):
                _rest(own, states[place, 0], at)
                for part in range(len(grad)):
                    store(grad, (part, place, at), convert(0, np.float32))
        for step in range(steps):
            for place in range(rows):
                before, after = states[place, step], states[place, step + 1]
                for at in range(0, padded, LANES):
                    current, potential = _charged(own, before, load_clipped(totals, (step, start + place, at)), at)
                    _advance(
                        own,
                        shared,
                        before,
                        after,
                        current,
                        potential,
                        _fires(load_clipped(margins, (step, start + place, at)), shared),
                        at,
                    )
        for step in range(steps - 1, -1, -1):
            given = min(step, len(grad_spikes) - 1)
            for place in range(rows):
                before, after, row = states[place, step], states[place, step + 1], start + place
                for at in range(0, padded, LANES):
                    fired, grad_v = load(after, (_SPIKES, at)), load(grad, (_V, place, at))
                    grad_threshold = load(grad, (_THRESHOLD, place, at))
                    grad_fired = load_clipped(grad_spikes, (given, row, at)) + load(grad, (_SPIKES, place, at))
                    grad_fired = grad_fired + shared.feedback_share * load(own, (_GAIN, at)) * grad_threshold
                    if shared.clears:
                        potential = load(after, (_CURRENT, at)) + load(own, (_LEAK, at)) * load(before, (_V, at))
                        grad_fired = grad_fired - grad_v * maximum(potential, shared.floor)
                        grad_v = where(potential >= shared.floor, grad_v * (1 - fired), 0)
                    grad_margin = grad_fired * slope(load_clipped(margins, (step, row, at)), shared, EXACT_SERIES)  # type: ignore[arg-type]
                    grad_potential = grad_margin + grad_v
                    grad_current = grad_potential + load(grad, (_CURRENT, place, at))
                    store_clipped(grad_currents, (step, row, at), grad_current)
                    store(grad, (_TOTAL, place, at), grad_current)
                    store(grad, (_CURRENT, place, at), load(own, (_SYNAPSE, at)) * grad_current)
                    store(grad, (_V, place, at), load(own, (_LEAK, at)) * grad_potential)
                    store(grad, (_THRESHOLD, place, at), load(own, (_DECAY, at)) * grad_threshold - grad_margin)
                    if len(grad_own):
                        _add(grad_own, _SYNAPSE, at, grad_current * load(before, (_CURRENT, at)))
                        _add(grad_own, _LEAK, at, grad_potential * load(before, (_V, at)))
                        _add(grad_own, _SUBTRACTED, at, 0 - grad_potential * load(before, (_SPIKES, at)))
                        _add(grad_own, _DECAY, at, grad_threshold * load(before, (_THRESHOLD, at)))
                        _add(grad_own, _RELAXATION, at, grad_threshold)
                        _add(grad_own, _GAIN, at, grad_threshold * fired)
            if len(by_target):
                multiply(grad[_TOTAL, :rows], by_target, grad[_SPIKES, :rows], False)
        for place in range(rows if len(grad_own) else 0):
            for at in range(0, padded, LANES):
                _add(grad_own, _FIRST_THRESHOLD, at, load(grad, (_THRESHOLD, place, at)))


@subroutine
def _fires(margin: Lanes, shared: SharedTerms) -> Lanes:
    return where(margin >= shared.least, convert(1, np.float32), 0)


@subroutine
def _add(sums: Array, part: int, at: int, values: Lanes) -> None:
    store(sums, (part, at), load(sums, (part, at)) + values)


@subroutine
def _rest(own: Array, state: Array, at: int) -> None:
    for part in _CURRENT, _V, _SPIKES:
        store(state, (part, at), convert(0, np.float32))
    store(state, (_THRESHOLD, at), load(own, (_FIRST_THRESHOLD, at)))


@subroutine
def _charged(own: Array, state: Array, given: Lanes, at: int) -> tuple[Lanes, Lanes]:
    """Return the synaptic current and the potential."""
    current = given + load(own, (_SYNAPSE, at)) * load(state, (_CURRENT, at))
    potential = current - load(own, (_SUBTRACTED, at)) * load(state, (_SPIKES, at))
    return current, potential + load(own, (_LEAK, at)) * load(state, (_V, at))


@subroutine
def _advance(
    own: Array, shared: SharedTerms, before: Array, after: Array, current: Lanes, v: Lanes, fired: Lanes, at: int
) -> None:
    decayed = load(own, (_DECAY, at)) * load(before, (_THRESHOLD, at)) + load(own, (_RELAXATION, at))
    store(after, (_CURRENT, at), current)
    store(after, (_V, at), maximum(v, shared.floor) * (1 - fired) if shared.clears else v)
    store(after, (_THRESHOLD, at), decayed + load(own, (_GAIN, at)) * fired)
    store(after, (_SPIKES, at), fired)


@routine
def _add_fired_rows(spikes: Array, weights: Array, total: Array) -> None:
    for first in range(0, len(weights), LANES):
        fired = np.int64(as_bits(load_clipped(spikes, (first,)) != 0))
        while fired:
            source = first + trailing_zeros(fired)
            for at in range(0, len(total), LANES):
                store_clipped(total, (at,), load_clipped(total, (at,)) + load_clipped(weights, (source, at)))
            fired &= fired - 1


@routine
def _inhibit(neuron: IntegerTerms, spikes: Array, step: int, row: int, total: Array) -> None:
    scheduled = neuron.schedule[min(step, len(neuron.schedule) - 1)]
    for at in range(0, len(total), LANES):
        inhibition = convert(scheduled, np.int32)
        for age in range(min(step, len(neuron.taps))):
            has_fired = load_clipped(spikes, (step - 1 - age, row, at)) != 0
            inhibition = where(has_fired, inhibition + neuron.taps[age], inhibition)
        store_clipped(total, (at,), load_clipped(total, (at,)) - inhibition)
