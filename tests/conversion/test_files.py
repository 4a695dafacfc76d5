import numpy as np
import pytest

from spikeloom.conversion.files import fingerprint, load_network, save_network
from spikeloom.sim.executor import classify
from tests.networks import random_source, tree_network


@pytest.mark.parametrize("seed", range(4))
def test_a_saved_network_reloads_identical(tmp_path, seed):
    source, options = random_source(seed), [{}, {"tau": 3}, {"neuron": "if"}, {"aggregator": "max"}][seed]
    network = tree_network(source, seed=seed, **options)
    save_network(tmp_path / "network.safetensors", network)
    loaded = load_network(tmp_path / "network.safetensors")
    assert fingerprint(loaded) == fingerprint(network)
    assert (classify(loaded, source, np.arange(60))[0] == classify(network, source, np.arange(60))[0]).all()
