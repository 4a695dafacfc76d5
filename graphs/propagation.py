"""Label propagation: a baseline that needs neither features nor training, and a source of pseudo-labels."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.splits import Split
from spikeloom.kernels.lanes import LANES
from spikeloom.kernels.sparse_product import multiply

_Tag = TypeVar("_Tag")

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
        needed = 20 * self._shape[0] * max(self._shape[1], LANES) + 96 * len(events.step)
        require_memory(needed, "label propagation", _MEMORY_ADVICE)
        kept = events.source != events.target
        self._ends = events.source[kept], events.target[kept]
        self._ages = history.snapshots - 1 - events.step[kept]
        self._counts = history.counts[kept]
        self._last: tuple[Weighting, Any] | None = None
        self._last_faded: tuple[tuple[float, bool], Any] | None = None

    @property
    def fadings(self) -> tuple[int, ...]:
        """The fadings that are worth trying."""
        return FADINGS if self._ages.any() else FADINGS[:1]

    def run(self, known: Array, weighting: Weighting, rounds: int = ROUNDS) -> Propagated:
        """Spread the labels of the `known` nodes. A node that no label reaches has no belief."""
        neighbours, operations = np.diff(self._matrix(weighting).indptr), 0
        for sent, beliefs in self._every_round([known], weighting, rounds):  # noqa: B007
            operations += int(np.einsum("nc,n->", sent != 0, neighbours, dtype=np.int64))
        return Propagated(beliefs, operations / len(beliefs))

    def beliefs(
        self, parts: Sequence[tuple[Array, _Tag]], weighting: Weighting, wanted: Sequence[int]
    ) -> Iterator[tuple[_Tag, int, Array]]:
        """Spread the labels of several sets of known nodes, each apart from the others. Each set comes with a tag.

        Yields:
            A set's tag, the place of a round among the `wanted`, and the beliefs, which the next round overwrites.
        """
        together = max(LANES // self._shape[1], 1)  # one vector takes them all in the same time
        for first in range(0, len(parts), together):
            known, tags = zip(*parts[first : first + together], strict=True)
            for done, (_, beliefs) in enumerate(self._every_round(known, weighting, max(wanted)), 1):
                if done in wanted:
                    yield from zip(tags, itertools.repeat(wanted.index(done)), np.hsplit(beliefs, len(tags)))

    def tune(self, split: Split) -> tuple[Weighting, Propagated]:
        """Return the weighting that carries the training labels best to the validation nodes, and its result."""
        truth = self._labels[split.validation]

        def is_right(result: Propagated) -> Array:
            right: Array = or_prior(result.beliefs[split.validation], self.prior(split.train)).argmax(1) == truth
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

    def _every_round(self, known: Sequence[Array], weighting: Weighting, rounds: int) -> Iterator[tuple[Array, Array]]:
        """Yield what the nodes send in each round, and what they then believe. Each set of `known` has its columns."""
        weights, (nodes, classes) = self._matrix(weighting), self._shape
        beliefs, sent, own, kept = np.zeros((4, nodes, len(known) * classes), np.float32)
        kept[:] = 1 - (weighting.restart or 0)
        for first, given in zip(itertools.count(0, classes), known):
            labels = self._labels[given]
            own[given, first + labels] = self._class_weights[labels]
            if weighting.restart is None:
                kept[given, first : first + classes] = 0
        for _ in range(rounds):
            np.add(np.multiply(beliefs, kept, out=sent), own, out=sent)
            multiply(weights, sent, beliefs)
            yield sent, beliefs

    def _matrix(self, weighting: Weighting) -> Any:
        """Return the edges' weights. The last are kept, as the folds of a cross-validation share them."""
        weighting = weighting._replace(restart=None)
        if self._last and self._last[0] == weighting:
            return self._last[1]
        weights, ones = self._faded(weighting.fading, weighting.is_relative), np.ones(self._shape[0])
        degrees = weights @ ones
        with np.errstate(divide="ignore"):  # a node with no edge is no neighbour
            damped = _with_values(weights, weights.data * (degrees**-weighting.damping)[weights.indices])
        divisors = degrees**weighting.damping if weighting.symmetric else damped @ ones
        damped.data /= np.repeat(divisors, np.diff(weights.indptr))
        self._last = weighting, _with_values(weights, damped.data.astype(np.float32))
        return self._last[1]

    def _faded(self, fading: float, is_relative: bool) -> Any:
        """Return the symmetric matrix of the events' faded weights. The last is kept for the next damping."""
        if self._last_faded and self._last_faded[0] == (fading, is_relative):
            return self._last_faded[1]
        nodes = self._shape[0]
        ages = 1.0 + self._ages
        if is_relative:
            youngest = np.full(nodes, np.inf)
            for end in self._ends:
                np.minimum.at(youngest, end, ages)
            ages = (1 + ages - youngest[self._ends[0]]) * (1 + ages - youngest[self._ends[1]])
        one_way = scipy.sparse.csr_matrix((self._counts * ages**-fading, self._ends), (nodes, nodes))
        self._last_faded = (fading, is_relative), one_way + one_way.T
        return self._last_faded[1]


def or_prior(beliefs: Array, prior: Array) -> Array:
    """Give a node that no label reaches the classes' prior."""
    return np.where(beliefs.any(1, keepdims=True), beliefs, prior)


def _with_values(matrix: Any, values: Array) -> Any:
    return scipy.sparse.csr_matrix((values, matrix.indices, matrix.indptr), matrix.shape)
