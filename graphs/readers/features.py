"""Reads the user's features, from a table keyed by id or an array whose rows are numbered nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples, listed
from spikeloom.graphs.dataset import NodeFeatures
from spikeloom.graphs.ids import numbered_ids, positions
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.bipartite import kind_column, read_ids, spell_ids
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.given_split import split_columns, table_split
from spikeloom.graphs.readers.labels import Labels, likeliest_nodes
from spikeloom.graphs.readers.leaks import label_copies
from spikeloom.graphs.readers.numbers import parse_numbers
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, distinct_text
from spikeloom.graphs.readers.unpacking import unreadable

_LARGEST = float(np.finfo(np.float32).max)
_FLOAT32_RESOLUTION = 1e-4  # of a column's size: a smaller range would keep under a thousand levels


@dataclass(frozen=True)
class FeatureRows:
    """Features in the source's own order of rows.

    Attributes:
        values: Dense `[steps, rows, columns]`, or sparse `[rows, columns]`.
        kept: The columns to use, if not all.
        count: With `left_out`, as in `Schema`.
        split: As in `Contents`.
    """

    origin: str
    values: Any
    ids: Array
    count: int
    left_out: tuple[str, ...]
    names: tuple[str, ...] = ()
    kept: Array | None = None
    split: dict[str, Array] = field(default_factory=dict)

    def for_nodes(self, ids: Array, reading: Reading) -> NodeFeatures:
        rows = positions(self.ids, ids)
        known = rows >= 0
        if not known.any():
            raise InputError(
                f"{self.origin}: no row belongs to a node of the graph; the rows are for {examples(self.ids)} "
                f"and the nodes are {examples(ids)}"
            )
        spare = len(self.ids) - int(known.sum())
        if spare:
            reading.note(self.origin, f"not used, as they match no node: {counted(spare, 'row')}")
        if not sparse.issparse(self.values):
            return NodeFeatures(self.values, known, self.names, self.origin, rows, self.kept)  # a file stays on disk
        values = self.values if self.kept is None else self.values[:, self.kept]
        blank = sparse.csr_matrix((1, values.shape[1]), dtype=values.dtype)  # what row -1 finds
        return NodeFeatures(sparse.vstack([values, blank], "csr")[rows], known, self.names, self.origin)


def load_array(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # type: ignore[no-untyped-call,no-any-return,unused-ignore]
    except OSError as error:
        raise unreadable(path, error) from None
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not a whole .npy array of numbers: {error}") from None


def array_features(array: Any, origin: str, graph: Contents, labels: Labels, reading: Reading) -> FeatureRows:
    """Read features from an array, in which row i belongs to `graph.row_ids[i]`, or to the id "i"."""
    if array.ndim not in (2, 3) or not np.prod(array.shape) or array.dtype.kind not in "biuf":
        raise InputError(
            f"{origin}: features must be numbers of shape [nodes, dimensions] or [steps, nodes, dimensions], "
            f"not {array.dtype} of shape {list(array.shape)}"
        )
    rows, count = array.shape[-2:]
    ids = spell_ids(numbered_ids(rows), graph, origin) if graph.row_ids is None else graph.row_ids
    if len(ids) != rows:
        raise InputError(f"{origin}: {rows:,} rows of features for {len(ids):,} nodes")
    if sparse.issparse(array):
        values = sparse.csr_matrix(array)
        steps = [values]
    else:
        values = array if array.ndim == 3 else array[None]
        steps = list(values)
    titles = [f"column {column + 1}" for column in range(count)]
    copies = _copies(origin, steps, titles, ids, count, replace(labels, title=""), reading)
    kept = np.setdiff1d(np.arange(count), copies) if copies else None
    left_out = tuple(titles[column] for column in copies)
    for step, matrix in enumerate(steps):
        wrong = _first_not_finite(matrix, copies)
        if wrong:
            place = f"row {wrong[0]}, column {wrong[1]}"
            place = f"step {step}, {place}" if array.ndim == 3 else place
            raise InputError(f"{origin}, {place}: the feature is {matrix[wrong]}, not a finite float32")
    if sparse.issparse(values):
        values = values.astype(_precision(values[:, values.getnnz(axis=0) == rows].toarray(), reading))
    elif reading.rules.float32_features and values.dtype.kind in "iu" and values.itemsize > 2:
        values = values.astype(np.float32)
    return FeatureRows(origin, values, ids, count, left_out, kept=kept)


def table_features(table: Table, graph: Contents, labels: Labels, reading: Reading) -> FeatureRows:
    """Read features from a table with a row for each node, leaving out text, labels and split columns."""
    if len(table.columns) < 2 or not len(table):
        raise InputError(f"{table.origin}: features need a column of node ids and at least one of numbers")
    first_node = labels.node_column if labels.origin == table.origin else 0
    node, *rivals = likeliest_nodes(table, graph, columns.other_columns(table), first_node)
    if rivals and labels.origin == table.origin:
        node = labels.node_column
    elif rivals:
        raise InputError(f"{table.origin}: {table.titles([node, *rivals])} could each be the node; name one 'node'")
    nodes, ids = read_ids(table, node, graph)
    first = np.unique(nodes, return_index=True)[1]
    free = columns.other_columns(table, node, kind_column(table, graph))
    chosen = (reading.settings.label_columns or ())[1::2]
    answers = {"label", "labels", "nodelabel", "class", *map(columns.name_key, chosen)}
    named = [column for column in free if table.names and columns.name_key(table.names[column]) in answers]
    splits = split_columns(table, free) if reading.earlier is None else []
    free = [column for column in free if column not in named and column not in splits]
    parsed = dict(zip(free, parse_numbers(table, free), strict=True))
    used = [column for column in free if not _is_text(table.columns[column], parsed[column])]
    if not used:
        raise InputError(f"{table.origin}: no column holds numbers; {columns.list_columns(table)}")
    not_numbers = sorted({*free, *named} - {*used})
    if not_numbers:
        reading.warn(table.origin, f"labels and text are not features; left out {table.titles(not_numbers)}")

    matrix = np.stack([parsed[column] for column in used], axis=1)
    titles = [table.title(column) for column in used]
    if not table.names and labels.origin != table.origin:  # a position says nothing about another file
        labels = replace(labels, title="")
    count = 0 if table.names else len(table.columns)
    copies = _copies(table.origin, [matrix[first]], titles, ids, count, labels, reading)
    left_out = (*(titles[n] for n in copies), *map(table.title, named + splits))
    matrix = np.delete(matrix, copies, axis=1)
    used = np.delete(used, copies).tolist()
    _require_finite(table, used, matrix)
    advice = "keep one row per node, or give features per step as a .npy array [steps, nodes, dimensions]"
    table.refuse_any(
        (matrix != matrix[first[nodes]]).any(axis=1),
        lambda row: f"node {ids[nodes[row]]!r} has other features in {table.locate(int(first[nodes[row]]))}; {advice}",
    )
    values: Array = matrix[None, first].astype(_precision(matrix, reading))
    names = tuple(table.names[column] for column in used) if table.names else ()
    return FeatureRows(table.origin, values, ids, count, left_out, names, split=table_split(table, splits, ids[nodes]))


def _copies(
    origin: str, steps: Iterable[Any], titles: list[str], ids: Array, count: int, labels: Labels, reading: Reading
) -> list[int]:
    """Find the columns that hold the labels. For a stored run, these are the ones that did when it was trained."""
    found: set[int] = set()
    if reading.earlier is None:
        rows = positions(ids, labels.ids)
        suspects = [column for column, title in enumerate(titles) if title == labels.title]
        for matrix in steps:
            found |= label_copies(matrix, rows[rows >= 0], labels.codes[rows >= 0], suspects)
    elif count == reading.earlier.feature_count:
        left_out = set(map(str.casefold, reading.earlier.left_out))
        found = {column for column, title in enumerate(titles) if title.casefold() in left_out}
    copies = sorted(found)
    if len(copies) == len(titles):
        raise InputError(f"{origin}: every column only repeats the labels; pass others, or --features diffusion")
    if copies:
        reading.warn(
            origin, f"the labels and their copies are not features; left out {listed([titles[n] for n in copies])}"
        )
    return copies


def _first_not_finite(matrix: Any, ignored: list[int]) -> tuple[int, int] | None:
    if -_LARGEST <= float(matrix.min()) <= float(matrix.max()) <= _LARGEST:
        return None
    if sparse.issparse(matrix):
        entries = matrix.tocoo()
        places = np.column_stack([entries.row, entries.col])[~(np.abs(entries.data) <= _LARGEST)]
    else:
        places = np.argwhere(~(np.abs(matrix.astype(np.float64)) <= _LARGEST))
    places = places[~np.isin(places[:, 1], ignored)]
    return (int(places[0, 0]), int(places[0, 1])) if len(places) else None


def _require_finite(table: Table, used: list[int], matrix: Array) -> None:
    wrong = _first_not_finite(matrix, [])
    if wrong:
        text = table.cell(wrong[0], used[wrong[1]])
        cause = f"is {text!r}, not a finite number" if text else "is missing or NaN"
        raise table.error(wrong[0], f"the feature {table.title(used[wrong[1]])} {cause}; fill it in or remove the row")


def _precision(matrix: Array, reading: Reading) -> type:
    """Choose float32, or float64 if a column varies too little for its magnitude, as Unix times do."""
    if reading.rules.float32_features:
        return np.float32
    high = matrix.max(axis=0).astype(np.float64)
    spread = high - matrix.min(axis=0)
    return np.float64 if ((spread > 0) & (spread < _FLOAT32_RESOLUTION * np.abs(high))).any() else np.float32


def _is_text(cells: Array, numbers: Array) -> bool:
    if not np.isnan(numbers).all() or cells.dtype.kind == "f":
        return False
    return not any(text.lower() == "nan" for text in distinct_text(cells)[1])
