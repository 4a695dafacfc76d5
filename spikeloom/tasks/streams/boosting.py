"""Gradient boosting on the very bins that the network gets as spikes: a baseline, and for event classes a teacher."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.log import Events
from spikeloom.tasks.classes.scoring import classifier_logits

TREE_DEPTH = 8
_MAX_TREES = 300
_MIN_ROUNDS = 20  # each has a tree for every class
_MAX_EVENTS = 200_000
_MIN_CLASS_TO_STOP_EARLY = 8


class BoostedTrees:
    """Trees fitted to the training events. Their table has a column for each group of channels at each step."""

    def __init__(self, graph: EventData, seed: int) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier  # slow to load, and most commands need none

        sizes = np.array(graph.whole.recipe.groups)
        self._groups = len(sizes)
        self._group_of = np.arange(len(sizes)).repeat(sizes)
        self._bin_of = np.concatenate([np.arange(1, size + 1) for size in sizes])
        self._classes = len(graph.classes)
        asked, labels, weights = _training_set(graph, np.random.default_rng(seed))
        table = graph.whole.about(asked).map(self._table)
        self._is_used: Array = np.asarray(table.any(0))
        self._is_used[0] = True  # no query may have a history, but the trees need a column
        self._model = HistGradientBoostingClassifier(
            max_iter=max(_MAX_TREES // (self._classes - 1), _MIN_ROUNDS),
            max_depth=TREE_DEPTH,
            min_samples_leaf=min(max(len(labels) // 500, 5), 100),
            l2_regularization=10,
            early_stopping=np.unique(labels, return_counts=True)[1].min() >= _MIN_CLASS_TO_STOP_EARLY,
            random_state=seed,
        ).fit(table[:, self._is_used], labels, weights)
        self.trees: int = self._model.n_iter_ * self._model.n_trees_per_iteration_
        self.max_nodes: int = self.trees * (2 * self._model.max_leaf_nodes - 1)

    def logits(self, spikes: Array) -> Array:
        """Return `[queries, classes]`, from spikes as `Histories.advance` gives them."""
        return classifier_logits(self._model, self._table(spikes)[:, self._is_used], self._classes)

    def _table(self, spikes: Array) -> Array:
        table = np.zeros((*spikes.shape[:2], self._groups), np.uint8)
        query, step, place = np.nonzero(spikes >= 0)
        channels = spikes[query, step, place]
        table[query, step, self._group_of[channels]] = self._bin_of[channels]
        return table.reshape(len(spikes), -1)


def _training_set(graph: EventData, random: np.random.Generator) -> tuple[Events, Array, Array | None]:
    """Return queries, their labels and any weights. In a long stream, only the large classes are thinned."""
    labels = graph.log.labels[graph.log.periods["train"]]
    if np.count_nonzero(labels != UNLABELLED) <= _MAX_EVENTS:
        return graph.whole.asked.take(graph.split.train), graph.labels[graph.split.train], None
    members = [np.flatnonzero(labels == label) for label in range(len(graph.classes))]
    kept = [random.permutation(own)[: _MAX_EVENTS // len(members)] for own in members]
    stands_for = np.array([len(own) / max(len(some), 1) for own, some in zip(members, kept, strict=True)])
    chosen = np.concatenate(kept)
    weights = stands_for[labels[chosen]]
    return graph.log.events.take(chosen), labels[chosen], weights / weights.mean()
