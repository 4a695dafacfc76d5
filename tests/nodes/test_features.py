"""The default features keep what a graph says."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import spikeloom
from spikeloom.graphs.rolling.averaging import Shares, averaged
from spikeloom.graphs.rolling.clustering import clustering
from spikeloom.runs.folder import Run
from tests.nodes.graphs import IDS, NODES, QUICK, busy_and_quiet, distrusted, factions, labelled, movers, random_edges
from tests.tables import graph_tables


def trained(tmp_path, edges, labels, **options):
    """The score, and the run's description of its data."""
    summary = spikeloom.train(edges, tmp_path / "run", labels=labels, overwrite=True, **QUICK | options)
    return summary["float"]["micro_f1"], Run(tmp_path / "run").manifest.description


def twin_of(node, edges):
    """The same events for a node named `new`."""
    return edges[(edges["source"] == node) | (edges["target"] == node)].replace({node: "new"})


def test_classes_that_differ_in_activity_are_told_apart(tmp_path):
    score, data = trained(tmp_path, *busy_and_quiet())
    assert score > 0.9
    assert "activity" in data["features"]
    assert "long range" not in data["features"]


@pytest.mark.parametrize("graph", [factions, distrusted])
def test_classes_that_differ_only_in_signs_are_solved(tmp_path, graph):
    edges, labels = graph()
    assert trained(tmp_path, edges, labels)[0] > 0.95
    assert trained(tmp_path, edges.drop(columns="sign"), labels)[0] < 0.65


def test_signs_are_the_same_however_they_are_given():
    edges, labels = factions()
    edges = edges.drop(columns="time")

    def features(data, **options):
        return spikeloom.read_graph(data, labels=labels, feature_size=8, **options).whole.features

    expected = features(edges)
    assert np.array_equal(features(edges.assign(sign=np.where(edges["sign"] > 0, "+", "-"))), expected)
    assert np.array_equal(features(edges.rename(columns={"sign": "Weight"}).sample(frac=1, random_state=0)), expected)
    assert np.array_equal(features(edges.rename(columns={"sign": "rating"}), weight_column="rating"), expected)
    assert np.array_equal(
        features(nx.from_pandas_edgelist(edges, edge_attr=True, create_using=nx.MultiDiGraph)), expected
    )


def test_a_rating_is_used_only_if_it_is_named():
    edges, labels = factions()
    graph = spikeloom.read_graph(edges.rename(columns={"sign": "rating"}), labels=labels, feature_size=8)
    assert "unused: 'rating'" in " ".join(graph.notes)
    assert not graph.provenance.coding.has_weights


def test_weights_that_no_feature_reads_are_named():
    edges, labels = graph_tables()
    edges["weight"] = np.random.default_rng(0).random(len(edges))
    own = np.random.default_rng(0).normal(size=(240, 3))
    options = {"features": dict(zip(labels["node"], own, strict=True)), "only_own_features": True}
    graph = spikeloom.read_graph(edges, labels=labels, **options)
    assert "the edges' weights and attributes are not used" in " ".join(graph.notes)


def test_an_attribute_of_text_is_learned_and_needed_to_predict(tmp_path):
    edges, labels = distrusted()
    edges = edges.assign(channel=np.where(edges.pop("sign") > 0, "mail", "phone"))
    assert trained(tmp_path, edges, labels, attributes="channel")[0] > 0.95
    newcomer = twin_of("n1", edges)
    assert spikeloom.predict(tmp_path / "run", newcomer).set_index("node")["class"]["new"] == "1"
    with pytest.raises(spikeloom.InputError, match="the run reads each event's channel"):
        spikeloom.predict(tmp_path / "run", newcomer.drop(columns="channel"))


def test_old_events_fade_only_where_that_helps():
    def blocks(edges, labels):
        return spikeloom.read_graph(edges, labels=labels, validation_ratio=0.3).description["features"]

    assert "long range with fading 2" in blocks(*movers())
    assert "fading" not in blocks(*graph_tables())


