from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from spikeloom import InputError
from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.wiring.lowering import lower, wire
from spikeloom.conversion.wiring.parts import whole_links
from tests.networks import count_differences, direct_stage, random_source, run_stage, tree_inputs, tree_network
from tests.sim.test_backends import STOCK_NEURONS, currents_within_range, stock_currents


def test_links_add_up_to_any_whole_weights_and_none_rounds():
    weights = np.random.default_rng(0).integers(-32_767, 32_768, (40, 40)) >> np.arange(40) % 16
    links = list(whole_links("a", "b", scipy.sparse.csr_matrix(weights)))
    assert (sum(link.weights.toarray() * 2.0**link.exponent for link in links) == weights).all()
    assert all(abs(link.weights).max() <= 254 and -1 <= link.exponent <= 7 and not link.rounds for link in links)
    assert len(list(whole_links("a", "b", scipy.sparse.csr_matrix([[-127, 1, 64]])))) == 1


@pytest.mark.parametrize("name", STOCK_NEURONS)
def test_a_stock_neurons_synapses_sum_to_16_bits_while_its_input_keeps_the_limit(name):
    """Lava's simulator would not notice an overflow, so this replays the spikes through the links and looks."""
    stage = direct_stage([STOCK_NEURONS[name]], steps=9, channels=400)
    inputs = {"x": stock_currents(stage, samples=1)}
    spikes = run_stage("reference", stage, inputs).spikes["p0"][:, 0, 0]
    circuit = wire(stage)
    sent = circuit.feed(inputs, 1, circuit.ticks(1, 1))
    ticks = len(sent["x"])
    sent["clock"] = np.eye(circuit.cycle)[np.arange(ticks) % circuit.cycle]
    sent["p0"] = np.pad(spikes, ((2, ticks - 11), (0, 0)))
    sent |= {f"p0.tap{age}": np.roll(sent["p0"], age - 1, 0) for age in range(2, 9)}
    links = [link for link in circuit.wiring.links if link.target == "p0"]
    sums = sum(link.weights @ sent[link.source].T * 2.0**link.exponent for link in links)
    assert 2**14 < np.abs(sums).max() < 2**15


@pytest.mark.parametrize(
    "neuron",
    [Neuron(0, 1024, 256, 410), Neuron(250, 1024, 230, 410, rest=-300), Neuron(256, 512, 179, 103, floor=-4096)],
)
def test_every_current_has_16_bits_while_potentials_keep_their_limit(neuron):
    """Lava's simulator would not notice an overflow, so this steps the circuit and looks."""
    stage = direct_stage([neuron], steps=9, channels=400)
    circuit = wire(stage)
    groups = circuit.wiring.groups
    fed = circuit.feed({"x": currents_within_range(stage, circuit.lanes, seed=0)}, 1, circuit.cycle)
    rules = {"LIF": lambda x: (x > 0).astype(int), "GradedVec": lambda x: x, "GradedReluVec": lambda x: x.clip(0)}
    sent, peak = {}, 0
    for tick in range(circuit.cycle + 1):
        currents = {group.name: np.zeros(group.size, np.int64) for group in groups}
        for link in circuit.wiring.links if sent else ():
            currents[link.target] += np.floor(link.weights @ sent[link.source] * 2.0**link.exponent).astype(np.int64)
        peak = max(peak, *(np.abs(current).max() for current in currents.values()))
        sent = {group.name: rules[group.dynamics.process](currents[group.name]) for group in groups}
        sent |= {name: values[tick % circuit.cycle] for name, values in fed.items()}
    assert 2**14 < peak < 2**15
    assert not any(sent[group.name].any() for group in groups)


def test_a_pruned_weight_has_no_synapse():
    stage = direct_stage([Neuron(0, 1024, 179, 205)], steps=2, channels=8)
    assert [link.weights.nnz for link in wire(stage).wiring.links if link.is_projection] == [8]


@pytest.mark.parametrize(("decay", "most_differing"), [(0.7, 0.005), (1.0, 0)])
def test_the_fallback_is_close_and_clears_between_samples(decay, most_differing):
    source = random_source()
    network = tree_network(source, aggregator="max", threshold_decay=decay, arithmetic="simulator")
    (stage,), inputs = network.spiking_stages, tree_inputs(network, source, np.r_[0:40, 39:-1:-1])
    expected, found = run_stage("reference", stage, inputs), run_stage("lava-stock", stage, inputs, fallback=True)
    assert all(0.02 < spikes.mean() < 0.98 for spikes in expected.spikes.values())
    assert count_differences(expected, found) <= most_differing * sum(s.size for s in expected.spikes.values())
    assert all((spikes == spikes[:, ::-1]).all() for spikes in found.spikes.values())
    assert "GradedReluVec" not in {group.dynamics.process for group in lower(stage, fallback=True).wiring.groups}


def test_the_fallback_refuses_a_leak():
    with pytest.raises(InputError, match="tau = 1"):
        lower(direct_stage([replace(Neuron(0, 1024, 179, 205), leak=128)], steps=2), fallback=True)
