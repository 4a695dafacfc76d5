"""The plain NumPy runner, which defines the spikes that all others must fire."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import shift
from spikeloom.conversion.neuron import Step
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.conversion.trace_neuron import TraceNeuron


class Moment(NamedTuple):
    """The result of one population at one time step."""

    population: Population
    seen: Step


def trace(stage: SpikingStage, inputs: Mapping[str, Array], states: dict[str, Any] | None = None) -> Iterator[Moment]:
    """Simulate the stage step by step, and yield each population's result. `states` is kept up to date."""
    steps, batch = inputs[stage.inputs[0].name].shape[:2]
    states = {} if states is None else states
    for population in stage.populations:
        states.setdefault(
            population.name, population.neuron.initial_state((batch, population.slots, population.channels))
        )
    for step in range(steps):
        now = {signal.name: inputs[signal.name][step] for signal in stage.inputs}
        for population in stage.populations:
            state = states[population.name]
            current = population.bias + _feedback(population, state)
            for projection in population.forward_projections:
                current = current + _weighted(population, projection, now[projection.source])
            seen, states[population.name] = population.neuron.step(state, current)
            now[population.name] = seen.spikes
            yield Moment(population, seen)


class Reference(Runner):
    """Runs a spiking stage with each neuron's NumPy `step`, and records all spikes and ranges."""

    def __init__(self, stage: SpikingStage) -> None:
        self._stage = stage
        self._limits = {population.name: stage.limit(population) for population in stage.populations}

    def run(self, inputs: Mapping[str, Array]) -> Record:
        record = self._run(inputs, {}, keeps_margins=False)
        for population in self._stage.populations:
            neuron, state = population.neuron, record.states[population.name]
            if isinstance(neuron, TraceNeuron):  # the step after a sample's last must be in range too
                seen, _ = neuron.step(state, _feedback(population, state) - neuron.offset)
                record.extents[population.name] += self._extent(population, seen)
        return Record(record.spikes, record.extents)

    def resume(self, inputs: Mapping[str, Array], states: Mapping[str, Any]) -> Record:
        return self._run(inputs, dict(states), keeps_margins=True)

    def _run(self, inputs: Mapping[str, Array], states: dict[str, Any], keeps_margins: bool) -> Record:
        spikes, margins = defaultdict(list), defaultdict(list)
        extents = dict.fromkeys(self._limits, Extent())
        for population, seen in trace(self._stage, inputs, states):
            spikes[population.name].append(seen.spikes.view(np.uint8))
            extents[population.name] += self._extent(population, seen)
            if keeps_margins:
                margins[population.name].append((seen.potential - seen.threshold).astype(np.float32))
        return Record(_stacked(spikes), extents, states, _stacked(margins))

    def _extent(self, population: Population, seen: Step) -> Extent:
        violations = int(np.count_nonzero(np.abs(seen.bounded) > self._limits[population.name]))
        return Extent(int(seen.bounded.min()), int(seen.bounded.max()), violations)


def _feedback(population: Population, state: Any) -> Any:
    return sum(_weighted(population, p, state.fired) for p in population.projections if p.source == population.name)


def _weighted(population: Population, projection: Projection, values: Array) -> Array:
    """Return a projection's currents `[batch, slots, channels]`."""
    pooled = values.reshape(len(values) * population.slots, -1, projection.weights.shape[1]).sum(1)
    sums = pooled.astype(np.float64) @ projection.weights.T  # exact: sums stay below 2^53
    return shift(sums.astype(np.int32), projection.exponent).reshape(len(values), population.slots, -1)


def _stacked(steps: Mapping[str, list[Array]]) -> dict[str, Array]:
    return {name: np.stack(arrays) for name, arrays in steps.items()}
