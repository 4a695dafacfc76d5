"""How sparse a network's attention is, and its work beside a GAT's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.aggregation import Aggregate, Attention
from spikeloom.conversion.stages.stage import Batch

# For each edge and head, a GAT adds two scores, applies LeakyReLU and exp, adds to a sum and divides by it.
_GAT_OPS_PER_EDGE = 5


def attention_stages(network: Network) -> list[Aggregate]:
    return [stage for stage in network.stages if isinstance(stage, Aggregate)]


def attention_findings(
    network: Network, batch: Batch, operations: Callable[[], Sequence[dict[str, Any]]]
) -> dict[str, Any] | None:
    """Return the report's figures on attention, or None without any.

    `batch` holds the whole graph, and `operations` gives the report's rows of work.
    """
    stages = attention_stages(network)
    if not stages:
        return None
    own = dict.fromkeys(("projection", "attention", "aggregation"), 0.0)
    for row in operations():
        part = row["stage"].split()[-1]
        own[part if part in own else "attention"] += row["work"].get("graded", 0)
        own["attention"] += sum(row["work"].get(kind, 0) for kind in ("binary", "host", "updates"))

    # An estimate for a GAT of the same size, whose projections meet the same zeros.
    gat = {"projection": own["projection"], "attention": 0.0, "aggregation": 0.0}
    edges_per_node = batch.source.graph.links.nnz / len(batch.nodes)
    for stage in stages:
        channels = batch.signals[stage.source].shape[1]
        gat["attention"] += 2 * channels + _GAT_OPS_PER_EDGE * edges_per_node * stage.heads
        gat["aggregation"] += edges_per_node * channels
    layers = [sparsity(stage.attention(batch)) for stage in stages]
    return {"layers": layers, "operations": own, "gat_operations": gat}


def sparsity(attention: Attention) -> dict[str, Any]:
    """Measure how much of a layer's attention is zero.

    Self-loops are left out. A dead head has removed every edge, and counts in `zero_share` only if all are.
    """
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
