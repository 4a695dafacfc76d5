"""Pseudo-labels from label propagation, if the validation nodes show that they help."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.probe import MAX_PROBED, probe_classes
from spikeloom.graphs.propagation import Propagation


def with_pseudo_labels(graph: Graph, weights: Array) -> Graph:
    """Add pseudo-labels, if they are right at least as often as a linear model on the features is."""
    provenance = graph.provenance
    if provenance.labels:
        return graph.with_messages(["the teacher is not used, as the network reads the known labels itself"])
    split = graph.split
    history = provenance.history.first(provenance.past)
    if graph.settings.inductive:
        history = history.without(split.test)
    pseudo_labels = Propagation(history, graph.labels, weights).teach(split)

    checked = split.validation[pseudo_labels[split.validation] != UNLABELLED]
    truth = graph.labels[checked]
    is_right = pseudo_labels[checked] == truth
    is_probe_right = _probe_answers(graph, weights, checked) == truth
    # A few nodes of a rare class must not outweigh the errors on all others.
    if (
        not len(checked)
        or weights[truth] @ is_right < weights[truth] @ is_probe_right
        or is_right.sum() < is_probe_right.sum()
    ):
        note = (
            f"the teacher is not used: of the {len(checked):,} validation nodes that it would teach, it is right "
            f"on {is_right.sum():,}, and a linear model on the features on {is_probe_right.sum():,}"
        )
        return graph.with_messages([note])
    figures = {
        "nodes": int(np.count_nonzero(pseudo_labels != UNLABELLED)) - len(split.train),
        "validation_nodes": len(checked),
        "right": int(is_right.sum()),
    }
    return replace(graph, pseudo_labels=pseudo_labels, description=graph.description | {"teacher": figures})


def _probe_answers(graph: Graph, weights: Array, nodes: Array) -> Array:
    if not len(nodes):
        return nodes
    table = graph.seen.features[-1]
    train = graph.split.train[: 2 * MAX_PROBED]
    return probe_classes(table[train], graph.labels[train], weights, table[nodes])
