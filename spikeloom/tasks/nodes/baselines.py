"""Simple baselines for the classes of nodes."""

import time
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.source import Source
from spikeloom.tasks.classes.task import Classification
from spikeloom.tasks.nodes.boosting import boost_spread_labels
from spikeloom.tasks.nodes.spreading import Spreading
from spikeloom.tasks.task import Baseline, BaselineResult

_STRENGTHS = 0.001, 0.01, 0.1, 1, 10
_MAX_TUNED_ON = 20_000
_NEVER = -1e3  # the logit of a class that a baseline cannot answer


def node_baselines(task: Classification) -> dict[str, Baseline]:
    return {
        "majority": Baseline("Majority class", _majority, is_quick=True),
        "logistic": Baseline("Logistic regression", partial(_logistic, task), is_quick=True),
        "propagation": Baseline("Label propagation", partial(_propagate, task, False), is_quick=True),
        "tuned-propagation": Baseline("Tuned label propagation", partial(_propagate, task, True), is_quick=True),
        "boosting": Baseline("Gradient boosting", partial(_boost, task), is_quick=True),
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
    train, validation = graph.split.train, graph.split.validation
    if len(np.unique(graph.labels[train[:_MAX_TUNED_ON]])) < 2:
        return _majority(dataset, graph, settings)
    if not graph.seen.is_sparse:
        require_memory(12 * len(train) * graph.channels, "logistic regression", "leave it out of --models")
    held = _last_rows(graph.seen, validation)

    def fitted(strengths: Sequence[float], nodes: Array) -> list[LogisticRegression]:
        rows, labels = _last_rows(graph.seen, nodes), graph.labels[nodes]
        weights = task.class_weights(graph)[labels]
        return [LogisticRegression(C=strength).fit(rows, labels, weights) for strength in strengths]

    def logits(model: LogisticRegression, asked: Any) -> Array:
        found = np.full((asked.shape[0], len(graph.classes)), _NEVER)
        scores = model.decision_function(asked)
        found[:, model.classes_] = scores if scores.ndim == 2 else np.outer(scores, [0, 1])
        return found

    def validation_score(model: LogisticRegression) -> float:
        return float(task.score(graph.labels[validation], logits(model, held), graph.classes)[task.main_metric])

    with warnings.catch_warnings(), threadpool_limits(1):  # on products this small, more threads are slower
        warnings.simplefilter("ignore", ConvergenceWarning)
        best = max(fitted(_STRENGTHS, train[:_MAX_TUNED_ON]), key=validation_score)
        if len(train) > _MAX_TUNED_ON:
            (best,) = fitted([best.C], train)
    test = _last_rows(graph.whole, graph.split.test)
    work = {"graded": (test != 0).sum() / test.shape[0] * len(best.coef_)}
    parameters = best.coef_.size + best.intercept_.size
    answers = task.decided(logits(best, test), logits(best, held), graph.labels[validation])
    return BaselineResult(answers, parameters, time.perf_counter() - started, work, feature_snapshots=1)


def _boost(task: Classification, dataset: None, graph: Graph, settings: None) -> BaselineResult:
    if len(np.unique(graph.labels[graph.split.train])) < 2:
        return _majority(dataset, graph, settings)
    return boost_spread_labels(task, graph)


def _last_rows(source: Source, nodes: Array) -> Any:
    rows = source.features[nodes] if source.is_sparse else source.features[-1, nodes]
    return rows.astype(np.float32) / FEATURE_UNIT


def _propagate(task: Classification, tunes: bool, dataset: None, graph: Graph, settings: None) -> BaselineResult:
    started = time.perf_counter()
    spreading = Spreading(task, graph.provenance.history, graph.labels, graph.classes, task.class_weights(graph))
    logits, operations = spreading.answer(graph.split, tunes, graph.provenance.holds_back)
    return BaselineResult(logits, 0, time.perf_counter() - started, {"graded": operations})
