"""Label propagation: a baseline that needs neither features nor training, and a teacher."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.splits import Split

ROUNDS = 30
FADINGS, DAMPINGS = (0, 1, 2, 3), (0, 0.5)


class Weighting(NamedTuple):
    """An event weighs `(1 + age)^-fading`, and a neighbour `(the weight of all its events)^-damping`."""

    fading: float = 0
    damping: float = 0


class Propagated(NamedTuple):
    """Every node's class, whether that has most of the node's belief, and the multiply-adds for each node."""

    classes: Array
    has_majority: Array
    operations: float


class Propagation:
    """`steps` holds each event's snapshot. Events that touch a `hidden` node are left out."""

    def __init__(self, dataset: Dataset, steps: Array, hidden: Array | None = None) -> None:
        self._labels, self._shape = dataset.labels, (len(dataset.ids), len(dataset.classes))
        needed = 16 * self._shape[0] * self._shape[1] + 64 * len(steps)
        require_memory(needed, "label propagation", "use --teacher none, or leave it out of --models")
        kept = dataset.source != dataset.target
        if hidden is not None:
            kept &= ~(np.isin(dataset.source, hidden) | np.isin(dataset.target, hidden))
        self._ends, self._ages = (dataset.source[kept], dataset.target[kept]), steps.max() - steps[kept]

    def run(self, known: Array, weighting: Weighting) -> Propagated:
        """A node that no label reaches gets the commonest class."""
        nodes, labels = self._shape[0], self._labels[known]
        events = (1.0 + self._ages) ** -weighting.fading
        one_way = scipy.sparse.csr_matrix((events, self._ends), (nodes, nodes))
        weights, ones = one_way + one_way.T, np.ones(nodes)
        neighbours = np.diff(weights.indptr)
        weights.data *= (weights @ ones)[weights.indices] ** -weighting.damping
        weights.data /= np.repeat(weights @ ones, neighbours)
        weights, beliefs, operations = weights.astype(np.float32), np.zeros(self._shape, np.float32), 0
        for _ in range(ROUNDS):
            beliefs[known] = 0
            beliefs[known, labels] = 1
            operations += int(np.count_nonzero(beliefs, 1) @ neighbours)
            beliefs = weights @ beliefs
        classes = np.where(beliefs.any(1), beliefs.argmax(1), np.bincount(labels).argmax())
        return Propagated(classes, 2 * beliefs.max(1) > beliefs.sum(1), operations / nodes)

    def tune(self, split: Split) -> tuple[Weighting, Propagated]:
        """The weighting that carries the training labels best to the validation nodes, and its result."""
        fadings, truth = FADINGS if self._ages.any() else FADINGS[:1], self._labels[split.validation]
        weightings = itertools.starmap(Weighting, itertools.product(fadings, DAMPINGS))
        results = ((weighting, self.run(split.train, weighting)) for weighting in weightings)
        return max(results, key=lambda result: np.sum(result[1].classes[split.validation] == truth))

    def predict(self, split: Split, tunes: bool) -> Propagated:
        """As a baseline. Once it has nothing left to choose, it gets the validation labels too."""
        weighting = self.tune(split)[0] if tunes else Weighting()
        return self.run(np.concatenate([split.train, split.validation]), weighting)

    def teach(self, split: Split) -> Array:
        """Each node's class to train on: its own if it is a training node, or else one that has a majority."""
        result = self.tune(split)[1]
        lessons = np.where(result.has_majority, result.classes, UNLABELLED)
        lessons[split.train] = self._labels[split.train]
        return lessons
