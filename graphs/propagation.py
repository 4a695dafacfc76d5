"""Label propagation: a baseline that needs neither features nor training, and a source of pseudo-labels."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.splits import Split

ROUNDS = 30
FADINGS, DAMPINGS = (0, 1, 2, 3), (0, 0.5)


class Weighting(NamedTuple):
    """How edges are weighted.

    An event weighs `(1 + age)^-fading`, and a neighbour `(the weight of all its events)^-damping`.
    """

    fading: float = 0
    damping: float = 0


class Propagated(NamedTuple):
    """Every node's `[nodes, classes]` beliefs, and the multiply-adds for each node."""

    beliefs: Array
    operations: float

    @property
    def classes(self) -> Array:
        classes: Array = self.beliefs.argmax(1)
        return classes


class Propagation:
    """Label propagation over a graph's history. `weights` has one for each class, by which its labels count."""

    def __init__(self, history: EdgeHistory, labels: Array, weights: Array) -> None:
        events = history.events
        self._labels = labels
        self._class_weights = weights
        self._shape = len(events.ids), len(weights)
        needed = 16 * self._shape[0] * self._shape[1] + 64 * len(events.step)
        require_memory(needed, "label propagation", "use --teacher none and --fading 0, or leave it out of --models")
        kept = events.source != events.target
        self._ends = events.source[kept], events.target[kept]
        self._ages = history.snapshots - 1 - events.step[kept]
        self._counts = history.counts[kept]

    def run(self, known: Array, weighting: Weighting) -> Propagated:
        """Spread the labels of the `known` nodes. A node that no label reaches has no belief."""
        nodes, labels = self._shape[0], self._labels[known]
        events = self._counts * (1.0 + self._ages) ** -weighting.fading
        one_way = scipy.sparse.csr_matrix((events, self._ends), (nodes, nodes))
        weights, ones = one_way + one_way.T, np.ones(nodes)
        neighbours = np.diff(weights.indptr)
        weights.data *= (weights @ ones)[weights.indices] ** -weighting.damping
        weights.data /= np.repeat(weights @ ones, neighbours)
        weights, beliefs, operations = weights.astype(np.float32), np.zeros(self._shape, np.float32), 0
        for _ in range(ROUNDS):
            beliefs[known] = 0
            beliefs[known, labels] = self._class_weights[labels]
            operations += int(np.count_nonzero(beliefs, 1) @ neighbours)
            beliefs = weights @ beliefs
        return Propagated(beliefs, operations / nodes)

    def tune(self, split: Split) -> tuple[Weighting, Propagated]:
        """Return the weighting that carries the training labels best to the validation nodes, and its result."""
        fadings, truth = FADINGS if self._ages.any() else FADINGS[:1], self._labels[split.validation]

        def is_right(result: Propagated) -> Array:
            right: Array = self._answered(result, split.train).classes[split.validation] == truth
            return right

        weightings = itertools.starmap(Weighting, itertools.product(fadings, DAMPINGS))
        results = ((weighting, self.run(split.train, weighting)) for weighting in weightings)
        return max(results, key=lambda result: self._class_weights[truth] @ is_right(result[1]))

    def predict(self, split: Split, tunes: bool) -> Propagated:
        """Classify every node, as a baseline. Once it has nothing left to choose, it gets the validation labels too."""
        weighting = self.tune(split)[0] if tunes else Weighting()
        known = np.concatenate([split.train, split.validation])
        return self._answered(self.run(known, weighting), known)

    def teach(self, split: Split) -> Array:
        """Return each node's pseudo-label: its own class if it is a training node, or else one that has a majority."""
        result = self.tune(split)[1]
        has_majority = 2 * result.beliefs.max(1) > result.beliefs.sum(1)
        pseudo_labels = np.where(has_majority, result.classes, UNLABELLED)
        pseudo_labels[split.train] = self._labels[split.train]
        return pseudo_labels

    def _answered(self, result: Propagated, known: Array) -> Propagated:
        """Give a node that no label reaches the classes' prior."""
        shares = np.bincount(self._labels[known], minlength=self._shape[1]) * self._class_weights
        return result._replace(beliefs=np.where(result.beliefs.any(1, keepdims=True), result.beliefs, shares))
