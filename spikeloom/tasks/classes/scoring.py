"""Classification scores, their confidence intervals, and the worst mistakes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array

_NORMAL_QUANTILE = 1.96
_RESAMPLES = 400
_MAX_WRONG = 10


class Confusion:
    """A sparse confusion matrix: `counts` examples of the class `true` were given the class `answered`."""

    def __init__(self, labels: Array, answers: Array, classes: int) -> None:
        cells, self.counts = np.unique(labels.astype(np.int64) * classes + answers, return_counts=True)
        self.true, self.answered = np.divmod(cells, classes)
        self._classes = classes

    def scores(self, names: Sequence[str]) -> dict[str, Any]:
        """Compute accuracy and F1. Macro-F1 averages over the classes that occur or are answered."""
        right, members, given = self._sums(self.counts)
        by_class = {
            names[label]: {
                "nodes": int(members[label]),
                "f1": float(2 * right[label] / (members[label] + given[label])),
                "flagged": int(given[label]),
                "precision": float(right[label] / max(given[label], 1)),
                "recall": float(right[label] / max(members[label], 1)),
            }
            for label in np.flatnonzero(members + given).tolist()
        }
        accuracy = float(right.sum() / members.sum())
        macro_f1 = self._macro_f1(self.counts)
        return {"accuracy": accuracy, "micro_f1": accuracy, "macro_f1": macro_f1, "by_class": by_class}

    def cells(self) -> list[list[int]]:
        cells: list[list[int]] = np.column_stack([self.true, self.answered, self.counts]).tolist()
        return cells

    def interval(self, metric: str, score: float) -> list[float]:
        """Return a 95% interval for the sampling of the test examples. It leaves out the training's variance.

        Macro-F1 is resampled. The others take Wilson's interval; AUC and average precision on the smaller class.
        """
        total = int(self.counts.sum())
        if metric == "macro_f1":
            resamples = np.random.default_rng(0).multinomial(total, self.counts / total, _RESAMPLES)
            return list(map(float, np.quantile([self._macro_f1(counts) for counts in resamples], [0.025, 0.975])))
        trials = total if metric in ("accuracy", "micro_f1") else max(int(self._sums(self.counts)[1].min()), 1)
        return _wilson_interval(score, trials)

    def _sums(self, counts: Array) -> tuple[Array, ...]:
        """Count for each class its right answers, its examples, and all answers that name it."""
        return (
            np.bincount(self.true, counts * (self.true == self.answered), self._classes),
            np.bincount(self.true, counts, self._classes),
            np.bincount(self.answered, counts, self._classes),
        )

    def _macro_f1(self, counts: Array) -> float:
        right, members, given = self._sums(counts)
        occurs = members + given > 0
        return float(np.mean(2 * right[occurs] / (members + given)[occurs]))


def _wilson_interval(share: float, trials: int) -> list[float]:
    doubt = _NORMAL_QUANTILE**2 / trials
    centre = (share + doubt / 2) / (1 + doubt)
    reach = math.sqrt(doubt * share * (1 - share) + doubt**2 / 4) / (1 + doubt)
    return [max(centre - reach, 0.0), min(centre + reach, 1.0)]


def most_wrong(labels: Array, answers: Array, probabilities: Array) -> Array:
    """Find the wrong answers that gave the true class the least probability."""
    wrong = np.flatnonzero(labels != answers)
    return wrong[np.argsort(probabilities[wrong, labels[wrong]], kind="stable")[:_MAX_WRONG]]


def classifier_logits(model: Any, table: Array, classes: int) -> Array:
    """Return the logits of a scikit-learn classifier, which may not have met all the classes."""
    probabilities = np.zeros((len(table), classes))
    probabilities[:, model.classes_] = model.predict_proba(table)
    logits: Array = np.log(probabilities.clip(min=1e-30))
    return logits
