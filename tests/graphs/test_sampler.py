import numpy as np
import pytest

from spikeloom.graphs.sampler import sample_trees
from tests.networks import edgeless_graph, random_source


def neighbours(graph, node, step, window):
    present = (graph.step <= step) & (graph.step > step - (window or step + 1))
    found = set(graph.target[present & (graph.source == node)])
    return found if graph.directed else found | set(graph.source[present & (graph.target == node)])


def trees_of(graph, roots, **options):
    defaults = {"steps": graph.snapshots, "fanouts": (5, 2), "history_share": 0.5, "walk": False, "seed": 1}
    return sample_trees(graph, roots, **defaults | options)


@pytest.mark.parametrize(("window", "directed", "snapshots"), [(None, False, 6), (1, False, 6), (3, True, 70)])
def test_uniform_children_are_distinct_neighbours_old_then_new(window, directed, snapshots):
    graph = random_source(nodes=25, events=400, snapshots=snapshots, window=window, directed=directed).graph
    for step, trees in enumerate(trees_of(graph, np.arange(25))):
        for root, tree in enumerate(trees):
            draws = [
                (root, tree[1:3], window),
                (root, tree[3:6], 1),
                (tree[2], tree[8:9], window),
                (tree[5], tree[15:], 1),
            ]
            for parent, children, span in draws:
                choices = neighbours(graph, parent, step, span) | {parent}
                assert set(children) <= choices
                assert len(set(children)) == min(len(children), len(choices))


def test_a_walk_follows_edges():
    graph = random_source().graph
    trees = trees_of(graph, np.arange(60), fanouts=(4,), history_share=1, walk=True)
    for step, root in np.ndindex(6, 60):
        for here, there in zip(trees[step, root], trees[step, root, 1:], strict=False):
            assert there in (neighbours(graph, here, step, None) - {here} or {here})


def test_every_neighbour_is_as_likely():
    ids = tuple("abcdefghij")
    star = edgeless_graph(ids, 1, None, False).with_events(ids, np.zeros(9, int), np.arange(1, 10), np.zeros(9, int))
    trees = trees_of(star, np.array([0]), steps=1_000, fanouts=(3,))
    assert np.bincount(trees[:, 0, 1:].ravel()).tolist() == pytest.approx([300] * 10, abs=50)


def test_trees_follow_the_ids_and_the_seed_but_not_the_numbering():
    graph, order = random_source().graph, np.random.default_rng(0).permutation(60)
    place = np.argsort(order)
    renumbered = graph.with_events(
        tuple(np.array(graph.ids)[order]), place[graph.source], place[graph.target], graph.step
    )
    assert (order[trees_of(renumbered, place)] == trees_of(graph, np.arange(60))).all()
    assert (trees_of(graph, np.arange(60), seed=2) != trees_of(graph, np.arange(60))).any()


def test_the_store_grows_with_events_not_with_snapshots():
    few, many = (random_source(nodes=200, events=5_000, snapshots=n, dimensions=1).graph for n in (20, 1_000))
    assert sum(a.nbytes for a in many.neighbourhoods) < 3 * sum(a.nbytes for a in few.neighbourhoods)
