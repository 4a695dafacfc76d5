"""Wires a stage of one or two steps with separate neurons for each step, so it needs no clock and no relay."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.conversion.wiring.circuit import Circuit, Place
from spikeloom.conversion.wiring.parts import CLOCK, Wiring, whole_links


def unroll(circuit: Circuit) -> Circuit:
    """Unroll a clocked circuit in time. Each step's neurons run a tick after those of the step before."""
    stage = circuit.stage
    wiring = circuit.wiring
    groups = tuple(group for group in wiring.groups if group.name != CLOCK)
    links = tuple(link for link in wiring.links if link.source not in (CLOCK, link.target))
    by_step = Wiring(wiring.ports, groups, links, cycle=1).side_by_side(stage.steps)

    def moved(place: Place) -> Place:
        return place._replace(rows=np.arange(stage.steps * len(place.rows)).reshape(stage.steps, -1))

    inputs = tuple(map(moved, circuit.inputs))
    return Circuit(stage, _with_thresholds(by_step, stage), inputs, tuple(map(moved, circuit.outputs)))


def _with_thresholds(wiring: Wiring, stage: SpikingStage) -> Wiring:
    """Add the threshold schedule to each step's bias, and the adaptation as links between the steps."""
    groups = {group.name: group for group in wiring.groups}
    links = list(wiring.links)
    for population in stage.populations:
        neuron = population.neuron
        assert isinstance(neuron, StockNeuron)
        name = population.name
        bias = np.tile(population.bias, population.slots)
        biases = [bias - neuron.scheduled(step) for step in range(stage.steps)]
        groups[name] = replace(groups[name], bias=np.concatenate(biases))
        for tap in neuron.taps[: stage.steps - 1]:
            links += whole_links(name, name, -tap * scipy.sparse.eye(groups[name].size, k=-len(bias), dtype=np.int64))
    return replace(wiring, groups=tuple(groups.values()), links=tuple(links))
