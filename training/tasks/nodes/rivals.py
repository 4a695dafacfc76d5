"""What a node's class can be told by without spikes, or without time."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.base.progress import hushed
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.propagation import Propagation
from spikeloom.graphs.source import Source
from spikeloom.training.settings import Settings
from spikeloom.training.tasks.task import Baseline, BaselineResult, Task

_STRENGTHS = 0.001, 0.01, 0.1, 1, 10
_MOST_FITTED = 20_000
_NEVER = -1e3  # the logit of a class that a rival cannot answer


def class_weights(data: Mapping[str, Any]) -> Array:
    """From a run's `data`. A run before format version 4 has none."""
    return np.array(data.get("class_weights") or [1.0] * data["classes"])


def _task(graph: Graph) -> Task:
    from spikeloom.training.tasks import task_of  # it lists this package's task

    return task_of(graph.record["settings"]).for_run(graph.record["data"])


def _majority(dataset: None, graph: Graph, settings: None) -> BaselineResult:
    started = time.perf_counter()
    sizes = np.bincount(graph.labels[graph.split.train], minlength=len(graph.classes))
    return BaselineResult(np.tile(np.log1p(sizes), (len(graph.split.test), 1)), 0, time.perf_counter() - started)


def _logistic(dataset: None, graph: Graph, settings: None) -> BaselineResult:
    """On each node's own last features. The validation nodes choose the penalty."""
    from sklearn.exceptions import ConvergenceWarning  # it takes over a second to load
    from sklearn.linear_model import LogisticRegression

    started = time.perf_counter()
    task = _task(graph)
    train = graph.split.train[:_MOST_FITTED]
    labels = graph.labels[train]
    if len(np.unique(labels)) < 2:
        return _majority(dataset, graph, settings)
    rows = _last_rows(graph.seen, train)
    weights = class_weights(graph.record["data"])[labels]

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


def _propagate(tunes: bool, dataset: None, graph: Graph, settings: None) -> BaselineResult:
    started = time.perf_counter()
    propagation = Propagation(graph.require_lineage().history, graph.labels, class_weights(graph.record["data"]))
    result = propagation.predict(graph.split, tunes)
    logits = np.log(result.beliefs[graph.split.test].clip(1e-38))
    return BaselineResult(logits, 0, time.perf_counter() - started, {"graded": result.operations})


def _train_network(kind: str, dataset: Dataset, graph: Graph, settings: Any) -> BaselineResult:
    from spikeloom.training.loop import Assignment  # PyTorch takes seconds to load
    from spikeloom.training.tasks.nodes.networks import OrdinaryTrainer

    return OrdinaryTrainer(kind, settings, Assignment(graph, _task(graph))).result()


def _shuffled(dataset: Dataset, graph: Graph, settings: Settings) -> BaselineResult:
    """The run's whole recipe, after the events have swapped their times. None crosses the cut of a split by time."""
    from spikeloom.training.loop import Assignment
    from spikeloom.training.preparation import prepare

    lineage = graph.require_lineage()
    is_later = lineage.timeline.assign(dataset.time) >= lineage.past
    rows = np.lexsort((dataset.target, dataset.source, dataset.time))  # so that the file's order does not matter
    keys = np.random.default_rng(settings.seed).random(len(rows))
    times = np.empty_like(dataset.time)
    times[rows] = dataset.time[rows[np.lexsort((keys, is_later[rows]))]]
    with hushed():
        shuffled = prepare(replace(dataset, time=times), settings)
    trainer = settings.trainer(Assignment(shuffled, _task(shuffled)))
    seconds = sum(epoch["seconds"] for epoch in trainer.train().epochs)
    checkpoint = trainer.checkpoint()
    assert checkpoint.model
    logits = trainer.integer_logits("test")
    integer = checkpoint.quantize(), shuffled.whole
    return BaselineResult(logits, checkpoint.model.parameters, seconds, {}, graph.snapshots, integer=integer)


RIVALS = {
    "majority": Baseline("Majority class", _majority, is_quick=True),
    "logistic": Baseline("Logistic regression", _logistic, is_quick=True),
    "propagation": Baseline("Label propagation", partial(_propagate, False), is_quick=True),
    "tuned-propagation": Baseline("Tuned label propagation", partial(_propagate, True), is_quick=True),
    "mlp": Baseline("MLP", partial(_train_network, "mlp")),
    "graphsage": Baseline("GraphSAGE", partial(_train_network, "graphsage")),
    "gru": Baseline("GRU", partial(_train_network, "gru")),
    "shuffled": Baseline("With shuffled times", _shuffled),
}
