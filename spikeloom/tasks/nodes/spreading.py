"""Label propagation as a baseline, with its weighting, rounds and normalisation chosen on labelled nodes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.propagation import ROUNDS, Propagation, Weighting, or_prior
from spikeloom.graphs.splits import Split, folds
from spikeloom.tasks.classes.task import Classification

_ROUNDS = 1, 2, 4, 10, ROUNDS
_NORMALISATIONS = (0, False), (0.5, False), (0.5, True)
_RESTARTS = 0.1, 0.5
_FOLDS = 5
_ENOUGH_VALIDATION_NODES = 1_000
_MAX_WORK_TO_CROSS_VALIDATE = 5_000_000  # events times classes
_LEAST_SHARE = 1e-3


class _Choice(NamedTuple):
    """A way to spread labels, with its logits for the held-out nodes and their score.

    If it `keeps_prior`, each class's beliefs are scaled to the class's share of the known labels.
    """

    weighting: Weighting
    rounds: int
    keeps_prior: bool
    held_logits: Array
    score: float


class Spreading:
    """Classifies a graph's test nodes by the labels of its training and validation nodes."""

    def __init__(
        self, task: Classification, history: EdgeHistory, labels: Array, classes: Sequence[str], weights: Array
    ) -> None:
        self._task, self._labels, self._classes = task, labels, classes
        self._propagation = Propagation(history, labels, weights)
        self._is_small = len(history.counts) * len(classes) <= _MAX_WORK_TO_CROSS_VALIDATE

    def answer(self, split: Split, tunes: bool, by_time: bool = False) -> tuple[Array, float]:
        """Return the test nodes' logits, and the operations for each node. A split `by_time` is never shuffled."""
        known = split.known
        parts = [(split.train, split.validation)]
        if tunes and self._is_small and not by_time and len(split.validation) < _ENOUGH_VALIDATION_NODES:
            parts = folds(known, _FOLDS)
        choice = self._best(parts) if tunes else next(self._choices(parts, Weighting(), [ROUNDS]))
        result = self._propagation.run(known, choice.weighting, choice.rounds)
        logits = _logits(result.beliefs, self._propagation.prior(known), split.test, choice.keeps_prior)
        return self._task.decided(logits, choice.held_logits, self._truth(parts)), result.operations

    def _best(self, parts: Sequence[tuple[Array, Array]]) -> _Choice:
        """Choose the edges' weights first, and then the restart."""

        def best(weightings: Iterable[Weighting], *earlier: _Choice) -> _Choice:
            choices = itertools.chain(earlier, *(self._choices(parts, weighting, _ROUNDS) for weighting in weightings))
            return max(choices, key=lambda choice: choice.score)

        fadings = self._propagation.fadings
        weightings = [Weighting(fading, *how) for fading in fadings for how in _NORMALISATIONS]
        weightings += [Weighting(2, *how)._replace(is_relative=True) for how in _NORMALISATIONS if len(fadings) > 1]
        first = best(weightings)
        return best((first.weighting._replace(restart=restart) for restart in _RESTARTS), first)

    def _choices(
        self, parts: Sequence[tuple[Array, Array]], weighting: Weighting, rounds: Sequence[int]
    ) -> Iterator[_Choice]:
        found: dict[tuple[int, bool], list[Array]] = {}
        tagged = [(known, (self._propagation.prior(known), held)) for known, held in parts]
        for (prior, held), place, beliefs in self._propagation.beliefs(tagged, weighting, rounds):
            for keeps_prior in False, True:
                found.setdefault((rounds[place], keeps_prior), []).append(_logits(beliefs, prior, held, keeps_prior))
        truth = self._truth(parts)
        for how, by_part in found.items():
            logits = np.concatenate(by_part)
            score = self._task.score(truth, logits, self._classes)[self._task.main_metric]
            yield _Choice(weighting, *how, logits, score)

    def _truth(self, parts: Sequence[tuple[Array, Array]]) -> Array:
        return np.concatenate([self._labels[held] for _, held in parts])


def _logits(beliefs: Array, prior: Array, asked: Array, keeps_prior: bool) -> Array:
    own = beliefs[asked].astype(np.float64)
    if keeps_prior:
        own *= prior / np.einsum("nc->c", beliefs, dtype=np.float64).clip(1e-38)
    own = or_prior(own, prior)
    logits: Array = np.log(own / own.sum(1, keepdims=True) + _LEAST_SHARE)
    return logits
