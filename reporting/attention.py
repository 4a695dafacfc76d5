"""How sparse a network's attention is, and the work of its host stages beside a GAT's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.graph_stages import Aggregate, Encode, Project
from spikeloom.conversion.network import Network
from spikeloom.sim.executor import Batch
from spikeloom.sim.graph_host import Attention

# For each edge and head, a GAT adds two scores, applies LeakyReLU and exp, adds to a sum and divides by it.
_GAT_OPS_PER_EDGE = 5
# A row sum, a column sum, and the weight itself.
_ADDITIONS_PER_EDGE = 3


def attentions(network: Network, batch: Batch, links: scipy.sparse.csr_matrix) -> Iterator[tuple[Aggregate, Attention]]:
    for stage in network.stages:
        if isinstance(stage, Aggregate):
            yield stage, Attention(batch.signals[stage.spikes], links)


def sparsity(attention: Attention) -> dict[str, Any]:
    """Self-loops are left out. A dead head has removed every edge, and counts in `zero_share` only if all are."""
    nodes, neighbours, weights = attention.edges()
    is_zero = weights[nodes != neighbours] == 0
    by_head = is_zero.sum(0) / max(len(is_zero), 1)
    return {
        "edges": len(is_zero),
        "zero_share": float(by_head[by_head < 1].mean()) if (by_head < 1).any() else 1.0,
        "by_head": by_head.tolist(),
        "dead_heads": int(np.sum(by_head == 1)),
        "removed_in_every_head": int(is_zero.all(1).sum()) / max(len(is_zero), 1),
    }


def host_work(network: Network, batch: Batch, links: scipy.sparse.csr_matrix) -> dict[str, dict[str, float]]:
    """By stage name, the operations on the whole graph. Those that multiply are graded."""
    work: dict[str, dict[str, float]] = {}
    for stage in network.stages:
        if isinstance(stage, Project):
            work[stage.name] = {
                "graded": _products(stage, batch.signals[stage.source]) + batch.signals[stage.name].size
            }
        elif isinstance(stage, Encode):
            work[stage.name] = {"host": stage.steps * int(np.count_nonzero(batch.signals[stage.source] > 0))}
    for stage, attention in attentions(network, batch, links):
        values, weights = batch.signals[stage.source], attention.edges()[2]
        products = int(np.count_nonzero(weights)) * values.shape[1] // stage.heads
        work[stage.name] = {"graded": products + 2 * values.size, "host": _ADDITIONS_PER_EDGE * weights.size}
    return work


def gat_operations(network: Network, batch: Batch, links: scipy.sparse.csr_matrix) -> dict[str, int]:
    """An estimate for a GAT of the same size whose projections meet the same zeros."""
    counts = dict.fromkeys(("projection", "attention", "aggregation"), 0)
    for stage in network.stages:
        if isinstance(stage, Project):
            counts["projection"] += _products(stage, batch.signals[stage.source]) + batch.signals[stage.name].size
        elif isinstance(stage, Aggregate):
            values = batch.signals[stage.source]
            counts["attention"] += 2 * values.size + _GAT_OPS_PER_EDGE * links.nnz * stage.heads
            counts["aggregation"] += links.nnz * values.shape[1]
    return counts


def _products(stage: Project, values: Any) -> int:
    nonzero: Array = values.getnnz(0) if scipy.sparse.issparse(values) else np.count_nonzero(values, 0)
    return int(nonzero.astype(np.int64) @ np.count_nonzero(stage.weights, 1))
