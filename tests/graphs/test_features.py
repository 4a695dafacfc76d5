import numpy as np
import pytest

from spikeloom.graphs import cache
from spikeloom.graphs.dataset import NodeFeatures
from spikeloom.graphs.diffusion import anchor_features, diffusion_features
from spikeloom.graphs.features import fit_scaling
from tests.networks import edgeless_graph, random_source


def test_a_snapshots_features_know_nothing_of_later_events():
    graph = random_source().graph
    early = graph.step < 3
    past = graph.with_events(graph.ids, graph.source[early], graph.target[early], graph.step[early])
    features = diffusion_features(graph, 8)
    assert (features[:3] == diffusion_features(past, 8)[:3]).all()
    assert (features.any(2) == (graph.first_step <= np.arange(6)[:, None])).all()


def test_new_nodes_are_anchored_and_known_ones_stay():
    ids = tuple("abcde")
    graph = edgeless_graph(ids, 1, None, False).with_events(
        ids, np.array([0, 1, 3]), np.array([2, 2, 4]), np.zeros(3, int)
    )
    features = np.array([[[60, 0], [0, 60], [0, 0], [0, 0], [0, 0]]], np.int8)
    anchor_features(graph, features)
    assert features[0].tolist() == [[60, 0], [0, 60], [32, 32], [0, 0], [0, 0]]


def test_fading_favours_recent_events_in_its_own_block():
    ids = tuple("abc")
    graph = edgeless_graph(ids, 3, None, False).with_events(ids, np.array([0, 1]), np.array([2, 2]), np.array([0, 2]))
    features = np.tile(np.array([[60, 0, 60, 0], [0, 60, 0, 60], [0, 0, 0, 0]], np.int8), (3, 1, 1))
    anchor_features(graph, features, fading=(0, 1))
    assert features[2, 2].tolist() == [32, 32, 14, 43]  # 1/3 to 1, at a length of 32 × √2

    graph = random_source().graph
    plain, both = diffusion_features(graph, 8), diffusion_features(graph, 16, fading=(0, 2))
    assert (both[..., :8] == plain).all()
    assert [(both[step, :, 8:] == plain[step]).all() for step in (0, 5)] == [True, False]


def test_the_cache_tells_options_apart():
    graph = random_source().graph
    for fading, skipped in ((0,), 0), ((0,), 4), ((2,), 4), ((0, 0), 4):
        cached = cache.cached_features("diffusion", graph, 8, None, fading, skipped)[0]
        assert np.array_equal(cached, diffusion_features(graph, 8, fading=fading)[skipped:])


def test_the_cache_is_used_and_a_damaged_entry_is_computed_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKELOOM_CACHE", str(tmp_path))
    graph = random_source().graph
    features = cache.cached_features("diffusion", graph, 8)[0]
    with monkeypatch.context() as patch:
        patch.setitem(cache.METHODS, "diffusion", lambda *_: pytest.fail("computed again"))
        assert (cache.cached_features("diffusion", graph, 8)[0] == features).all()
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"\x7f")
    assert (cache.cached_features("diffusion", graph, 8)[0] == features).all()
    assert (cache.cached_features("diffusion", random_source(1).graph, 8)[0] != features).any()


def test_columns_are_standardised_on_visible_nodes_and_sparse_ones_stay_sparse():
    values = np.array([[[1, 0, 7], [3, 0, 7], [1, 0, 7], [3, 5, 7], [100, 0, 7]]], np.float32)
    features = NodeFeatures(values, np.ones(5, bool), (), "features")
    quantized, clipped = fit_scaling(features, np.arange(5) < 4).apply(features)
    assert quantized[0].T.tolist() == [[-32, 32, -32, 32, 127], [0, 0, 0, 32, 0], [0] * 5]
    assert clipped == 1 / 6
