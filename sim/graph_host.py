"""The host stages that work on a whole graph, written once for every back end."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.graph_stages import VALUE_MAX, Aggregate, Encode, Project
from spikeloom.graphs.randomness import below, mix
from spikeloom.kernels.compiling import kernel

Synapses = Callable[[scipy.sparse.csr_matrix, Array], Array]
"""Computes `weights @ values` somewhere else than on the host."""

_ROOT_BITS = 8


def project(stage: Project, values: Any) -> Array:
    """`values` is an earlier stage's, or the stored features as a sparse matrix."""
    if scipy.sparse.issparse(values):
        sums, squares = (
            np.zeros((values.shape[0], stage.weights.shape[1]), np.int32),
            np.zeros(values.shape[0], np.int64),
        )
        _add_weight_rows(values.indptr, values.indices, values.data, stage.weights, sums, squares)
        divisor: Array | int = np.maximum(np.sqrt(squares).astype(np.int64), 1)[:, None] << stage.shift
    else:
        sums, divisor = (values.astype(np.float64) @ stage.weights).astype(np.int64), 1 << stage.shift  # exact
    return _divide(sums * stage.multipliers, divisor).clip(-VALUE_MAX, VALUE_MAX)


def encode(stage: Encode, values: Array, keys: Array) -> Array:
    spikes = np.empty((stage.steps, len(values), 1, values.shape[1]), np.uint8)
    _draw_spikes(values, stage.full, keys, stage.seed, spikes)
    return spikes


class Attention:
    """The weights that a stage's spikes give the edges of `links`, which has every self-loop."""

    def __init__(self, spikes: Array, links: scipy.sparse.csr_matrix) -> None:
        counts = spikes[:, :, 0].sum(0, np.int32)
        self.links, self.first, self.second = links, counts[:, ::2].copy(), counts[:, 1::2].copy()
        self.row_sums = np.diff(links.indptr)[:, None] * self.first + links @ self.second + 1
        self.column_sums = np.bincount(links.indices)[:, None] * self.second + links.T @ self.first + 1

    def edges(self) -> tuple[Array, Array, Array]:
        """Every edge's node and neighbour, and its weights `[edges, heads]`."""
        nodes, neighbours = np.repeat(np.arange(len(self.first)), np.diff(self.links.indptr)), self.links.indices
        return nodes, neighbours, self.first[nodes] + self.second[neighbours] + (nodes == neighbours)[:, None]

    def synapses(self) -> scipy.sparse.csr_matrix:
        """Between (node, head) pairs. A removed edge has none."""
        (nodes, neighbours, weights), heads = self.edges(), self.first.shape[1]
        edge, head = np.nonzero(weights)
        places = nodes[edge] * heads + head, neighbours[edge].astype(np.int64) * heads + head
        return scipy.sparse.csr_matrix((weights[edge, head], places), (self.first.size,) * 2)


def aggregate(stage: Aggregate, values: Array, attention: Attention, synapses: Synapses | None = None) -> Array:
    sent = _divide_by_root(values.reshape(len(values), stage.heads, -1), attention.column_sums)
    if synapses:
        sums = synapses(attention.synapses(), sent.reshape(-1, sent.shape[2])).reshape(sent.shape)
    else:
        sums, links = sent.copy(), attention.links  # a self-loop's extra weight
        _add_neighbours(links.indptr, links.indices, attention.first, attention.second, sent, sums)
    heads = _divide_by_root(sums, attention.row_sums)
    out: Array = (heads.reshape(len(heads), -1) if stage.is_hidden else heads.sum(1)) + stage.bias
    return out.clip(0, VALUE_MAX) if stage.is_hidden else out


def _divide(values: Array, divisor: Array | int) -> Array:
    rounded: Array = (values + divisor // 2) // divisor
    return rounded


def _divide_by_root(values: Array, sums: Array) -> Array:
    roots = np.sqrt(sums.astype(np.int64) << 2 * _ROOT_BITS).astype(np.int64)  # the exact floor below 2^52
    return _divide(values.astype(np.int64) << _ROOT_BITS, roots[:, :, None])


@kernel
def _add_weight_rows(start: Array, columns: Array, values: Array, weights: Array, sums: Array, squares: Array) -> None:
    for node in range(len(sums)):
        total = sums[node]
        for entry in range(start[node], start[node + 1]):
            value, row = np.int16(values[entry]), weights[columns[entry]]
            squares[node] += value * value
            for channel in range(len(total)):
                total[channel] += np.int16(value * row[channel])


@kernel
def _draw_spikes(values: Array, full: int, keys: Array, seed: int, spikes: Array) -> None:
    for step in range(len(spikes)):
        for node in range(len(values)):
            key, row, fired = mix(mix(keys[node], seed), step), values[node], spikes[step, node, 0]
            for channel in range(len(row)):
                fired[channel] = below(mix(key, channel), full) < row[channel]


@kernel
def _add_neighbours(start: Array, neighbours: Array, first: Array, second: Array, sent: Array, sums: Array) -> None:
    for node in range(len(sums)):
        for neighbour in neighbours[start[node] : start[node + 1]]:
            for head in range(sent.shape[1]):
                weight = first[node, head] + second[neighbour, head]
                for channel in range(sent.shape[2] if weight else 0):
                    sums[node, head, channel] += weight * sent[neighbour, head, channel]
