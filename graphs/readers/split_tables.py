"""Reads the table that `--split` names."""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.ids import positions
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.bipartite import kind_column, read_ids
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.given_split import split_columns, table_split
from spikeloom.graphs.readers.labels import likeliest_nodes, with_header
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table

SPLIT_ROLES = columns.NODE, columns.name_tiers("split part set subset partition fold")
_FORM = "a split is a table of each node and its part: train, validation or test"


class NamedSplit(NamedTuple):
    """A split from a table: the ids in each part, and the table's name for messages."""

    split: dict[str, Array]
    origin: str


def read_split_table(table: Table, graph: Contents, ids: Array, labels: Array, reading: Reading) -> NamedSplit:
    """Read a table of nodes and their parts. `ids` and `labels` are those of all nodes in the graph."""
    if not len(table) or len(table.columns) < 2:
        raise InputError(f"{table.origin}: {_FORM}")
    if not split_columns(table, range(len(table.columns))):
        table = with_header(table, graph, reading)
    free = columns.other_columns(table, kind_column(table, graph))
    parts = split_columns(table, free) or [n for n in free if n not in likeliest_nodes(table, graph, free)[:1]][-1:]
    nodes = likeliest_nodes(table, graph, [column for column in free if column not in parts])
    if len(nodes) != 1:
        cause = f"{table.titles(nodes)} could each be the node; name one 'node'" if nodes else "has no column of nodes"
        raise InputError(f"{table.origin}: {cause}; {_FORM}")
    reading.note_unused(table.origin, [table.title(column) for column in free if column not in nodes + parts])
    codes, names = read_ids(table, nodes[0], graph)
    split = table_split(table, parts, names[codes])
    listed = np.concatenate(list(split.values()))
    if not len(listed):
        raise InputError(f"{table.origin}: {table.titles(parts)} is empty, or gives no node a part; {_FORM}")
    places = positions(ids, listed)
    if (places < 0).all():
        found = f"its rows are for {examples(names)} and the nodes are {examples(ids)}"
        raise InputError(f"{table.origin}: puts no node of the graph in a part; {found}; {_FORM}")
    if (places < 0).any():
        unknown = listed[places < 0]
        reading.warn(table.origin, f"the graph lacks {counted(len(unknown), 'node')} of it ({examples(unknown)})")
    left_out = np.setdiff1d(np.flatnonzero(labels != UNLABELLED), places)
    if len(left_out) and len(split.get("train", ())) and len(split.get("test", ())):
        reading.warn(
            table.origin, f"puts {counted(len(left_out), 'labelled node')} in no part ({examples(ids[left_out])})"
        )
    return NamedSplit(split, table.origin)
