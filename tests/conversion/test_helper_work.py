"""`helper_work` against a count of every synapse that is used in a simulation of the wiring."""

from dataclasses import replace

import numpy as np
import pytest

from spikeloom.conversion.wiring.lowering import helper_work, wire
from spikeloom.conversion.wiring.packing import pack
from spikeloom.loihi_runtime.layout import holding
from spikeloom.sim.reference import Reference
from tests.conversion.test_trace_graph import assert_same, simulate
from tests.traces import random_stage


def activity(stage, inputs):
    return {name: (values != 0).mean(1) for name, values in (inputs | Reference(stage).run(inputs).spikes).items()}


@pytest.mark.parametrize("seed", range(12))
def test_it_is_close_to_the_count_for_traces(seed):
    stage, inputs = random_stage(seed, steps=[9, 30][seed % 2])
    circuit, active = wire(stage), activity(stage, inputs)
    sent = simulate(circuit.wiring, circuit.feed(inputs, 1, circuit.ticks(5, 1)), as_chip=True)
    ticks = slice(2, 2 + 5 * circuit.cycle)
    used = sum((sent[link.source][ticks] != 0).sum(0) @ link.weights.getnnz(0) for link in circuit.wiring.links) / 5
    own = sum(
        active[p.source][: -1 if p.source == population.name else None].sum((0, 1)) @ p.fan_out
        for population in stage.populations
        for p in population.projections
    )
    updates, operations = np.sum(list(helper_work(stage, active).values()), 0)
    neurons = sum(group.size for group in circuit.wiring.groups)
    assert updates == circuit.cycle * neurons - stage.steps * sum(p.channels for p in stage.populations)
    assert 1 <= operations / (used - own) < 1.1


def test_a_network_too_large_to_wire_is_counted(monkeypatch):
    stage, inputs = random_stage(4)
    active = activity(stage, inputs)
    expected = helper_work(stage, active)
    monkeypatch.setattr("spikeloom.conversion.wiring.lowering.MAX_SYNAPSES", 0)
    assert helper_work(replace(stage), active) == expected


@pytest.mark.parametrize("seed", range(6))
def test_held_input_repeats_a_samples_spikes_in_every_later_cycle(seed):
    stage, inputs = random_stage(seed, steps=[7, 9][seed % 2])
    first = {"x": np.abs(inputs["x"][:, :1])}  # `simulate` rectifies every graded neuron
    circuit = pack(wire(stage))
    sent = simulate(holding(circuit, first, 1), {"none": np.zeros(circuit.ticks(4, 1))}, as_chip=True)
    later = {name: spikes[:, 1:] for name, spikes in circuit.collect(sent, 4).items()}
    assert_same(later, {name: spikes.repeat(3, 1) for name, spikes in Reference(stage).run(first).spikes.items()})
