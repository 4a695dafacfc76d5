"""Every back end fires the reference's spikes. `loihi` is the stand-in, or with --loihi a chip."""

import numpy as np
import pytest

from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.conversion.wiring.limits import LIMITS, values_of
from spikeloom.loihi_runtime.hardware import Board, Chip
from spikeloom.loihi_runtime.jobs import ChipRunner, JobPlan, LayerRunner, Terms
from tests.networks import count_differences, direct_stage, random_source, run_stage, tree_inputs, tree_network
from tests.traces import random_stage

SHAPES = {
    "paper": {},
    "one layer, tau 2": {"widths": (9,), "fanouts": (4,), "tau": 2, "threshold_decay": 0.6, "threshold_gain": 0.4},
    "tau 5, sum": {"tau": 5, "aggregator": "sum", "threshold_decay": 0.9, "threshold_gain": 0.4, "v_reset": 0.25},
    "spikes in": {"input_threshold": 32},
    "three layers, max": {"widths": (70, 5, 3), "fanouts": (2, 2, 1), "aggregator": "max", "strict_threshold": True},
    "if": {"neuron": "if", "threshold_decay": 1.0, "threshold_gain": 0.1, "v_reset": -0.5},
}


def run_on_chip(stage, inputs, python):
    """Every layer, from the check's own graph where the deployed one shows only the last."""
    chip = Chip(Board(), python)
    samples = next(iter(inputs.values())).shape[1]
    plan = JobPlan(stage, samples, Terms(16, 3_600, values_of(LIMITS)))
    if plan.checks:
        return LayerRunner(chip, plan).run(inputs)
    runner = ChipRunner(chip, plan)
    runner._measure_held = lambda _: None
    return runner.run(inputs)


@pytest.fixture(params=["native", "lava", "lava-stock", "loihi", "c"])
def check_backend(request):
    """Runs a stage, requires the expected spikes, and returns those found."""
    backend, chip_python = request.param, request.config.getoption("--loihi")
    if backend == "loihi" and not chip_python:
        request.getfixturevalue("standin")

    def check(stage, inputs, expected):
        found = run_on_chip(stage, inputs, chip_python) if backend == "loihi" else run_stage(backend, stage, inputs)
        assert count_differences(expected, found) == 0
        return found

    return check


@pytest.mark.parametrize("shape", SHAPES)
def test_generated_networks(check_backend, shape):
    source = random_source(nodes=75)
    network = tree_network(source, **SHAPES[shape])
    (stage,), inputs = network.spiking_stages, tree_inputs(network, source, np.arange(75))
    expected = run_stage("reference", stage, inputs)
    assert all(0.02 < spikes.mean() < 0.98 for spikes in expected.spikes.values())
    check_backend(stage, inputs, expected)


def check_in_two_orders(check_backend, stage, currents):
    order = np.random.default_rng(2).permutation(70)
    inputs = {"x": np.concatenate([currents, currents[:, order]], 1)}
    expected = run_stage("reference", stage, inputs)
    extent = expected.extents["p0"]
    assert (-extent.low, extent.high, extent.violations) == (*[stage.limit(stage.populations[0])] * 2, 0)
    found = check_backend(stage, inputs, expected)
    assert (found.spikes["p0"][:, order] == found.spikes["p0"][:, 70:]).all()


def stock_currents(stage, samples):
    """Ties with the threshold, zeros, and inputs at the limit on either side."""
    random, (population,) = np.random.default_rng(1), stage.populations
    neuron, limit = population.neuron, stage.limit(population)
    zeros = np.zeros((samples, 1, population.channels), np.int64)
    state, currents = neuron.initial_state(zeros.shape), []
    for _ in range(stage.steps):
        idle = neuron.step(state, zeros)[0]
        tie = (idle.threshold - np.ceil(idle.potential)).astype(np.int64)
        goals = [tie, tie - 1, zeros, zeros + limit, zeros - limit, random.integers(-limit, limit, tie.shape)]
        current = np.choose(random.integers(len(goals), size=tie.shape), goals)
        currents.append(current.clip(-limit - idle.bounded, limit - idle.bounded))
        state = neuron.step(state, currents[-1])[1]
    return np.stack(currents).astype(np.int16)


STOCK_NEURONS = {
    "taps": StockNeuron(1, 2, (1022, 718, 502, 0), (208, 144, 96, 64, 48)),
    "many large taps": StockNeuron(1, 2, (6_000,), (555,) * 7),
    "fires at rest": StockNeuron(1, 2, (100, -5_001), (300,)),
    "leak": StockNeuron(2048, 400, (624, 0, -8), (208, 40, -72)),
    "integrator": StockNeuron(4096, 1024),
    "subtraction": StockNeuron(1, 1000, taps=(1000,), current_kept=4095),
}


@pytest.mark.parametrize("name", STOCK_NEURONS)
def test_ties_and_the_edge_of_the_range_in_any_order(check_backend, name):
    stage = direct_stage([STOCK_NEURONS[name]], steps=9)
    check_in_two_orders(check_backend, stage, stock_currents(stage, samples=70))


def test_two_steps_on_spikes_are_unrolled(check_backend):
    source = random_source(nodes=75, snapshots=2)
    network = tree_network(source, input_threshold=32, aggregator="max")
    (stage,), inputs = network.spiking_stages, tree_inputs(network, source, np.arange(75))
    assert stage.is_unrolled
    expected = run_stage("reference", stage, inputs)
    assert all(0.02 < spikes.mean() < 0.98 for spikes in expected.spikes.values())
    check_backend(stage, inputs, expected)


def test_extreme_and_pruned_weights(check_backend):
    neuron = STOCK_NEURONS["taps"]
    random = np.random.default_rng(3)
    peak = 15
    weights = random.choice(np.array([-128, -127, -1, 0, 0, 1, 127], np.int8), (3, 5, 11))
    graded = Projection("x", weights[0], 0), Projection("x", weights[1] * 0, 8)
    first = Population("first", 1, 2, neuron, np.arange(-2, 3, dtype=np.int32) * 900, graded, 1024)
    # The input skips a layer, so the chip's graph has to delay it.
    mixed = Projection("first", weights[1, :, :5].copy(), 4), Projection("spikes", weights[2], 3)
    second = Population("second", 2, 1, neuron, np.zeros(5, np.int32), mixed, 1024)
    stage = SpikingStage(5, (Input("x", 2, 11, peak), Input("spikes", 1, 11, 1, graded=False)), (first, second))
    inputs = {
        "x": random.choice([-peak, -1, 0, peak], (5, 33, 2, 11)),
        "spikes": random.integers(2, size=(5, 33, 1, 11)),
    }
    expected = run_stage("reference", stage, inputs)
    assert all(0.1 < spikes.mean() < 0.9 for spikes in expected.spikes.values())
    assert not any(extent.violations for extent in expected.extents.values())
    check_backend(stage, inputs, expected)


@pytest.mark.parametrize("seed", [4, 7], ids=["spikes in", "values in"])
def test_recurrent_sparse_neurons_with_traces(check_backend, seed):
    stage, inputs = random_stage(seed)
    expected = run_stage("reference", stage, inputs)
    assert all(0.02 < spikes.mean() < 0.98 for spikes in expected.spikes.values())
    check_backend(stage, inputs, expected)
