"""A linear probe, which judges features within a second, before any network is trained."""

from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.features import FEATURE_UNIT

MAX_PROBED = 2_000
_PENALTIES = 1, 10, 100, 1_000, 10_000


def left_out_errors(rows: Array, labels: Array, weights: Array) -> Array:
    """Return each node's weighted squared leave-one-out error under ridge regression.

    Args:
        rows: int8 features `[nodes, channels]`.
        labels: `[nodes]` classes.
        weights: `[classes]`.
    """
    if not rows.shape[1]:
        rows = np.zeros((len(rows), 1))
    ridge = _fitted(rows, labels, weights)
    errors: Array = ridge.cv_results_[:, :, _PENALTIES.index(ridge.alpha_)].sum(1)
    return errors


def probe_classes(rows: Array, labels: Array, weights: Array, asked: Array) -> Array:
    """Return the classes that a ridge regression gives the features `asked`."""
    classes: Array = _fitted(rows, labels, weights).predict(asked / FEATURE_UNIT).argmax(1)
    return classes


def is_clear_gain(gains: Array) -> bool:
    """Return whether the mean of each node's gain is above zero by two standard errors."""
    return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))


def _fitted(rows: Array, labels: Array, weights: Array) -> Any:
    from sklearn.linear_model import RidgeCV  # it takes over a second to load

    targets = np.eye(len(weights))[labels]
    return RidgeCV(_PENALTIES, store_cv_results=True).fit(rows / FEATURE_UNIT, targets, weights[labels])
