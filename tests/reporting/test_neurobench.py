"""NeuroBench, from outside, counts what the report counts."""

import numpy as np
import pytest
import torch
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import TorchModel

from spikeloom.reporting.activity import Activity
from spikeloom.sim.executor import execute
from tests.networks import random_source, tree_inputs, tree_network


class Fire(torch.nn.Module):
    def __init__(self, population):
        super().__init__()
        self.population = population

    def forward(self, currents):
        state, fired = self.population.neuron.initial_state(currents.shape[1:]), []
        for current in currents.int().numpy() + self.population.bias:
            (spikes, *_), state = self.population.neuron.step(state, current)
            fired.append(spikes)
        return torch.tensor(np.stack(fired), dtype=torch.float32)


class Stage(torch.nn.Module):
    """A spiking stage from modules that NeuroBench knows. As on the chip, spikes are summed after their synapses."""

    def __init__(self, stage):
        super().__init__()
        self.cells = torch.nn.ModuleList(map(Fire, stage.populations))
        self.synapses = torch.nn.ModuleList(
            torch.nn.ModuleList(map(as_linear, population.projections)) for population in stage.populations
        )

    def forward(self, signals):
        for cell, linears in zip(self.cells, self.synapses, strict=True):
            population, currents = cell.population, 0
            for projection, linear in zip(population.projections, linears, strict=True):
                sums = linear(signals[projection.source]).unflatten(2, (population.slots, -1)).sum(3)
                currents = currents + (sums * 2.0**projection.exponent).floor()
            signals[population.name] = cell(currents)
        return signals


def as_linear(projection):
    linear = torch.nn.Linear(*projection.weights.shape[::-1], bias=False)
    linear.weight.data = torch.tensor(projection.weights, dtype=torch.float32)
    return linear


def test_neurobench_agrees_on_operations_and_activation_sparsity():
    source, nodes = random_source(), np.arange(60)
    network = tree_network(source)
    activity = Activity(network)
    activity.add(*execute(network, source, nodes))
    work = [stage["work"] for stage in activity.operations() if stage["place"] == "chip"]

    model = TorchModel(Stage(*network.spiking_stages))
    model.add_activation_module(Fire)
    model.register_hooks()
    with torch.no_grad():
        model({name: torch.tensor(values).float() for name, values in tree_inputs(network, source, nodes).items()})
        counted = SynapticOperations()(model, None, (torch.tensor(nodes),))
    assert counted["Effective_MACs"] == pytest.approx(sum(layer["graded"] for layer in work), rel=1e-9)
    assert counted["Effective_ACs"] == pytest.approx(sum(layer["binary"] for layer in work), rel=1e-9)
    assert 0 < counted["Effective_ACs"] < counted["Effective_MACs"] < counted["Dense"]
    assert ActivationSparsity()(model, None, None) == pytest.approx(1 - activity.firing()["rate"], rel=1e-9)
