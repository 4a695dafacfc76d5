import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import spikeloom
from spikeloom.conversion.files import fingerprint, load_network, save_model
from spikeloom.sim.executor import classify
from tests.networks import random_source, tree_network

VERSION_1 = Path(__file__).parent.parent / "fixtures" / "version1"


@pytest.mark.parametrize("seed", range(4))
def test_a_saved_network_reloads_identical(tmp_path, seed):
    source, options = random_source(seed), [{}, {"tau": 3}, {"neuron": "if"}, {"aggregator": "max"}][seed]
    network = tree_network(source, seed=seed, **options)
    save_model(tmp_path / "network.safetensors", network)
    loaded = load_network(tmp_path / "network.safetensors")
    assert fingerprint(loaded) == fingerprint(network)
    assert (classify(loaded, source, np.arange(60))[0] == classify(network, source, np.arange(60))[0]).all()


@pytest.mark.parametrize("model", ["spikenet", "gsat"])
def test_a_run_of_format_version_1_predicts_as_it_did(tmp_path, model):
    """Users' stored runs rest on this. Never write the fixture again: migrate on loading instead."""
    run = shutil.copytree(VERSION_1 / model, tmp_path / "run")
    expected = json.loads((VERSION_1 / f"{model}-expected.json").read_text())
    table = spikeloom.predict(run, VERSION_1 / "later.csv")
    assert dict(zip(table["node"], table["class"], strict=True)) == expected["classes"]
    np.testing.assert_allclose(table["confidence"], expected["confidence"], atol=1e-9)
    assert spikeloom.report(run)["integer"] == expected["integer"]
    again = spikeloom.simulate(run)
    assert (again["integer"], again["firing"]) == (expected["integer"], expected["firing"])
