"""A baseline for the classes of nodes: gradient boosting on their degrees and on the labels that spread to them."""

import time

import numpy as np

from spikeloom.base.arrays import Array, distinct
from spikeloom.base.memory import require_memory
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.propagation import Propagation, Weighting
from spikeloom.graphs.splits import folds
from spikeloom.tasks.classes.scoring import classifier_logits
from spikeloom.tasks.classes.task import Classification
from spikeloom.tasks.task import BaselineResult

_ROUNDS = 1, 2, 10
_RECENT = Weighting(fading=2, damping=0.5)
_FOLDS = 8
_MANY_CLASSES = 32  # with more, a class's shares are averaged into one column
_DEPTH = 4
_TREES = 600
_MIN_ITERATIONS, _MAX_ITERATIONS = 20, 60  # each has a tree for every class


def boost_spread_labels(task: Classification, graph: Graph) -> BaselineResult:
    """Fit trees to the training nodes. A labelled node's row is made with the labels of its own fold hidden."""
    from sklearn.ensemble import HistGradientBoostingClassifier  # slow to load, and most commands need none

    started = time.perf_counter()
    split, classes, weights = graph.split, len(graph.classes), task.class_weights(graph)
    known = split.known
    history = graph.provenance.history
    shares, operations = spread_shares(Propagation(history, graph.labels, weights), known, split.test, graph)
    table = np.hstack([_degrees(history), shares])
    labels = graph.labels[split.train]
    model = HistGradientBoostingClassifier(
        max_iter=int(np.clip(_TREES // classes, _MIN_ITERATIONS, _MAX_ITERATIONS)),
        max_depth=_DEPTH,
        min_samples_leaf=int(np.clip(len(labels) // 20, 2, 20)),
        l2_regularization=10,
        max_features=0.3,
        early_stopping=False,
        random_state=0,
    ).fit(table[split.train], labels, weights[labels] if np.ptp(weights) else None)  # weights slow its binning
    tested, held = (classifier_logits(model, table[nodes], classes) for nodes in (split.test, split.validation))
    answers = task.decided(tested, held, graph.labels[split.validation])
    trees = model.n_iter_ * model.n_trees_per_iteration_
    work = {"graded": operations, "host": trees * (_DEPTH + 1)}
    return BaselineResult(answers, trees * (2 ** (_DEPTH + 1) - 1), time.perf_counter() - started, work)


def spread_shares(propagation: Propagation, known: Array, asked: Array, graph: Graph) -> tuple[Array, float]:
    """Return each class's share after some rounds, as `[nodes, columns]`, and the operations for one node."""
    weightings = [Weighting(), _RECENT] if len(propagation.fadings) > 1 else [Weighting(), Weighting(damping=0.5)]
    nodes, classes = len(graph.labels), len(graph.classes)
    blocks = len(weightings) * len(_ROUNDS) if classes <= _MANY_CLASSES else 1
    require_memory(16 * nodes * blocks * classes, "gradient boosting", "leave it out of --models")
    table, operations = np.zeros((nodes, blocks, classes), np.float32), 0.0
    for number, weighting in enumerate(weightings):
        for held, place, everyones in propagation.beliefs([*folds(known, _FOLDS), (known, asked)], weighting, _ROUNDS):
            beliefs = everyones[held]
            table[held, (number * len(_ROUNDS) + place) % blocks] += beliefs / beliefs.sum(1, keepdims=True).clip(1e-38)
        operations += propagation.run(known, weighting, max(_ROUNDS)).operations
    return table.reshape(nodes, -1), operations


def _degrees(history: EdgeHistory) -> Array:
    """Return each node's events and partners in each direction, its neighbours' mean degree, and its active span."""
    events, nodes = history.events, len(history.events.ids)
    source, target = np.divmod(distinct(events.source.astype(np.int64) * nodes + events.target), nodes)
    ends, others = np.r_[source, target], np.r_[target, source]
    degree = np.bincount(ends, minlength=nodes)
    first, last = np.full(nodes, history.snapshots), np.zeros(nodes, int)
    for end in events.source, events.target:
        np.minimum.at(first, end, events.step)
        np.maximum.at(last, end, events.step)
    columns = [
        degree,
        *(np.bincount(end, minlength=nodes) for end in (source, target)),
        *(np.bincount(end, history.counts, nodes) for end in (events.source, events.target)),
        np.bincount(ends, degree[others], nodes) / degree.clip(1),
        last - first,
    ]
    return np.stack(columns, 1).astype(np.float32)
