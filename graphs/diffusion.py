"""Features from the graph alone: a random vector per node id, averaged over neighbours and whitened."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.base.progress import progress
from spikeloom.base.threads import in_ranges, parallel_map, thread_count
from spikeloom.graphs.features import FEATURE_UNIT, ROWS_AT_ONCE, allocate_features, quantize_features
from spikeloom.graphs.randomness import mix
from spikeloom.graphs.store import TemporalGraph
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.lanes import LANES, load_clipped, prefetch, store_clipped

ROUNDS = 16
_ROUNDS_PER_WHITENING = 4
WHITENINGS = (ROUNDS - 1) // _ROUNDS_PER_WHITENING
# Directions with less variance than this are rounding noise, which whitening must not magnify.
_VARIANCE_FLOOR = 1e-7
_LINKS_AHEAD = 8


class _Links(NamedTuple):
    """Adjacency lists. A row's weights average 1, and there are none if all are equal."""

    start: Array
    neighbours: Array
    weights: Array


def diffusion_features(
    graph: TemporalGraph, dimensions: int, zeros: Array | None = None, fading: Sequence[float] = (0,)
) -> Array:
    """Compute int8 features `[snapshots, nodes, dimensions]`, zero until a node's first event.

    They are written to `zeros`, if given, which may have room for only the last snapshots.
    Each power in `fading` has a block of the dimensions, in which an event weighs `(1 + age)^-power`.
    """
    nodes = len(graph.ids)
    require_memory(
        dimensions * (8 * nodes + 24 * min(nodes, ROWS_AT_ONCE) * thread_count())
        + (128 if any(fading) else 48) * len(graph.source),
        f"diffusion features of {nodes:,} nodes in {dimensions:,} dimensions",
        "use a smaller --feature-size",
    )
    features = allocate_features(graph.snapshots, nodes, dimensions) if zeros is None else zeros
    skipped = graph.snapshots - len(features)

    def diffuse(step: int) -> None:
        is_present = graph.first_step <= step
        present = np.flatnonzero(is_present)
        if len(present):
            start, neighbours = graph.adjacency(step, present)
            neighbours = (is_present.cumsum(dtype=np.int32) - 1)[neighbours]
            for power, block in _blocks(fading, dimensions):
                links = _Links(start, neighbours, _weights(graph, step, present, start, power))
                _keep(
                    _diffuse(graph.keys[present], links, block.stop - block.start),
                    features[step - skipped, :, block],
                    present,
                )

    # A small graph's snapshots run side by side, and a large one's rows. BLAS's sums would vary with its threads.
    with threadpool_limits(1, "blas"), progress("Features", len(features)) as bar:
        for _ in (parallel_map if nodes <= ROWS_AT_ONCE else map)(diffuse, range(skipped, graph.snapshots)):
            bar.advance()
    return features


def anchor_features(graph: TemporalGraph, features: Array, fading: Sequence[float] = (0,)) -> None:
    """Give each node that exists but has no vector the average of its surroundings, in place.

    Known vectors stay fixed. Diffusing afresh would rotate the space that the network was trained on.
    """
    for step in range(graph.snapshots):
        new = np.flatnonzero((graph.first_step <= step) & ~features[step].any(1))
        if len(new):
            start, neighbours = graph.adjacency(step, new)
            # Summing in the order of the keys keeps the result free of how the nodes are numbered.
            owner = np.repeat(np.arange(len(new)), np.diff(start))
            order = np.lexsort((graph.keys[neighbours], owner))
            involved, numbers = np.concatenate([new, np.setdiff1d(neighbours, new)]), np.empty(len(graph.ids), np.int32)
            numbers[involved] = np.arange(len(involved))
            for power, block in _blocks(fading, features.shape[2]):
                weights = _weights(graph, step, new, start, power)
                links = _Links(start, numbers[neighbours[order]], weights[order] if power else weights)
                vectors = features[step, involved, block].astype(np.float32) / FEATURE_UNIT
                averages = np.empty_like(vectors[: len(new)])
                for _ in range(ROUNDS):
                    vectors[: len(new)] = _average(links, vectors, averages)
                _keep(averages, features[step, :, block], new)


def start_vectors(keys: Array, dimensions: int) -> Array:
    """Return random signs that depend only on each node's id."""
    vectors = np.empty((len(keys), dimensions), np.float32)
    in_ranges(lambda a, b: _fill_start_vectors(keys[a:b], vectors[a:b]), len(keys), ROWS_AT_ONCE)
    return vectors


