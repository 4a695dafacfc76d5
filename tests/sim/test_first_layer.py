from dataclasses import replace

import numpy as np
import pytest

from spikeloom.conversion.network import Network
from spikeloom.graphs.source import Source
from spikeloom.kernels.integer_product import HAS_BYTE_PRODUCT
from spikeloom.sim import first_layer
from spikeloom.sim.executor import classify
from spikeloom.sim.first_layer import FirstLayer, is_worthwhile
from spikeloom.sim.native import NativeTrees
from spikeloom.sim.reference import Reference
from tests.networks import count_differences, random_source, tree_checkpoint, tree_inputs, tree_network

pytestmark = pytest.mark.skipif(not HAS_BYTE_PRODUCT, reason="the processor has no AVX2")
EVERYONE = np.arange(60)


def fired_in_int16(network, source, nodes):
    gather = network.chain.gather
    quiet = np.minimum(source.arrival[nodes], gather.steps).astype(np.int64)
    return FirstLayer(network.chain, source).fire(gather.sample(source.graph, nodes).swapaxes(0, 1), quiet)


def roomy_network(source, widths, fanouts, **options):
    """Its coarse units leave the int16 sums within the limit."""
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
def test_the_first_layer_in_int16_fires_as_the_reference(options, snapshots):
    source = random_source(snapshots=snapshots, dimensions=33)
    network = roomy_network(source, **options)
    layer = FirstLayer(network.chain, source)
    for nodes in np.arange(60), np.arange(3), np.array([59]):  # all, early, and never arriving
        expected = Reference(network.chain.neurons).run(tree_inputs(network, source, nodes))
        found = NativeTrees(network.chain).run(source, nodes, layer, keeps_all=True)
        assert count_differences(expected, found) == 0
        assert 0 < expected.spikes["layer1.hop0"].mean() < 1
        assert found.extents == expected.extents
        in_range = {name for name, extent in found.extents.items() if "layer1" in name and not extent.violations}
        assert fired_in_int16(network, source, nodes).keys() == in_range
        assert in_range or snapshots == 1  # a network of one step has far less room


def with_first_layer(network, change):
    gather, stage, readout = network.chain
    populations = [
        replace(p, projections=tuple(map(change, p.projections))) if p.layer == 1 else p for p in stage.populations
    ]
    return Network((gather, replace(stage, populations=tuple(populations)), readout))


def test_it_is_used_only_for_many_trees_of_the_usual_neuron(monkeypatch):
    source = random_source(dimensions=33)
    network = roomy_network(source, (20, 6), (5, 2))
    assert not is_worthwhile(network.chain, source, EVERYONE)
    logits, extents = classify(network, source, EVERYONE)

    monkeypatch.setattr(first_layer, "_FEWEST_VISITS", 1)
    assert is_worthwhile(network.chain, source, EVERYONE)
    assert not is_worthwhile(tree_network(source, tau=2).chain, source, EVERYONE)
    saturating = with_first_layer(network, lambda p: replace(p, weights=np.full_like(p.weights, 65), exponent=0))
    assert not is_worthwhile(saturating.chain, source, EVERYONE)
    found = classify(network, source, EVERYONE)
    assert (found[0] == logits).all()
    assert found[1] == extents


@pytest.mark.parametrize("weight", [16, 4], ids=["a product wraps", "only the sum wraps"])
def test_currents_that_wrap_around_to_zero_are_left_to_the_general_engine(monkeypatch, weight):
    monkeypatch.setattr(first_layer, "_FEWEST_VISITS", 1)
    graph = random_source(snapshots=1).graph
    source = Source(graph, np.full((1, len(graph.ids), 64), 64, np.int8))  # a product is 4,096 times the weight
    network = roomy_network(source, (8,), (3,))
    network = with_first_layer(network, lambda p: replace(p, weights=np.full_like(p.weights, weight), exponent=0))
    assert is_worthwhile(network.chain, source, EVERYONE)
    assert not fired_in_int16(network, source, EVERYONE)
    (extent,) = classify(network, source, EVERYONE)[1].values()
    assert extent.high > 4 * 4_096 * weight - 2**13


def test_the_longest_row():
    source = random_source(dimensions=33)
    assert source.longest_row == pytest.approx(np.linalg.norm(source.features.astype(float), axis=2).max())
