"""The stage that sums each node's neighbours, weighted by spike counts."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import VALUE_MAX, divide, freeze
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.stage import LOGITS, Batch, LastStage, Shape, SparseProduct, Work, layer_title
from spikeloom.kernels.compiling import kernel

_ROOT_BITS = 8
_ADDITIONS_PER_EDGE = 3  # a row sum, a column sum, and the weight itself


class Attention:
    """GSAT's edge weights, counted from spikes `[steps, nodes, 1, 2 · heads]`. `links` includes every self-loop."""

    def __init__(self, spikes: Array, links: scipy.sparse.csr_matrix) -> None:
        counts = spikes[:, :, 0].sum(0, np.int32)
        self.links = links
        self.first = counts[:, ::2].copy()
        self.second = counts[:, 1::2].copy()
        self.row_sums = np.diff(links.indptr)[:, None] * self.first + links @ self.second + 1
        self.column_sums = np.bincount(links.indices)[:, None] * self.second + links.T @ self.first + 1

    def edges(self) -> tuple[Array, Array, Array]:
        """Return every edge's node and neighbour, and the weights `[edges, heads]`."""
        nodes = np.repeat(np.arange(len(self.first)), np.diff(self.links.indptr))
        neighbours = self.links.indices
        weights = self.first[nodes] + self.second[neighbours] + (nodes == neighbours)[:, None]
        return nodes, neighbours, weights

    def synapses(self) -> scipy.sparse.csr_matrix:
        """Return the weights as a sparse matrix between (node, head) pairs. A removed edge has no entry."""
        nodes, neighbours, weights = self.edges()
        heads = weights.shape[1]
        edge, head = np.nonzero(weights)
        rows = nodes[edge] * heads + head
        columns = neighbours[edge].astype(np.int64) * heads + head
        return scipy.sparse.csr_matrix((weights[edge, head], (rows, columns)), (self.first.size, self.first.size))


@stored("aggregate")
@dataclass(frozen=True, eq=False)
class Aggregate(LastStage):
    """Sums the values of a node and its neighbours, head by head, weighted by two spike counts for each head.

        a[i, j] = first count of i + second count of j, and one more if i is j
        out[i]  = round(Σ a[i, j] · round(source[j] / sqrt(column sum j)) / sqrt(row sum i)) + bias

    An edge whose weight is zero is not visited. A hidden stage joins the heads and keeps what is positive.
    Any other adds the heads up, and gives the logits.
    """

    name: str
    source: str
    spikes: str
    heads: int
    bias: Array
    is_hidden: bool
    scale: float

    reads_whole_graph = True
    sums_over_edges = True

    def __post_init__(self) -> None:
        freeze(self.bias, np.int64, 1, f"the bias of {self.name}")

    @property
    def output(self) -> str:
        return self.name if self.is_hidden else LOGITS

    def check(self, shapes: dict[str, Shape]) -> None:
        joined = len(self.bias) if self.is_hidden else len(self.bias) * self.heads
        spikes = shapes.get(self.spikes, Shape(None))
        if shapes.get(self.source) != Shape(joined) or spikes.channels != 2 * self.heads:
            raise ValueError(f"{self.name} does not fit the stages before it")
        shapes[self.output] = Shape(len(self.bias))

    def attention(self, batch: Batch) -> Attention:
        return Attention(batch.signals[self.spikes], batch.source.graph.links)

    def run(self, batch: Batch) -> None:
        values = batch.signals[self.source]
        batch.signals[self.output] = self.aggregate(values, self.attention(batch), batch.sparse_product)

    def aggregate(self, values: Array, attention: Attention, product: SparseProduct | None = None) -> Array:
        sent = _divide_by_root(values.reshape(len(values), self.heads, -1), attention.column_sums)
        if product:
            sums = product(attention.synapses(), sent.reshape(-1, sent.shape[2])).reshape(sent.shape)
        else:
            sums = sent.copy()  # a self-loop's extra weight
            links = attention.links
            _add_neighbours(links.indptr, links.indices, attention.first, attention.second, sent, sums)
        heads = _divide_by_root(sums, attention.row_sums)
        if self.is_hidden:
            joined: Array = heads.reshape(len(heads), -1) + self.bias
            return joined.clip(0, VALUE_MAX)
        logits: Array = heads.sum(1) + self.bias
        return logits

    def count(self, batch: Batch) -> list[Work]:
        values = batch.signals[self.source]
        weights = self.attention(batch).edges()[2]
        products = int(np.count_nonzero(weights)) * values.shape[1] // self.heads
        amounts = {"graded": products + 2 * values.size, "host": _ADDITIONS_PER_EDGE * weights.size}
        place = "Lava synapses, scaled on the host" if batch.sparse_product else "host"
        return [Work(layer_title(self.name, "aggregation"), place, amounts)]


def _divide_by_root(values: Array, sums: Array) -> Array:
    roots = np.sqrt(sums.astype(np.int64) << 2 * _ROOT_BITS).astype(np.int64)  # the exact floor below 2^52
    return divide(values.astype(np.int64) << _ROOT_BITS, roots[:, :, None])


@kernel
def _add_neighbours(start: Array, neighbours: Array, first: Array, second: Array, sent: Array, sums: Array) -> None:
    for node in range(len(sums)):
        for neighbour in neighbours[start[node] : start[node + 1]]:
            for head in range(sent.shape[1]):
                weight = first[node, head] + second[neighbour, head]
                for channel in range(sent.shape[2] if weight else 0):
                    sums[node, head, channel] += weight * sent[neighbour, head, channel]
