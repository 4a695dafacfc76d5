"""The native engine for a stage of `TraceNeuron`s, which may be recurrent and sparse, and may go on from a state."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.conversion.stock_neuron import STATE_BITS
from spikeloom.conversion.trace_neuron import TraceNeuron
from spikeloom.sim.trace_kernels import NO_FEEDBACK, add_dense, add_sparse, scan


class NativeTraces(Runner):
    """Runs one population after another, each through all steps."""

    is_thread_safe = True

    def __init__(self, stage: SpikingStage) -> None:
        self._stage = stage
        self._adders = {p: _adder(p) for population in stage.populations for p in population.forward_projections}
        self._feedback = {population: _feedback(population) for population in stage.populations}

    def run(self, inputs: Mapping[str, Array]) -> Record:
        record = self._run(inputs, {}, keeps_potentials=False)
        for population in self._stage.populations:  # the step after a sample's last must be in range too
            neuron, state = _neuron(population), record.states[population.name]
            currents = np.tile(-neuron.offset, (1, state.fired.size // neuron.channels, 1))
            record.extents[population.name] += scan(neuron, currents, self._feedback[population], state, False).extent
        return Record(record.spikes, record.extents)

    def resume(self, inputs: Mapping[str, Array], states: Mapping[str, Any]) -> Record:
        return self._run(inputs, states, keeps_potentials=True)

    def _run(self, inputs: Mapping[str, Array], states: Mapping[str, Any], keeps_potentials: bool) -> Record:
        signals = {signal.name: np.ascontiguousarray(inputs[signal.name], np.int16) for signal in self._stage.inputs}
        steps, samples = signals[self._stage.inputs[0].name].shape[:2]
        record = Record({})
        for population in self._stage.populations:
            neuron, name = _neuron(population), population.name
            shape = steps, samples, population.slots, population.channels
            currents = np.tile(population.bias, (steps * samples * population.slots, 1))
            for projection in population.forward_projections:
                values = signals[projection.source].reshape(len(currents), -1, projection.weights.shape[1])
                self._adders[projection](values[:, 0] if values.shape[1] == 1 else values.sum(1, np.int16), currents)
            state = states.get(name) or neuron.initial_state(shape[1:])
            currents = currents.reshape(steps, -1, population.channels)
            found = scan(neuron, currents, self._feedback[population], state, keeps_potentials)
            signals[name] = record.spikes[name] = found.spikes.reshape(shape)
            record.extents[name], record.states[name] = found.extent, found.state
            if keeps_potentials:
                record.margins[name] = (found.potentials / np.float32(2**STATE_BITS) - neuron.threshold).reshape(shape)
        return record


def _neuron(population: Population) -> TraceNeuron:
    assert isinstance(population.neuron, TraceNeuron)
    return population.neuron


def _by_source(projection: Projection) -> Any:
    return projection.weights.T.astype(np.int32) * (1 << projection.exponent)


def _adder(projection: Projection) -> Callable[[Array, Array], None]:
    if scipy.sparse.issparse(projection.weights):
        rows = scipy.sparse.csr_matrix(_by_source(projection))
        return lambda values, currents: add_sparse(values, rows.indptr, rows.indices, rows.data, currents)
    weights = np.ascontiguousarray(_by_source(projection))
    return lambda values, currents: add_dense(values, weights, currents)


def _feedback(population: Population) -> Array:
    own = [_by_source(projection) for projection in population.projections if projection.source == population.name]
    return np.ascontiguousarray(sum(own), np.int32) if own else NO_FEEDBACK
