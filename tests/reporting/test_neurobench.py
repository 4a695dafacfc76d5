"""NeuroBench, from outside, counts what the report counts."""

import json

import numpy as np
import pytest
import snntorch
import torch
from neurobench.metrics.static import ConnectionSparsity, Footprint
from neurobench.metrics.workload import ActivationSparsity, MembraneUpdates, SynapticOperations
from neurobench.models import TorchModel

import spikeloom
from spikeloom import nn
from spikeloom.reporting.activity import Activity
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import execute
from tests.networks import random_source, tree_inputs, tree_network
from tests.sequence_runs import SAMPLES, SLOW, STEPS, convert, convert_recurrent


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


class Cell(snntorch.SpikingNeuron):
    """One step of a population. NeuroBench reads the `mem` of snnTorch's neurons, and the sizes of buffers."""

    def __init__(self, population):
        super().__init__()
        self.population = population
        self._buffers.clear()
        state = population.neuron.initial_state((population.channels,))[:-1]
        for number, values in enumerate([population.bias, *population.neuron.arrays.values(), *state]):
            self.register_buffer(f"held{number}", torch.tensor(values))
        self.state = population.neuron.initial_state((SAMPLES, population.channels))
        self.mem = torch.zeros(SAMPLES, population.channels)

    def forward(self, current):
        seen, self.state = self.population.neuron.step(self.state, current.int().numpy() + self.population.bias)
        self.mem = torch.tensor(seen.potential)
        return torch.tensor(seen.spikes).float(), self.mem


class Stepped(torch.nn.Module):
    """A chain, step by step, so that a layer can read its own last spikes."""

    def __init__(self, chain):
        super().__init__()
        populations = chain.neurons.populations
        self.cells = torch.nn.ModuleList(map(Cell, populations))
        self.synapses = torch.nn.ModuleList(torch.nn.ModuleList(map(as_linear, p.projections)) for p in populations)
        self.readout = torch.nn.Linear(*chain.readout.weights.shape[1:], bias=False)
        self.readout.weight.data = torch.tensor(chain.readout.weights[0].T).float()
        self.register_buffer("bias", torch.tensor(chain.readout.bias))

    def forward(self, inputs):
        signals = {cell.population.name: torch.zeros(SAMPLES, cell.population.channels) for cell in self.cells}
        for step in range(STEPS):
            signals |= {name: values[step, :, 0] for name, values in inputs.items()}
            for cell, linears in zip(self.cells, self.synapses, strict=True):
                pairs = zip(cell.population.projections, linears, strict=True)
                signals[cell.population.name] = cell(sum(f(signals[p.source]) * 2**p.exponent for p, f in pairs))[0]
            self.readout(signals[cell.population.name])


def reported(run):
    spikeloom.report(run)
    return json.loads((run / "report.json").read_text())["neurobench"]


@pytest.mark.parametrize("neurons", [SLOW | {"tau": 3.0, "weight_bits": 6}, {"weight_bits": 6}], ids=["slow", "brief"])
def test_neurobench_agrees_on_every_figure_of_a_recurrent_network(tmp_path, neurons):
    convert_recurrent(tmp_path, neurons)
    run, ours = Run(tmp_path), reported(tmp_path)
    chain, (batch,) = run.network.chain, execute(run.network, run.data.whole, np.arange(SAMPLES))
    model, data = TorchModel(Stepped(chain)), (torch.arange(SAMPLES),)
    model.add_activation_module(Cell)
    model.register_hooks()
    with torch.no_grad():
        model({signal.name: torch.tensor(batch.signals[signal.name]).float() for signal in chain.neurons.inputs})
        counted = SynapticOperations()(model, None, data)
    assert ours["connection_sparsity"] == pytest.approx(ConnectionSparsity()(model), abs=1e-4)
    for weights in model.net.parameters():
        weights.requires_grad_(False).data = weights.to(torch.int8)
    theirs = {
        "footprint_bytes": Footprint()(model),
        "activation_sparsity": ActivationSparsity()(model, None, None),
        "effective_macs": counted["Effective_MACs"],
        "effective_acs": counted["Effective_ACs"],
        "dense_operations": counted["Dense"],
        "membrane_updates": MembraneUpdates()(model, None, data),
    }
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-9)
    assert min(ours["connection_sparsity"], ours["effective_acs"], 1 - ours["activation_sparsity"]) > 0


def test_a_convolution_has_the_dense_operations_of_its_kernel(tmp_path):
    layers = nn.Conv2d(2, 3, 3), nn.Neurons(tau=2.0), nn.Flatten(), nn.Linear(48, 2)
    convert(tmp_path, *layers, shape=(2, 6, 6), least=0.4)
    ours = reported(tmp_path)
    assert ours["dense_operations"] == STEPS * (48 * 2 * 3 * 3 + 48 * 2)
    assert 0.2 < ours["connection_sparsity"] < 0.9
