import numpy as np
import pytest
import scipy.sparse

from spikeloom import InputError
from spikeloom.cli.text import summary_lines
from spikeloom.conversion.stages.aggregation import Aggregate, Attention
from spikeloom.conversion.stages.projection import Project
from spikeloom.conversion.stages.rate_code import Encode
from spikeloom.reporting.attention import sparsity
from spikeloom.sim import lava_runner
from tests.networks import random_source


def attention_on(links, rate=0.1, heads=3):
    spikes = np.random.default_rng(0).random((6, links.shape[0], 1, 2 * heads)) < rate
    return Attention(spikes.view(np.uint8), links), spikes[:, :, 0].sum(0)


@pytest.mark.parametrize("directed", [False, True])
def test_aggregation_matches_the_equations_on_the_host_and_on_lava(directed):
    links = random_source(directed=directed).graph.links
    (attention, counts), values = attention_on(links), np.random.default_rng(1).integers(-50_000, 50_000, (60, 12))
    weights = (counts[:, None, ::2] + counts[None, :, 1::2]) * links.toarray()[..., None] + np.eye(60)[..., None]
    normalised = weights / np.sqrt(weights.sum(1, keepdims=True) * weights.sum(0, keepdims=True))
    expected = np.einsum("ijh,jhd->ihd", normalised, values.reshape(60, 3, 4)).sum(1) + np.arange(4)
    stage, synapses = Aggregate("out", "values", "spikes", 3, np.arange(4), False, 1.0), lava_runner.LavaSynapses(None)
    found = stage.aggregate(values, attention)
    np.testing.assert_allclose(found, expected, atol=400)  # roots have 8 fraction bits
    assert (stage.aggregate(values, attention, synapses) == found).all()
    assert synapses.synapses == np.count_nonzero(weights) < 3 * links.nnz


def test_too_many_synapses_are_refused(monkeypatch):
    monkeypatch.setattr(lava_runner, "MAX_EDGE_SYNAPSES", 3)
    with pytest.raises(InputError, match="4 synapses, above the limit 3"):
        lava_runner.LavaSynapses(None)(scipy.sparse.identity(4, int, "csr"), np.ones((4, 1), int))


def test_a_node_that_loses_every_edge_keeps_its_own_value():
    values = np.arange(60 * 6).reshape(60, 6)
    stage = Aggregate("out", "values", "spikes", 3, np.zeros(6, np.int64), True, 1.0)
    assert (stage.aggregate(values, attention_on(random_source().graph.links, rate=0)[0]) == values).all()


def test_sparsity_leaves_out_self_loops_and_dead_heads():
    spikes = np.zeros((1, 3, 1, 4), np.uint8)
    spikes[0, 0, 0, 0] = 1  # in the first head, node 0 reads both others
    found = sparsity(Attention(spikes, scipy.sparse.csr_matrix(np.ones((3, 3), np.int32))))
    assert found == {
        "edges": 6,
        "zero_share": 4 / 6,
        "by_head": [4 / 6, 1],
        "dead_heads": 1,
        "removed_in_every_head": 4 / 6,
    }


def test_a_layer_of_dead_heads_is_not_reported_as_dense():
    found = sparsity(attention_on(random_source().graph.links, rate=0)[0])
    size = dict.fromkeys(("nodes", "events", "snapshots", "classes", "labelled"), 2)
    size |= {"kind": "snapshots", "example": "node"}
    _, line, _ = summary_lines({"data": size, "attention": {"layers": [found]}, "run": "here"})
    assert line == "Attention  layer 1: 100.0% of weights are zero; 100.0% of edges in every head; dead heads: 3 of 3"


def test_projection_of_sparse_features():
    features = scipy.sparse.csr_matrix(np.array([[30, -40, 0], [0, 0, 0], [0, 0, 127]], np.int8))
    stage = Project("values", "features", np.array([[1, 0], [2, 127], [-127, 5]], np.int8), np.array([40, 4]), 2)
    assert stage.project(features).tolist() == [[-10, -102], [0, 0], [-1270, 5]]


def test_encoding_fires_at_the_value_and_follows_the_node():
    keys, values = random_source().graph.keys, np.tile([-5, 0, 25, 100, 900], (60, 1))
    stage = Encode("spikes", "values", 100, 100, 7)
    spikes = stage.encode(values, keys)
    np.testing.assert_allclose(spikes.mean((0, 1, 2)), [0, 0, 0.25, 1, 1], rtol=0.06)
    assert (stage.encode(values, keys[::-1].copy()) == spikes[:, ::-1]).all()
