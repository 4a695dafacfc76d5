"""A linear probe, which judges features within a second, before any network is trained."""

from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.splits import Split, folds

MAX_PROBED = 2_000
MIN_TO_DROP_BY = 100  # on fewer nodes, what helps can seldom show it
_PENALTIES = 1, 10, 100, 1_000, 10_000
MIN_GAIN = 0.02  # of the error that is left
_FOLDS = 5
_SCORE_SIZE = 8  # so large that a later probe's penalty leaves the scores as they are


class KnownClasses(NamedTuple):
    """The labels by which features are chosen.

    Only the labels of the training and validation nodes are read. `weights` has one for each class. They
    `come_first` if the test nodes arrive after them.
    """

    labels: Array
    split: Split
    weights: Array
    come_first: bool = False

    @property
    def nodes(self) -> Array:
        return self.split.known

    @property
    def probed(self) -> Array:
        return np.concatenate([self.split.validation[: MAX_PROBED // 2], self.split.train])[:MAX_PROBED]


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


def shared_errors(rows: Array, labels: Array, weights: Array) -> Array:
    """Return the same errors for a regression in which each class reads its own channels, all by the same weights.

    A channel's class is its index modulo their number. So few weights need no node to be left out.
    """
    views = rows.reshape(len(rows), -1, len(weights)).transpose(0, 2, 1) / FEATURE_UNIT
    views = views - views.mean(1, keepdims=True)
    targets = np.eye(len(weights))[labels]
    scale = np.sqrt(weights[labels])[:, None]
    views = scale[..., None] * (views - np.average(views, 0, weights[labels]))
    targets = scale * (targets - np.average(targets, 0, weights[labels]))
    fitted = np.linalg.lstsq(views.reshape(targets.size, -1), targets.ravel(), rcond=None)[0]
    errors: Array = np.square(views @ fitted - targets).sum(1)
    return errors


def held_out_scores(rows: Array, labels: Array, weights: Array) -> Array:
    """Sum features up as a score for each class, by ridge regressions that did not see the row's own label."""
    from sklearn.linear_model import Ridge

    ridge = Ridge(_fitted(rows, labels, weights).alpha_)
    values, targets = rows / FEATURE_UNIT, np.eye(len(weights))[labels]
    scores = np.zeros(targets.shape)
    for others, own in folds(np.arange(len(rows)), _FOLDS):
        scores[own] = ridge.fit(values[others], targets[others], weights[labels[others]]).predict(values[own])
    return _SCORE_SIZE * FEATURE_UNIT * scores


def is_worth_adding(errors: Array, errors_with: Array, least: float = MIN_GAIN) -> bool:
    """Return whether more features lower the nodes' errors both clearly and by the `least` share."""
    gains = errors - errors_with
    return bool(gains.mean() >= least * errors.mean()) and is_clear_gain(gains)


def is_clear_gain(gains: Array) -> bool:
    """Return whether the mean of each node's gain is above zero by two standard errors."""
    return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))


def _fitted(rows: Array, labels: Array, weights: Array) -> Any:
    from sklearn.linear_model import RidgeCV  # it takes over a second to load

    targets = np.eye(len(weights))[labels]
    return RidgeCV(_PENALTIES, store_cv_results=True).fit(rows / FEATURE_UNIT, targets, weights[labels])
