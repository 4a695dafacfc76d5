"""The kernels that run `TraceNeuron`s. Their work follows the spikes. Their plain twin is `reference.trace`."""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stock_neuron import DECAY_BITS, DECAY_ONE, DRIVE_MAX, MIN_DECAY, STATE_BITS
from spikeloom.conversion.trace_neuron import LIMIT, NEGATIVE_ROOM, SYNAPSE_OFFSET, TRACE_BITS, TraceNeuron, TraceState
from spikeloom.kernels.compiling import subroutine, thorough_kernel

NO_FEEDBACK = np.zeros((0, 0), np.int32)

# The rows of a neuron's constants, as in `TraceNeuron.arrays`, and of its state, as in `TraceState`.
_U_KEPT, _V_KEPT, _OFFSET, _START, _TAP, _GAIN, _TRACE_START, _LOSS, _WEIGHT, _SYNAPSE_LOSS = range(10)
_U, _V, FIRED, _TRACE, HELD_SYNAPSE = range(5)


class Scan(NamedTuple):
    """The result of some steps: uint8 `spikes` and int32 `potentials` in 64ths, each `[steps, rows, channels]`."""

    spikes: Array
    potentials: Array
    state: TraceState
    extent: Extent


def scan(neuron: TraceNeuron, currents: Array, feedback: Array, state: TraceState, keeps_potentials: bool) -> Scan:
    """Run int32 `currents`, `[steps, rows, channels]`. `feedback` has the recurrent weights as int32 `[in, out]`."""
    steps, rows, channels = currents.shape
    held = np.stack([array.reshape(rows, channels) for array in state[:-1]], 1)
    spikes = np.empty(currents.shape, np.uint8)
    potentials = np.empty((steps if keeps_potentials else 0, rows, channels), np.int32)
    constants = np.stack(list(neuron.arrays.values()))
    scratch = np.empty((2, channels), np.int32)
    peak, beyond = _scan(currents, feedback, constants, neuron.threshold, state.step, held, scratch, spikes, potentials)
    arrays = (array.reshape(state.fired.shape) for array in held.swapaxes(0, 1))
    return Scan(spikes, potentials, TraceState(*arrays, state.step + steps), Extent(0, peak, beyond))  # type: ignore[call-arg]


@thorough_kernel
def add_dense(values: Array, weights: Array, currents: Array) -> None:
    """Add `values · weights` to `currents`. They are `[rows, in]`, `[in, out]` and `[rows, out]`."""
    for row in range(len(values)):
        _add_rows(values[row], weights, currents[row])


@thorough_kernel
def add_sparse(values: Array, starts: Array, targets: Array, weights: Array, currents: Array) -> None:
    """Do the same for weights whose rows are compressed."""
    for row in range(len(values)):
        total = currents[row]
        for source in range(values.shape[1]):
            value = np.int32(values[row, source])
            if value != 0:
                for entry in range(starts[source], starts[source + 1]):
                    total[np.uint32(targets[entry])] += value * weights[entry]


@subroutine
def _add_rows(values: Array, weights: Array, total: Array) -> None:
    for source in range(len(weights)):
        value = np.int32(values[source])
        if value != 0:
            for target in range(len(total)):
                total[target] += value * weights[source, target]


@thorough_kernel
def _scan(
    currents: Array,
    feedback: Array,
    own: Array,
    threshold: int,
    first: int,
    states: Array,
    scratch: Array,
    spikes: Array,
    seen: Array,
) -> tuple[int, int]:
    channels = currents.shape[2]
    peak = beyond = 0
    total, tested = scratch[0], scratch[1]
    for row in range(currents.shape[1]):
        state = states[row]
        for step in range(len(currents)):
            for at in range(channels):
                total[at] = currents[step, row, at]
            _add_rows(state[FIRED], feedback, total)
            size, outside = advance_neurons(own, threshold, first + step == 0, state, total, tested)
            peak, beyond = max(peak, size), beyond + outside
            for at in range(channels):
                spikes[step, row, at] = state[FIRED, at]
            for at in range(channels if len(seen) else 0):
                seen[step, row, at] = tested[at]
    return peak, beyond


@subroutine
def advance_neurons(
    own: Array, threshold: int, is_first: bool, state: Array, total: Array, tested: Array
) -> tuple[int, int]:
    """Take one step with the currents `total`. Return the largest bounded value, and how many are beyond the limit."""
    peak = beyond = 0
    for at in range(len(total)):
        size = _step(own, threshold, 1 if is_first else 0, state, total, tested, at)
        peak = max(peak, size)
        beyond += size > LIMIT
    return peak, beyond


@subroutine
def _step(own: Array, threshold: int, is_first: int, state: Array, total: Array, tested: Array, at: int) -> int:
    fired, trace, held = state[FIRED, at], state[_TRACE, at], state[HELD_SYNAPSE, at]
    lost = _part(held, own[_SYNAPSE_LOSS, at]) - _part(SYNAPSE_OFFSET, own[_SYNAPSE_LOSS, at])
    synapse = _clipped(held - SYNAPSE_OFFSET - lost + total[at], POTENTIAL_MAX)
    raised = _part(trace, abs(own[_WEIGHT, at]))
    drive = synapse + own[_OFFSET, at] + is_first * own[_START, at] - own[_TAP, at] * fired
    drive += raised if own[_WEIGHT, at] < 0 else -raised
    trace += own[_GAIN, at] * fired + is_first * own[_TRACE_START, at] - _part(trace, own[_LOSS, at])
    trace = min(trace, POTENTIAL_MAX)
    u = _clipped(_decayed(state[_U, at], own[_U_KEPT, at]) + (_clipped(drive, DRIVE_MAX) << STATE_BITS), POTENTIAL_MAX)
    v = _clipped(_decayed(state[_V, at], own[_V_KEPT, at]) + u, POTENTIAL_MAX)
    fires = v > (threshold - 1) << STATE_BITS
    tested[at] = v
    state[_U, at] = u
    state[_V, at] = 0 if fires else v
    state[FIRED, at] = fires
    state[_TRACE, at] = trace
    state[HELD_SYNAPSE, at] = max(synapse + SYNAPSE_OFFSET, 0)
    excess = (u >> STATE_BITS) - (threshold if own[_V_KEPT, at] == MIN_DECAY else 0)
    sunk = np.uint32(max(-u, 0) >> STATE_BITS) // np.uint32(NEGATIVE_ROOM)
    return int(max(abs(drive), abs(synapse), excess, np.int64(sunk), trace >> TRACE_BITS))


@subroutine
def _part(value: int, factor: int) -> int:
    return value * factor + DECAY_ONE // 2 >> DECAY_BITS


@subroutine
def _decayed(value: int, kept: int) -> int:
    size = abs(value) * kept >> DECAY_BITS
    return size if value >= 0 else -size


@subroutine
def _clipped(value: int, bound: int) -> int:
    return min(max(value, -bound), bound)
