"""Features from the graph alone: a random vector per node id, averaged over neighbours and whitened."""

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel
from spikeloom.base.progress import progress
from spikeloom.base.threads import parallel_map
from spikeloom.graphs.features import FEATURE_UNIT, allocate_features, quantize_features
from spikeloom.graphs.randomness import mix
from spikeloom.graphs.store import TemporalGraph

ROUNDS = 16
_ROUNDS_PER_WHITENING = 4
# Directions with less variance than this are rounding noise, which whitening must not magnify.
_VARIANCE_FLOOR = 1e-7


def diffusion_features(graph: TemporalGraph, dimensions: int) -> Array:
    """int8 `[snapshots, nodes, dimensions]`; zero until a node's first event."""
    features = allocate_features(graph.snapshots, len(graph.ids), dimensions)
    start = np.empty((len(graph.ids), dimensions), np.float32)
    _fill_start_vectors(graph.keys, start)

    def diffuse(step: int) -> None:
        present = np.flatnonzero(graph.first_step <= step)
        if not len(present):
            return
        adjacency = graph.adjacency(step)[present][:, present]
        vectors, everyone = start[present], np.arange(len(present))
        for finished in range(1, ROUNDS + 1):
            vectors = _average(adjacency.indptr, adjacency.indices, vectors, everyone)
            if finished % _ROUNDS_PER_WHITENING == 0:
                vectors = _whiten(_unit_rows(vectors))
        features[step, present] = _quantize_rows(vectors)

    # One BLAS thread, as snapshots already run side by side, and its sums would vary with the core count.
    with threadpool_limits(1, "blas"), progress("Features", graph.snapshots) as bar:
        for _ in parallel_map(diffuse, range(graph.snapshots)):
            bar.advance()
    return features


def anchor_features(graph: TemporalGraph, features: Array) -> None:
    """Give each node that exists but has no vector the average of its surroundings, in place.

    Known vectors stay fixed. Diffusing afresh would rotate the space that the network was trained on.
    """
    for step in range(graph.snapshots):
        new = np.flatnonzero((graph.first_step <= step) & ~features[step].any(1))
        if len(new):
            adjacency = graph.adjacency(step)
            # Summing in the order of the keys keeps the result free of how the nodes are numbered.
            owner = np.repeat(np.arange(len(graph.ids)), np.diff(adjacency.indptr))
            neighbours = adjacency.indices[np.lexsort((graph.keys[adjacency.indices], owner))]
            vectors = features[step].astype(np.float32) / FEATURE_UNIT
            for _ in range(ROUNDS):
                vectors[new] = _average(adjacency.indptr, neighbours, vectors, new)
            features[step, new] = _quantize_rows(vectors[new])


def _unit_rows(vectors: Array) -> Array:
    lengths = np.sqrt(np.square(vectors).sum(1, keepdims=True))
    scaled: Array = vectors / np.maximum(lengths, np.float32(1e-18))
    return scaled


def _quantize_rows(vectors: Array) -> Array:
    return quantize_features(_unit_rows(vectors) * np.float32(vectors.shape[1] ** 0.5))


def _whiten(vectors: Array) -> Array:
    """ZCA whitening: of all whitenings it turns the space least, so snapshots stay comparable."""
    centred = vectors - vectors.mean(0, dtype=np.float64).astype(np.float32)
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(vectors))
    if variances[-1] < _VARIANCE_FLOOR:  # all rows agree, as in a single small clique
        return vectors
    transform = (axes / np.sqrt(np.maximum(variances, _VARIANCE_FLOOR))) @ axes.T
    whitened: Array = centred @ transform.astype(np.float32)
    return whitened


def _average(start: Array, neighbours: Array, vectors: Array, nodes: Array) -> Array:
    """For each of `nodes`, the mean of its own vector and its neighbours'."""
    sums = vectors[nodes]
    _add_neighbours(start, neighbours, vectors, nodes, sums)
    sums /= (1 + np.diff(start)[nodes, None]).astype(np.float32)
    return sums


@kernel
def _add_neighbours(start: Array, neighbours: Array, vectors: Array, nodes: Array, sums: Array) -> None:
    for row, node in enumerate(nodes):
        total = sums[row]
        for link in range(start[node], start[node + 1]):
            vector = vectors[neighbours[link]]
            for dimension in range(len(total)):
                total[dimension] += vector[dimension]


@kernel
def _fill_start_vectors(keys: Array, vectors: Array) -> None:
    for node in range(len(keys)):
        for dimension in range(vectors.shape[1]):
            vectors[node, dimension] = 1 if mix(keys[node], dimension) >> np.uint64(63) else -1