def _blocks(fading: Sequence[float], dimensions: int) -> Iterator[tuple[float, slice]]:
    bounds = itertools.pairwise(dimensions * block // len(fading) for block in range(len(fading) + 1))
    return zip(fading, itertools.starmap(slice, bounds), strict=True)


def _weights(graph: TemporalGraph, step: int, nodes: Array, start: Array, power: float) -> Array:
    """Weigh each node's events by their age.

    Only a node's events among themselves count, so one whose events are all old still diffuses.
    """
    if not power:
        return np.zeros(0, np.float32)
    counts, weights = np.diff(start), (1.0 + graph.ages(step, nodes)) ** -power
    owner = np.repeat(np.arange(len(nodes)), counts)
    scaled: Array = weights * counts[owner] / np.bincount(owner, weights, len(nodes))[owner]
    return scaled.astype(np.float32)


def _keep(vectors: Array, table: Array, rows: Array) -> None:
    def keep(first: int, last: int) -> None:
        table[rows[first:last]] = quantize_features(
            _to_unit_length(vectors[first:last]) * np.float32(vectors.shape[1] ** 0.5)
        )

    in_ranges(keep, len(rows), ROWS_AT_ONCE)


def _diffuse(keys: Array, links: _Links, dimensions: int) -> Array:
    vectors, spare = start_vectors(keys, dimensions), np.empty((len(keys), dimensions), np.float32)
    for finished in range(1, ROUNDS + 1):
        vectors, spare = _average(links, vectors, spare), vectors
        if finished % _ROUNDS_PER_WHITENING == 0 and finished < ROUNDS:  # so the widest patterns end up strongest
            _whiten(vectors)
    return vectors


def _to_unit_length(vectors: Array) -> Array:
    vectors /= np.maximum(np.sqrt(np.square(vectors).sum(1, keepdims=True)), np.float32(1e-18))
    return vectors


def _whiten(vectors: Array) -> None:
    """Normalise the rows and apply ZCA whitening, which of all whitenings rotates the space least."""

    def scatter(first: int, last: int) -> Array:
        centred = vectors[first:last] - mean
        products: Array = (centred.T @ centred).astype(np.float64)
        return products

    def transform(first: int, last: int) -> None:
        np.matmul(vectors[first:last] - mean, whitening, out=vectors[first:last])

    sums = in_ranges(lambda a, b: _to_unit_length(vectors[a:b]).sum(0, np.float64), len(vectors), ROWS_AT_ONCE)
    mean = (np.sum(sums, 0) / len(vectors)).astype(np.float32)
    variances, axes = np.linalg.eigh(np.sum(in_ranges(scatter, len(vectors), ROWS_AT_ONCE), 0) / len(vectors))
    if variances[-1] >= _VARIANCE_FLOOR:  # or else all rows agree, as in a single small clique
        whitening = ((axes / np.sqrt(np.maximum(variances, _VARIANCE_FLOOR))) @ axes.T).astype(np.float32)
        in_ranges(transform, len(vectors), ROWS_AT_ONCE)


def _average(links: _Links, vectors: Array, out: Array) -> Array:
    """Fill each row of `out` with the mean of that row's vector and its neighbours'."""
    in_ranges(lambda a, b: _average_rows(*links, vectors, a, b, out), len(out), ROWS_AT_ONCE)
    return out


@kernel
def _average_rows(
    start: Array, neighbours: Array, weights: Array, vectors: Array, first: int, last: int, out: Array
) -> None:
    for row in range(first, last):
        for at in range(0, out.shape[1], LANES):
            store_clipped(out, (row, at), load_clipped(vectors, (row, at)))
        for link in range(start[row], start[row + 1]):
            neighbour, later = neighbours[link], neighbours[min(link + _LINKS_AHEAD, len(neighbours) - 1)]
            weight = weights[link] if len(weights) else np.float32(1)
            for at in range(0, out.shape[1], LANES):
                prefetch(vectors, (later, at))
                term = load_clipped(vectors, (neighbour, at)) * weight
                store_clipped(out, (row, at), load_clipped(out, (row, at)) + term)
            prefetch(vectors, (later, out.shape[1] - 1))
        for at in range(0, out.shape[1], LANES):
            store_clipped(out, (row, at), load_clipped(out, (row, at)) / (1 + start[row + 1] - start[row]))


@kernel
def _fill_start_vectors(keys: Array, vectors: Array) -> None:
    for node in range(len(keys)):
        for dimension in range(vectors.shape[1]):
            vectors[node, dimension] = 1 if mix(keys[node], dimension) >> np.uint64(63) else -1
