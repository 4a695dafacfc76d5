"""Simple baselines for the classes of nodes."""

import time
import warnings
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.propagation import Propagation
from spikeloom.graphs.source import Source
from spikeloom.tasks.classes.task import Classification
from spikeloom.tasks.task import Baseline, BaselineResult

_STRENGTHS = 0.001, 0.01, 0.1, 1, 10
_MAX_FITTED = 20_000
_NEVER = -1e3  # the logit of a class that a baseline cannot answer


def node_baselines(task: Classification) -> dict[str, Baseline]:
    return {
        "majority": Baseline("Majority class", _majority, is_quick=True),
        "logistic": Baseline("Logistic regression", partial(_logistic, task), is_quick=True),
        "propagation": Baseline("Label propagation", partial(_propagate, task, False), is_quick=True),
        "tuned-propagation": Baseline("Tuned label propagation", partial(_propagate, task, True), is_quick=True),
    }


def _majority(dataset: None, graph: Graph, settings: None) -> BaselineResult:
    started = time.perf_counter()
    sizes = np.bincount(graph.labels[graph.split.train], minlength=len(graph.classes))
    return BaselineResult(np.tile(np.log1p(sizes), (len(graph.split.test), 1)), 0, time.perf_counter() - started)


def _logistic(task: Classification, dataset: None, graph: Graph, settings: None) -> BaselineResult:
    """Fit a logistic regression to each node's own last features. The validation nodes choose the penalty."""
    from sklearn.exceptions import ConvergenceWarning  # it takes over a second to load
    from sklearn.linear_model import LogisticRegression

    started = time.perf_counter()
    train = graph.split.train[:_MAX_FITTED]
    labels = graph.labels[train]
    if len(np.unique(labels)) < 2:
        return _majority(dataset, graph, settings)
    rows = _last_rows(graph.seen, train)
    weights = task.class_weights(graph)[labels]

    def logits(model: LogisticRegression, asked: Any) -> Array:
        found = np.full((asked.shape[0], len(graph.classes)), _NEVER)
        scores = model.decision_function(asked)
        found[:, model.classes_] = scores if scores.ndim == 2 else np.outer(scores, [0, 1])
        return found

    def validation_score(model: LogisticRegression) -> float:
        nodes = graph.split.validation
        scores = task.score(graph.labels[nodes], logits(model, _last_rows(graph.seen, nodes)), graph.classes)
        return float(scores[task.main_metric])

    with warnings.catch_warnings(), threadpool_limits(1):  # on products this small, more threads are slower
        warnings.simplefilter("ignore", ConvergenceWarning)
        best = max((LogisticRegression(C=c).fit(rows, labels, weights) for c in _STRENGTHS), key=validation_score)
    test = _last_rows(graph.whole, graph.split.test)
    work = {"graded": (test != 0).sum() / test.shape[0] * len(best.coef_)}
    parameters = best.coef_.size + best.intercept_.size
    return BaselineResult(logits(best, test), parameters, time.perf_counter() - started, work, feature_snapshots=1)


def _last_rows(source: Source, nodes: Array) -> Any:
    rows = source.features[nodes] if source.is_sparse else source.features[-1, nodes]
    return rows.astype(np.float32) / FEATURE_UNIT


def _propagate(task: Classification, tunes: bool, dataset: None, graph: Graph, settings: None) -> BaselineResult:
    started = time.perf_counter()
    propagation = Propagation(graph.provenance.history, graph.labels, task.class_weights(graph))
    result = propagation.predict(graph.split, tunes)
    logits = np.log(result.beliefs[graph.split.test].clip(1e-38))
    return BaselineResult(logits, 0, time.perf_counter() - started, {"graded": result.operations})
