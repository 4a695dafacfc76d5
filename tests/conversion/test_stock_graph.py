import numpy as np
import pytest
import scipy.sparse

from spikeloom.conversion.wiring.lowering import wire
from spikeloom.conversion.wiring.parts import whole_links
from tests.networks import direct_stage, run_stage
from tests.sim.test_backends import STOCK_NEURONS, stock_currents


def test_links_add_up_to_any_whole_weights_and_none_rounds():
    weights = np.random.default_rng(0).integers(-32_767, 32_768, (40, 40)) >> np.arange(40) % 16
    links = list(whole_links("a", "b", scipy.sparse.csr_matrix(weights)))
    assert (sum(link.weights.toarray() * 2.0**link.exponent for link in links) == weights).all()
    assert all(abs(link.weights).max() <= 254 and -1 <= link.exponent <= 7 for link in links)
    assert not any((link.weights.data * 2.0**link.exponent % 1).any() for link in links)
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


def test_a_pruned_weight_has_no_synapse():
    stage = direct_stage([STOCK_NEURONS["taps"]], steps=2, channels=8)
    assert [link.weights.nnz for link in wire(stage).wiring.links if link.is_projection] == [8]
