"""Lessons from label propagation, if the validation nodes show that they help."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.probe import MOST_PROBED, probe_classes
from spikeloom.graphs.propagation import Propagation


def with_lessons(graph: Graph, weights: Array) -> Graph:
    """The teacher helps if its lessons are right at least as often as a linear model on the features is."""
    lineage = graph.require_lineage()
    split = graph.split
    history = lineage.history.first(lineage.past)
    if graph.record["settings"].get("inductive"):
        history = history.without(split.test)
    lessons = Propagation(history, graph.labels, weights).teach(split)

    checked = split.validation[lessons[split.validation] != UNLABELLED]
    truth = graph.labels[checked]
    is_right = lessons[checked] == truth
    data = dict(graph.record["data"])
    if graph.conventions.chooses_on_validation:
        is_probe_right = _probe_answers(graph, weights, checked) == truth
        if not len(checked) or weights[truth] @ is_right < weights[truth] @ is_probe_right:
            data["notes"] = [
                *data["notes"],
                f"the teacher is not used: of the {len(checked):,} validation nodes that it would teach, it is right "
                f"on {is_right.sum():,}, and a linear model on the features on {is_probe_right.sum():,}",
            ]
            return replace(graph, record=graph.record | {"data": data})
    data["teacher"] = {
        "nodes": int(np.count_nonzero(lessons != UNLABELLED)) - len(split.train),
        "validation_nodes": len(checked),
        "right": int(is_right.sum()),
    }
    return replace(graph, lessons=lessons, record=graph.record | {"data": data})


def _probe_answers(graph: Graph, weights: Array, nodes: Array) -> Array:
    if not len(nodes):
        return nodes
    table = graph.seen.features[-1]
    train = graph.split.train[: 2 * MOST_PROBED]
    return probe_classes(table[train], graph.labels[train], weights, table[nodes])
