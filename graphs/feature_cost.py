"""The float multiply-adds that building features takes, calculated from the graph's size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.graphs import deepwalk, diffusion
from spikeloom.graphs.store import TemporalGraph

_FOR_A_WHITENING_MATRIX = 6  # times the cube of the dimensions: its eigenvectors, and one product
_FOR_A_WORD_PAIR = 3  # times the dimensions: a dot product, and an update of both vectors


def feature_operations(
    method: str, graph: TemporalGraph, dimensions: int, fading: Sequence[float], skipped: int = 0
) -> list[float]:
    """Count the operations for each snapshot after the `skipped` ones, divided by the number of all nodes."""
    events = np.bincount(graph.step[graph.source != graph.target], minlength=graph.snapshots)
    counts = []
    for step in range(skipped, graph.snapshots):
        present = int(np.count_nonzero(graph.first_step <= step))
        earliest = max(step + 1 - (graph.window or graph.snapshots), 0)
        links = 2 * int(events[earliest : step + 1].sum())
        if method == "deepwalk":
            counts.append(_deepwalk(present, dimensions))
        else:
            counts.append(len(fading) * _diffusion(present, links, dimensions / len(fading)))
    return [count / len(graph.ids) for count in counts]


def scaling_operations(features: Any) -> list[float]:
    """Count the operations for the user's own features, in which each stored value was scaled once."""
    if scipy.sparse.issparse(features):
        return [features.nnz / features.shape[0]]
    return [float(features.shape[2])] * len(features)


def _diffusion(nodes: int, links: int, dimensions: float) -> float:
    if not nodes:
        return 0.0
    averaging = diffusion.ROUNDS * (nodes + links) * dimensions
    to_unit_length = 2 * nodes * dimensions
    whitening = to_unit_length + 2 * nodes * dimensions**2 + _FOR_A_WHITENING_MATRIX * dimensions**3
    return averaging + diffusion.WHITENINGS * whitening + to_unit_length


def _deepwalk(nodes: int, dimensions: int) -> float:
    """Return an upper bound for DeepWalk: gensim skips some frequent nodes, and shortens its window at random."""
    pairs = nodes * deepwalk.WALKS * deepwalk.LENGTH * min(deepwalk.LENGTH - 1, 2 * deepwalk.WINDOW)
    return pairs * (1 + deepwalk.NEGATIVES) * _FOR_A_WORD_PAIR * dimensions
