"""Reducing a wide vector to a few components, each of which is then binned as a column of numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array

LEVELS = 256  # for a standard deviation, and for a direction's largest weight
MAX_DEVIATIONS = 8
_SHRINKAGE = 0.1
_MAX_ROWS = 100_000  # of each class


@dataclass(frozen=True)
class Component:
    """One component of a vector. Its sum is of integers, so it does not depend on the rows beside it.

    Attributes:
        missing: The share of the training vectors' numbers that were missing.
    """

    centre: tuple[float, ...]
    spread: tuple[float, ...]
    weights: tuple[float, ...]
    missing: float

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Component":
        return cls(tuple(record["centre"]), tuple(record["spread"]), tuple(record["weights"]), record["missing"])

    @cached_property
    def _arrays(self) -> Array:
        return np.array([self.centre, self.spread, self.weights])

    def __call__(self, vectors: Array) -> Array:
        """Return each row's component. A missing number counts as the mean, and a row with none gives NaN."""
        centre, spread, weights = self._arrays
        return np.where(np.isnan(vectors).all(1), np.nan, _standardised(vectors, centre, spread) @ weights)


def fit_components(vectors: Array, count: int, labels: Array | None = None) -> list[Component]:
    """Fit so many components: Fisher's discriminants of any `labels` from 0 up, and then principal components."""
    labels = np.zeros(len(vectors), int) if labels is None else labels
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    rows = np.sort(np.concatenate([own[:: -(-len(own) // _MAX_ROWS)] for own in members]))
    known, labels = np.ma.masked_invalid(vectors[rows]), labels[rows]
    centre, spread = known.mean(0).filled(0), np.ma.masked_equal(known.std(0), 0).filled(1)
    scores = _standardised(vectors[rows], centre, spread) / LEVELS
    covariance = scores.T @ scores / len(scores)
    means = np.array([scores[labels == label].mean(0) for label in np.unique(labels[labels >= 0])])
    directions = np.zeros((len(centre), 0))
    if len(means) > 1:
        shrunk = covariance + _SHRINKAGE * np.eye(len(centre))
        contrasts = np.linalg.svd(means - means.mean(0), full_matrices=False)[2][: min(len(means) - 1, count)]
        directions = np.linalg.solve(shrunk, contrasts.T)
    explained = covariance @ directions
    rest = covariance - explained @ np.linalg.pinv(directions.T @ explained) @ explained.T
    directions = np.c_[directions, np.linalg.eigh(rest)[1][:, ::-1]][:, :count].T
    largest = np.take_along_axis(directions, np.abs(directions).argmax(1)[:, None], 1)
    shared = tuple(centre.tolist()), tuple(spread.tolist())
    missing = float(np.isnan(vectors).mean())
    return [Component(*shared, tuple(weights), missing) for weights in np.rint(directions / largest * LEVELS).tolist()]


def _standardised(vectors: Array, centre: Array, spread: Array) -> Array:
    scores: Array = np.rint(((vectors - centre) / spread).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS) * LEVELS)
    scores[np.isnan(scores)] = 0
    return scores
