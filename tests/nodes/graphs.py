"""Generated graphs whose classes are something else than a community."""

import numpy as np
import pandas as pd

NODES = 300
QUICK = {"widths": (32, 16), "fanouts": (3, 2), "feature_size": 16, "epochs": 10, "learning_rate": 0.02}
IDS = np.array([f"n{node}" for node in range(NODES)])


def labelled(classes):
    return pd.Series(classes, IDS)


def random_edges(count=4_000, seed=0, chances=None):
    """With no structure but each node's `chances` of being an end."""
    random = np.random.default_rng(seed)
    source, target = random.choice(NODES, (2, count), p=None if chances is None else chances / chances.sum())
    table = pd.DataFrame({"source": IDS[source], "target": IDS[target], "time": random.integers(4, size=count)})
    return table, source, target


def busy_and_quiet(every=2):
    is_busy = np.arange(NODES) % every == 0
    return random_edges(chances=np.where(is_busy, 3.0, 1.0))[0], labelled(np.where(is_busy, "busy", "quiet"))


def factions():
    """Edges are positive within a faction and negative between, so every node has as many of each sign."""
    table, source, target = random_edges()
    return table.assign(sign=np.where(source % 2 == target % 2, 1, -1)), labelled(np.arange(NODES) % 2)


def distrusted():
    """Most edges that end at an odd node are negative."""
    table, _, target = random_edges(8_000)
    is_negative = np.random.default_rng(1).random(len(table)) < np.where(target % 2, 0.9, 0.05)
    return table.assign(sign=np.where(is_negative, -1, 1)), labelled(np.arange(NODES) % 2)


def movers():
    """Each node's class is its community in the last year. In the five before, it was in a random one."""
    random = np.random.default_rng(0)
    before = random.integers(2, size=NODES)
    after = np.arange(NODES) % 2
    years = []
    for year, community in enumerate([before] * 5 + [after]):
        table, source, target = random_edges(3_000, seed=year)
        years.append(table[community[source] == community[target]].assign(time=year))
    return pd.concat(years), labelled(after)


def communities(nodes=NODES, events=2_400, snapshots=10, seed=0):
    """Communities of 20 nodes, each in one of three classes. A tenth of the edges go astray."""
    random = np.random.default_rng(seed)
    source, target = random.integers(nodes, size=(2, events))
    count = nodes // 20
    target = np.where(random.random(events) < 0.9, target // count * count + source % count, target)
    ids = np.array([f"n{node}" for node in range(nodes)])
    table = pd.DataFrame(
        {"source": ids[source], "target": ids[target], "time": random.integers(snapshots, size=events)}
    )
    return table, pd.Series(np.arange(nodes) % 3, ids)


def visitors(first_visit=0):
    """Each node visits two groups for three snapshots each, and its class is the one that it visits first.

    In the other snapshots of the 20, nodes meet at random.
    """
    random = np.random.default_rng(0)
    source, time = np.repeat(np.arange(NODES), 20), np.tile(np.arange(20), NODES)
    since = time - first_visit
    hosts = np.char.add(np.where((source % 2) ^ (since >= 3), "a", "b"), random.integers(8, size=len(time)).astype(str))
    target = np.where((since >= 0) & (since < 6), hosts, random.choice(IDS, len(time)))
    return pd.DataFrame({"source": IDS[source], "target": target, "time": time}), labelled(np.arange(NODES) % 2)
