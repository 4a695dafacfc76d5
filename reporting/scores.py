"""Classification scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import f1_score

from spikeloom.base.arrays import Array


def score(truth: Array, predicted: Array, classes: Sequence[str]) -> dict[str, Any]:
    """Macro-F1 averages over the classes that occur in `truth` or `predicted`."""
    occurring = np.union1d(truth, predicted)
    f1 = f1_score(truth, predicted, labels=occurring, average=None, zero_division=0)
    return {
        "nodes": len(truth),
        "micro_f1": float(np.mean(truth == predicted)),
        "macro_f1": float(f1.mean()),
        "by_class": {
            classes[label]: {"nodes": int(np.sum(truth == label)), "f1": float(value)}
            for label, value in zip(occurring, f1, strict=True)
        },
    }
