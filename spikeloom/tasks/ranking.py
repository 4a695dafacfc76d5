"""Scores of how well one kind of example is ranked above the rest."""

import numpy as np

from spikeloom.base.arrays import Array

_CURVE_POINTS = 101
_PER_UNIT = np.array(1e10)  # for a single event, an array is twice as fast as a float or as `round`


def gaps(logits: Array, others: Array) -> Array:
    """Subtract `others` from `logits`, and round so that equal gaps between scaled integers stay a tie."""
    rounded: Array = np.rint(np.subtract(logits, others, dtype=np.float64) * _PER_UNIT) / _PER_UNIT
    return rounded


def log_odds(logits: Array, output: int = 0) -> Array:
    """Return the log odds against one output. They keep an order that probabilities near 1 would lose."""
    others = logits[:, 1 - output] if logits.shape[1] == 2 else np.logaddexp.reduce(np.delete(logits, output, 1), 1)
    return gaps(others, logits[:, output])


def ranking_scores(is_positive: Array, scores: Array) -> dict[str, float]:
    """Compute average precision and AUC. Where only one kind occurs, both are those of guessing."""
    from sklearn.metrics import average_precision_score, roc_auc_score  # it takes over a second to load

    if is_positive.all() or not is_positive.any():
        return {"average_precision": float(is_positive.mean()), "auc": 0.5}
    return {
        "average_precision": float(average_precision_score(is_positive, scores)),
        "auc": float(roc_auc_score(is_positive, scores)),
    }


def precision_curve(is_member: Array, scores: Array) -> list[float]:
    """Return the precision at which each of evenly spaced recalls, from 0 to 1, is first reached."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, _ = (points[-2::-1] for points in precision_recall_curve(is_member, scores))
    reached = np.searchsorted(recall, np.linspace(0, 1, _CURVE_POINTS))
    return list(map(float, precision[reached].round(4)))
