"""The command `export-graph`, which writes the edges that GSAT's attention keeps."""

import networkx
import numpy as np
import pandas as pd

from spikeloom.base.errors import InputError
from spikeloom.commands.converting import open_converted
from spikeloom.reporting.attention import attention_stages
from spikeloom.reporting.tables import write_table
from spikeloom.runs.folder import PathLike, as_path
from spikeloom.runs.outputs import has_header, writing
from spikeloom.runs.summary import summarise
from spikeloom.sim.executor import execute


def export_graph(
    run: PathLike, out: PathLike | None = None, *, layer: int = 1, overwrite: bool = False
) -> networkx.DiGraph:
    """Return the edges that a GSAT layer's attention keeps, each from a node to a neighbour that it reads.

    Args:
        out: A CSV file to write, with the columns source, target, weight and heads.
        layer: Counted from 1.
        overwrite: Replace what `out` holds.

    Returns:
        Every node, and no self-loop. An edge's `weight` is its normalised attention, averaged over all heads, and
        `heads` counts those that keep it. The graph's own attribute `summary` is the run's.
    """
    opened = open_converted(run)
    source = opened.data.whole
    stages = attention_stages(opened.network)
    if not stages:
        raise InputError(f"{opened.path}: has no attention; only a run of --model gsat learns a graph")
    if not 1 <= layer <= len(stages):
        raise InputError(f"layer = {layer}: the network has layers 1 to {len(stages)}")
    opened.require_writable(out, has_header(("source", "target", "weight", "heads")), overwrite)
    (batch,) = execute(opened.network, source, np.arange(len(source.ids)))
    attention = stages[layer - 1].attention(batch)
    nodes, neighbours, weights = attention.edges()
    normalised = weights / np.sqrt(attention.row_sums[nodes] * attention.column_sums[neighbours])
    ids = np.array(source.ids, object)
    table = pd.DataFrame({"source": ids[nodes], "target": ids[neighbours], "weight": normalised.mean(1)})
    table = table.assign(heads=np.count_nonzero(weights, 1))[weights.any(1) & (nodes != neighbours)]
    if out is not None:
        with writing(as_path(out), overwrite) as scratch:
            write_table(scratch, table, decimals=6)
    graph = networkx.from_pandas_edgelist(table, edge_attr=True, create_using=networkx.DiGraph)
    graph.add_nodes_from(ids)
    graph.graph["summary"] = summarise(opened)
    return graph