def test_own_features_gain_activity_only_where_it_helps(tmp_path):
    edges, labels = busy_and_quiet()
    noise = dict(zip(IDS, np.random.default_rng(0).normal(size=(NODES, 3)), strict=True))
    score, data = trained(tmp_path, edges, labels, features=noise)
    assert score > 0.9
    assert "activity" in data["features"]
    newcomer = twin_of("n0", edges)
    table = spikeloom.predict(tmp_path / "run", newcomer, features={"new": [0, 0, 1]})
    assert table.set_index("node")["class"]["new"] == "busy"
    assert spikeloom.read_graph(edges, labels=labels, features=noise, only_own_features=True).channels == 3
    assert spikeloom.read_graph(random_edges()[0], labels=labels, features=noise).channels == 3


def test_a_snapshots_features_know_nothing_of_later_events():
    edges = factions()[0]
    provenance = spikeloom.read_graph(edges, labels=labelled(np.arange(NODES) // 2 % 2), feature_size=8).provenance
    assert len(provenance.recipe.blocks) == 6  # with classes that nothing explains, it keeps all
    assert np.array_equal(provenance.recipe.tables(provenance.history.first(2), 0)[0], provenance.tables[:2])
    later = [
        provenance.recipe.later_tables(provenance.history.first(count), 2, provenance.tables[1]) for count in (3, 4)
    ]
    assert np.array_equal(later[0], later[1][:1])
    assert np.array_equal(later[0], provenance.tables[2:3])


@pytest.mark.parametrize("seed", range(3))
def test_the_integer_average_is_the_plain_one(seed):
    random = np.random.default_rng(seed)
    links = random.normal(size=(40, 40)) * (random.random((40, 40)) < 0.2) * (np.arange(40) > 0)[:, None]
    vectors = random.integers(-28_000, 28_000, (40, 19)).astype(np.int16)
    degrees = np.count_nonzero(links, 1)[:, None]
    neighbours = links @ vectors / np.maximum(np.abs(links).sum(1, keepdims=True), 1e-9)
    expected = (vectors + degrees * neighbours) / (1 + degrees)
    found = averaged(Shares.of_links(scipy.sparse.csr_matrix(links)), vectors, 1)
    np.testing.assert_allclose(found, expected, atol=4)


def test_clustering_is_networkxs_and_near_it_for_hubs():
    graph = nx.powerlaw_cluster_graph(400, 6, 0.8, seed=0)
    found = clustering(scipy.sparse.csr_matrix(nx.to_scipy_sparse_array(graph)))
    expected = np.array(list(nx.clustering(graph).values()))
    is_hub = np.array([degree > 23 for _, degree in graph.degree])
    np.testing.assert_allclose(found[~is_hub], expected[~is_hub])
    assert 0 < np.abs(found - expected)[is_hub].max() < 0.08


def test_a_hub_keeps_its_whole_share():
    shares = Shares.of_links(scipy.sparse.csr_matrix(np.ones((1, 200_000))))
    assert shares.shares.sum() + shares.own[0] == 2**15


def test_a_few_labels_drop_no_block():
    edges, labels = busy_and_quiet()
    assert len(spikeloom.read_graph(edges, labels=labels[:60], feature_size=8).provenance.recipe.blocks) == 4


def test_hiding_the_test_nodes_may_leave_no_edge():
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    split = dict(zip("abcdef", ["test", "test", "train", "train", "val", "val"], strict=True))
    graph = spikeloom.read_graph(edges, labels=dict(zip("abcdef", "xyxyxy", strict=True)), split=split, inductive=True)
    assert "the features are constant" in " ".join(graph.warnings)


def test_a_teacher_that_misleads_is_not_used(tmp_path):
    score, data = trained(tmp_path, *busy_and_quiet(), teacher="propagation", validation_ratio=0.15)
    assert score > 0.9
    assert "teacher" not in data
    assert "the teacher is not used" in " ".join(Run(tmp_path / "run").manifest.notes)
