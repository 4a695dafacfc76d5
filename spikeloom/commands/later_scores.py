"""Scores a run's predictions against labels that it has not learned from."""

from dataclasses import replace
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples
from spikeloom.graphs.data import Extension
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.later_data import known_classes
from spikeloom.graphs.store import NEVER
from spikeloom.tasks.task import Task


def later_scores(
    task: Task, dataset: Dataset, extension: Extension, logits: Array, warnings: list[str]
) -> dict[str, Any]:
    """Score the labelled nodes that the run has not learned from, and name the others in `warnings`."""
    graph, nodes = extension.data, extension.positions
    assert isinstance(graph, Graph)
    source = graph.whole
    labels, unknown = known_classes(graph.classes, dataset)
    if unknown:
        count = int(np.sum((labels == UNLABELLED) & (dataset.labels != UNLABELLED)))
        warnings.append(
            f"the scores leave out {counted(count, 'node')} of classes that the run lacks: {examples(unknown)}"
        )
    is_learned = np.isin(nodes, np.concatenate([graph.split.train, graph.split.validation])) & (labels != UNLABELLED)
    if is_learned.any():
        warnings.append(f"the scores leave out {counted(int(is_learned.sum()), 'node')} that the run learned from")
    is_absent = (source.arrival[nodes] == NEVER) & (labels != UNLABELLED) & ~is_learned
    if is_absent.any():
        warnings.append(f"the scores leave out {counted(int(is_absent.sum()), 'node')} with no edge and no features")
    scored = np.flatnonzero((labels != UNLABELLED) & ~is_learned & ~is_absent)
    if not len(scored):
        raise InputError(f"{dataset.origin}: --labels leaves nothing to score; {'; '.join(warnings) or 'it is empty'}")
    by_position = np.full(len(source.ids), UNLABELLED, np.int32)
    by_position[nodes] = labels
    scores = task.scores(replace(graph, labels=by_position), nodes[scored], logits[scored])
    assert scores
    return {key: scores[key] for key in (*task.metrics, "nodes", "interval", "threshold") if key in scores}
