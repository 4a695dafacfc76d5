from dataclasses import replace

import numpy as np
import pytest

from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.trees import TREES
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.kernels.integer_product import HAS_BYTE_PRODUCT, pack_weights
from spikeloom.sim import native
from spikeloom.sim.executor import classify, execute
from spikeloom.sim.native import Native, NativeTrees
from spikeloom.sim.reference import Reference
from tests.networks import count_differences, direct_stage, random_source, tree_inputs, tree_network


@pytest.mark.parametrize("bytes_", [HAS_BYTE_PRODUCT, False])
@pytest.mark.parametrize("tau", [1, 2])
def test_both_products_agree_with_the_reference(monkeypatch, bytes_, tau):
    monkeypatch.setattr(native, "pack_weights", pack_weights if bytes_ else lambda padded, *_: pack_weights(padded))
    source = random_source(dimensions=33)
    network = tree_network(source, widths=(83, 17), tau=tau)
    (stage,) = network.spiking_stages
    for nodes in np.arange(60), np.arange(45, 60), np.array([59]):  # early, late, and never arriving
        inputs = tree_inputs(network, source, nodes)
        expected, found = Reference(stage).run(inputs), Native(stage).run(inputs)
        assert count_differences(expected, found) == 0
        assert found.extents == expected.extents
        assert_streams_alike(network, source, nodes)


def assert_streams_alike(network, source, nodes):
    (stage,) = network.spiking_stages
    expected = Reference(stage).run(tree_inputs(network, source, nodes))
    found = NativeTrees(network.chain).run(source, nodes, keep_all=True)
    assert count_differences(expected, found) == 0
    assert found.extents == expected.extents
    return found.extents


@pytest.mark.parametrize(
    "options",
    [
        {"aggregator": "max"},
        {"threshold_decay": 1, "threshold_gain": 0.3},
        {"widths": (9, 5, 4), "fanouts": (7, 11, 2)},
        {"widths": (5,), "fanouts": (1,)},
        {"input_threshold": 32},
        {"input_threshold": 50, "aggregator": "max"},
        {"input_threshold": 1, "fanouts": (200, 2)},
    ],
    ids=str,
)
@pytest.mark.parametrize("snapshots", [1, 6])
def test_streamed_trees_fire_as_the_reference(options, snapshots):
    source = random_source(snapshots=snapshots)
    network = tree_network(source, **options)
    assert_streams_alike(network, source, np.arange(60))
    assert len(np.unique(classify(network, source, np.arange(60))[0], axis=0)) > 1  # so it is not silent


@pytest.mark.parametrize("neuron", [StockNeuron(2048, 400, (624,), (208,)), StockNeuron(1, 2, (1000, 700), (200,))])
def test_violations_are_counted(neuron):
    stage = direct_stage([neuron], steps=3, channels=2)
    limit = stage.limit(stage.populations[0])
    currents = np.array([[limit, -limit], [limit + 1, 0], [-32_767, limit + 5]]).reshape(3, 1, 1, 2)
    for backend in Native, Reference:
        extent = backend(stage).run({"x": currents}).extents["p0"]
        assert (extent.low, extent.high, extent.violations) == (-32_767, limit + 5, 3)


def test_the_lanes_that_pad_a_population_are_in_no_range():
    """With no input, the schedule would take a kept current far below the limit."""
    stage = direct_stage([StockNeuron(1, 1000, (900, 500, 300), (1000,), 4095)], steps=90, channels=19)
    inputs = {"x": np.full((90, 2, 1, 19), 950)}
    assert Native(stage).run(inputs).extents == Reference(stage).run(inputs).extents == {"p0": Extent(0, 2596, 0)}


def test_violations_before_any_input_count_for_every_sample():
    source = random_source()
    tree, stage, readout = tree_network(source, tau=50).stages
    integrator = StockNeuron(1, 1_000, current_kept=4_095)
    sinking = [replace(p, neuron=integrator, bias=np.full_like(p.bias, -9_000)) for p in stage.populations]
    network = Network((tree, replace(stage, populations=tuple(sinking)), readout))
    assert assert_streams_alike(network, source, np.arange(60))["layer1.hop1"].violations == 5 * 60 * 3 * 20


@pytest.mark.parametrize("aggregator", ["mean", "max"])
def test_host_stages_match_plain_numpy(aggregator):
    source = random_source(dimensions=19)
    network = tree_network(source, aggregator=aggregator)
    (batch,) = execute(network, source, np.arange(60))
    rows = source.features[np.arange(6)[:, None, None], batch.signals[TREES]].astype(int)
    pool = np.max if aggregator == "max" else np.sum
    assert (batch.signals["features.hop1"] == rows[:, :, 1:4]).all()
    assert (batch.signals["neighbours.hop0"][:, :, 0] == pool(rows[:, :, 1:4], 2)).all()
    assert (batch.signals["neighbours.hop1"] == pool(rows[:, :, 4:].reshape(6, 60, 3, 2, 19), 3)).all()
    spikes, readout = batch.signals["layer2.hop0"], network.chain.readout
    logits = np.einsum("tnc,tck->nk", spikes[:, :, 0].astype(int), readout.weights.astype(int)) + readout.bias
    assert (readout.read(spikes) == logits).all()
    assert (replace(readout, weights=np.asfortranarray(readout.weights)).read(spikes) == logits).all()


def test_features_become_on_and_off_spikes_that_the_host_does_not_pool():
    source = random_source()
    network = tree_network(source, input_threshold=32)
    (batch,), (stage,) = execute(network, source, np.arange(60)), network.spiking_stages
    assert [(signal.slots, signal.graded) for signal in stage.inputs] == [(1, False), (3, False), (6, False)]
    rows = source.features[np.arange(6)[:, None, None], batch.signals[TREES]]
    spikes = np.concatenate([batch.signals[signal.name] for signal in stage.inputs], 2)
    assert {-32, -31, 31, 32} <= set(rows.ravel())
    assert (spikes[..., :7] == (rows > 31)).all()
    assert (spikes[..., 7:] == (rows < -31)).all()


def test_a_node_scores_the_same_alone_or_in_any_batch(monkeypatch):
    source, random = random_source(), np.random.default_rng(0)
    network = tree_network(source, tau=2)
    together = classify(network, source, np.arange(60))[0]
    assert len(np.unique(together, axis=0)) > 50
    monkeypatch.setattr("spikeloom.sim.executor._BATCH_BYTES", 20_000)
    for size in 1, 1, 2, 7, 31, 90:
        nodes = random.integers(60, size=size)
        monkeypatch.setenv("OMP_NUM_THREADS", str(size % 3 + 1))
        assert (classify(network, source, nodes)[0] == together[nodes]).all()
