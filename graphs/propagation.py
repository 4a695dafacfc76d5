"""Label propagation: a baseline that needs neither features nor training, and a source of pseudo-labels."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.splits import Split

ROUNDS = 30
FADINGS, DAMPINGS = (0, 1, 2, 3), (0, 0.5)
_MEMORY_ADVICE = (
    "use --label-input none, --recent-snapshots 4, --teacher none and --fading 0, or leave it out of --models"
)


class Weighting(NamedTuple):
    """How labels spread.

    An event weighs `(1 + age)^-fading`, and a neighbour `(the weight of all its events)^-damping`.

    Attributes:
        symmetric: A node damps its sum as it does each neighbour. Otherwise it takes their weighted mean.
        restart: The share of all beliefs that each round drops. With None, the known nodes drop all of theirs.
        is_relative: An event fades twice, by its age at the last event of each of its ends.
    """

    fading: float = 0
    damping: float = 0
    symmetric: bool = False
    restart: float | None = None
    is_relative: bool = False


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
        require_memory(needed, "label propagation", _MEMORY_ADVICE)
        kept = events.source != events.target
        self._ends = events.source[kept], events.target[kept]
        self._ages = history.snapshots - 1 - events.step[kept]
        self._counts = history.counts[kept]
        self._last: tuple[Weighting, Any] | None = None

    @property
    def fadings(self) -> tuple[int, ...]:
        """The fadings that are worth trying."""
        return FADINGS if self._ages.any() else FADINGS[:1]

    def run(self, known: Array, weighting: Weighting) -> Propagated:
        """Spread the labels of the `known` nodes. A node that no label reaches has no belief."""
        return next(self.rounds(known, weighting, [ROUNDS]))

    def rounds(self, known: Array, weighting: Weighting, wanted: Sequence[int]) -> Iterator[Propagated]:
        """Yield the beliefs after each of the `wanted` numbers of rounds, in rising order, with the work so far."""
        neighbours, operations = np.diff(self._matrix(weighting).indptr), 0
        for done, (sent, beliefs) in enumerate(self._every_round(known, weighting, max(wanted)), 1):
            operations += int(np.count_nonzero(sent, 1) @ neighbours)
            if done in wanted:
                yield Propagated(beliefs.copy(), operations / len(beliefs))

    def beliefs(self, known: Array, weighting: Weighting, wanted: Sequence[int]) -> Iterator[Array]:
        """Yield the beliefs of `rounds` and count nothing. The next round overwrites each."""
        rounds = enumerate(self._every_round(known, weighting, max(wanted)), 1)
        return (beliefs for done, (_, beliefs) in rounds if done in wanted)

    def tune(self, split: Split) -> tuple[Weighting, Propagated]:
        """Return the weighting that carries the training labels best to the validation nodes, and its result."""
        truth = self._labels[split.validation]

        def is_right(result: Propagated) -> Array:
            right: Array = self.or_prior(result.beliefs[split.validation], split.train).argmax(1) == truth
            return right

        weightings = itertools.starmap(Weighting, itertools.product(self.fadings, DAMPINGS))
        results = ((weighting, self.run(split.train, weighting)) for weighting in weightings)
        return max(results, key=lambda result: self._class_weights[truth] @ is_right(result[1]))

    def teach(self, split: Split) -> Array:
        """Return each node's pseudo-label: its own class if it is a training node, or else one that has a majority."""
        result = self.tune(split)[1]
        has_majority = 2 * result.beliefs.max(1) > result.beliefs.sum(1)
        pseudo_labels = np.where(has_majority, result.classes, UNLABELLED)
        pseudo_labels[split.train] = self._labels[split.train]
        return pseudo_labels

    def prior(self, known: Array) -> Array:
        """Return the weighted count of each class among the `known` nodes."""
        counts: Array = np.bincount(self._labels[known], minlength=self._shape[1]) * self._class_weights
        return counts

    def or_prior(self, beliefs: Array, known: Array) -> Array:
        """Give a node that no label reaches the classes' prior."""
        return np.where(beliefs.any(1, keepdims=True), beliefs, self.prior(known))

    def _every_round(self, known: Array, weighting: Weighting, rounds: int) -> Iterator[tuple[Array, Array]]:
        """Yield what the nodes send in each round, and what they then believe."""
        weights, labels = self._matrix(weighting), self._labels[known]
        beliefs = np.zeros(self._shape, np.float32)
        for _ in range(rounds):
            sent = beliefs
            if weighting.restart is None:
                sent[known] = 0
            else:
                sent *= 1 - weighting.restart
            sent[known, labels] += self._class_weights[labels]
            beliefs = weights @ sent
            yield sent, beliefs

    def _matrix(self, weighting: Weighting) -> Any:
        """Return the edges' weights. The last are kept, as the folds of a cross-validation share them."""
        weighting = weighting._replace(restart=None)
        if self._last and self._last[0] == weighting:
            return self._last[1]
        nodes = self._shape[0]
        ages = 1.0 + self._ages
        if weighting.is_relative:
            youngest = np.full(nodes, np.inf)
            for end in self._ends:
                np.minimum.at(youngest, end, ages)
            ages = (1 + ages - youngest[self._ends[0]]) * (1 + ages - youngest[self._ends[1]])
        events = self._counts * ages**-weighting.fading
        one_way = scipy.sparse.csr_matrix((events, self._ends), (nodes, nodes))
        weights, ones = one_way + one_way.T, np.ones(nodes)
        degrees = weights @ ones
        weights.data *= degrees[weights.indices] ** -weighting.damping
        divisors = degrees**weighting.damping if weighting.symmetric else weights @ ones
        weights.data /= np.repeat(divisors, np.diff(weights.indptr))
        self._last = weighting, weights.astype(np.float32)
        return self._last[1]
