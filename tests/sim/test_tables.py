from dataclasses import replace

import numpy as np
import pytest

from spikeloom.conversion.network import Network
from spikeloom.sim import tables
from spikeloom.sim.executor import classify
from spikeloom.sim.native import NativeTrees
from spikeloom.sim.reference import Reference
from spikeloom.sim.tables import FeatureTable, is_worthwhile
from tests.networks import random_source, tree_checkpoint, tree_inputs, tree_network


def roomy_network(source, widths, fanouts, **options):
    """Its coarse units leave the table's bound within the limit."""
    random = np.random.default_rng(0)
    sizes = source.channels * (2 if options.get("input_threshold") else 1), *widths
    layers = [
        (*random.normal(0, (2 / inputs) ** 0.5, (2, outputs, inputs)), random.normal(0.3, 2, outputs))
        for inputs, outputs in zip(sizes, widths, strict=False)
    ]
    readout = random.normal(size=(source.graph.snapshots, widths[-1], 3)), random.normal(size=3)
    checkpoint = tree_checkpoint(source, layers, readout, fanouts, **options)
    return replace(checkpoint, units=(768,) * len(widths)).quantize()


@pytest.mark.parametrize(
    "options",
    [
        {"widths": (83, 17), "fanouts": (5, 2)},
        {"widths": (5,), "fanouts": (1,), "threshold_gain": 0},
        {"widths": (40, 9, 4), "fanouts": (3, 2, 2), "input_threshold": 32},
    ],
    ids=str,
)
@pytest.mark.parametrize("snapshots", [1, 9])
def test_a_first_layer_from_the_table_fires_as_the_reference(options, snapshots):
    source = random_source(snapshots=snapshots, dimensions=33)
    network = roomy_network(source, **options)
    table = FeatureTable(network.chain, source)
    assert table.is_exact
    last = network.chain.readout.source
    for nodes in np.arange(60), np.arange(3), np.array([59]):  # all, early, and never arriving
        expected = Reference(network.chain.neurons).run(tree_inputs(network, source, nodes))
        found = NativeTrees(network.chain).run(source, nodes, table)
        assert (found.spikes[last] == expected.spikes[last]).all()
        assert found.extents == expected.extents


def test_a_table_is_used_only_for_many_trees_and_never_beyond_its_bound(monkeypatch):
    source = random_source(dimensions=33)
    network = roomy_network(source, (20, 6), (5, 2))
    everyone = np.arange(60)
    assert not is_worthwhile(network.chain, source, everyone)
    gather, stage, readout = network.chain
    loud = [replace(p, projections=tuple(replace(q, exponent=4) for q in p.projections)) for p in stage.populations]
    networks = network, Network((gather, replace(stage, populations=tuple(loud)), readout))
    expected = [classify(each, source, everyone) for each in networks]

    monkeypatch.setattr(tables, "_FEWEST_VISITS", 1)
    assert is_worthwhile(network.chain, source, everyone)
    assert not is_worthwhile(network.chain, source, everyone[:5])
    assert not is_worthwhile(tree_network(source, tau=2).chain, source, everyone)
    assert not FeatureTable(networks[1].chain, source).is_exact
    for each, (logits, extents) in zip(networks, expected, strict=True):
        found = classify(each, source, everyone)
        assert (found[0] == logits).all()
        assert found[1] == extents
