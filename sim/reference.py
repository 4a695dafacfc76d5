"""The plain NumPy runner, which defines the spikes that all others must fire."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import shift
from spikeloom.conversion.neuron import Step
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stages.stage import Record, Runner


class Moment(NamedTuple):
    """The result of one population at one time step."""

    population: Population
    seen: Step


def trace(stage: SpikingStage, inputs: Mapping[str, Array]) -> Iterator[Moment]:
    """Simulate the stage step by step, and yield each population's result."""
    batch = inputs[stage.inputs[0].name].shape[1]
    states: dict[str, Any] = {p.name: p.neuron.initial_state((batch, p.slots, p.channels)) for p in stage.populations}
    for step in range(stage.steps):
        now = {signal.name: inputs[signal.name][step] for signal in stage.inputs}
        for population in stage.populations:
            current = population.bias
            for projection in population.projections:
                channels = projection.weights.shape[1]
                pooled = now[projection.source].reshape(batch * population.slots, -1, channels).sum(1)
                sums = pooled.astype(np.float64) @ projection.weights.T  # exact: sums stay below 2^53
                current = current + shift(sums.astype(np.int32), projection.exponent)
            current = current.reshape(batch, population.slots, population.channels)
            seen, states[population.name] = population.neuron.step(states[population.name], current)
            now[population.name] = seen.spikes
            yield Moment(population, seen)


class Reference(Runner):
    """Runs a spiking stage with each neuron's NumPy `step`, and records all spikes and ranges."""

    def __init__(self, stage: SpikingStage) -> None:
        self._stage = stage
        self._limits = {population.name: stage.limit(population) for population in stage.populations}

    def run(self, inputs: Mapping[str, Array]) -> Record:
        spikes: dict[str, list[Array]] = {name: [] for name in self._limits}
        extents = dict.fromkeys(self._limits, Extent())
        for population, seen in trace(self._stage, inputs):
            spikes[population.name].append(seen.spikes.view(np.uint8))
            violations = int(np.count_nonzero(np.abs(seen.bounded) > self._limits[population.name]))
            extents[population.name] += Extent(int(seen.bounded.min()), int(seen.bounded.max()), violations)
        return Record({name: np.stack(steps) for name, steps in spikes.items()}, extents)
