"""Reads a table of the attributes of a stream's nodes. Unlike features, they may be text, and may be missing."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import EventColumn, NodeColumns
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.bipartite import kind_column, read_ids
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.event_columns import read_event_column, read_vector_column, warn_of_text
from spikeloom.graphs.readers.features import array_features
from spikeloom.graphs.readers.labels import NO_LABELS, likeliest_nodes
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table
from spikeloom.graphs.readers.vectors import holds_lists, require_size

ARRAY_NAME = "the features"


def read_node_columns(rows: Any, origin: str, graph: Contents, reading: Reading) -> NodeColumns:
    """Read a table with a row for each node, or an array whose rows are numbered nodes, which is one vector."""
    if isinstance(rows, Table):
        return _from_table(rows, graph, reading)
    found = array_features(rows, origin, graph, NO_LABELS, reading)
    require_size(found.count, origin)
    if not sparse.issparse(found.values) and len(found.values) > 1:
        raise InputError(f"{origin}: a stream's nodes have one vector each, so give an array [nodes, dimensions]")
    vectors = found.values.toarray() if sparse.issparse(found.values) else found.values[0]
    return NodeColumns(origin, found.ids, {ARRAY_NAME: EventColumn.of_vectors((), vectors)})


def _from_table(table: Table, graph: Contents, reading: Reading) -> NodeColumns:
    if len(table.columns) < 2 or not len(table):
        raise InputError(f"{table.origin}: attributes of nodes need a column of ids, and at least one other")
    node, *others = likeliest_nodes(table, graph, columns.other_columns(table), 0)
    if others:
        raise InputError(f"{table.origin}: {table.titles([node, *others])} could each be the node; name one 'node'")
    nodes, ids = read_ids(table, node, graph)
    free = columns.other_columns(table, node, kind_column(table, graph))
    if len(ids) < len(table):
        is_copy = pd.DataFrame(dict(enumerate([nodes, *(table.columns[n].astype(str) for n in free)]))).duplicated()
        table.refuse_any(
            (pd.Series(nodes).duplicated() & ~is_copy).to_numpy(),
            lambda row: f"node {ids[nodes[row]]!r} has other attributes in an earlier row; keep one row for each node",
        )
        table = table.take(np.unique(nodes, return_index=True)[1])
    found = {}
    for place in free:
        name = table.names[place] if table.names and table.names[place] else f"column {place + 1}"
        if name in found:
            raise InputError(f"{table.origin}: two columns are named {name!r}")
        if holds_lists(table.columns[place]):
            found[name] = read_vector_column(table, [place], None)
        else:
            found[name] = read_event_column(table, place, always_numbers=bool(reading.earlier))
            if not reading.earlier:
                warn_of_text(table, found[name], reading)
    return NodeColumns(table.origin, ids if len(ids) < len(nodes) else ids[nodes], found)
