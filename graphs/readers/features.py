"""The user's features, from a table keyed by id or an array whose rows are numbered nodes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import NodeFeatures
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.files import unreadable
from spikeloom.graphs.readers.labels import read_ids
from spikeloom.graphs.readers.numbers import parse_numbers
from spikeloom.graphs.readers.table import Findings, Table, counted, distinct_text, examples

_LARGEST = float(np.finfo(np.float32).max)


def load_array(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # type: ignore[no-untyped-call,no-any-return,unused-ignore]
    except OSError as error:
        raise unreadable(path, error) from None
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not a whole .npy array of numbers: {error}") from None


def array_features(array: Any, origin: str, ids: Array, row_ids: Array | None, findings: Findings) -> NodeFeatures:
    """Row i belongs to `row_ids[i]`, or to the id "i"."""
    if array.ndim not in (2, 3) or not np.prod(array.shape) or array.dtype.kind not in "biuf":
        raise InputError(
            f"{origin}: features must be numbers of shape [nodes, dimensions] or [steps, nodes, dimensions], "
            f"not {array.dtype} of shape {list(array.shape)}"
        )
    if sparse.issparse(array):
        entries = array.tocoo()
        for entry in np.flatnonzero(~(np.abs(entries.data.astype(np.float64)) <= _LARGEST))[:1]:
            raise _not_finite(origin, f"row {entries.row[entry]}, column {entries.col[entry]}", entries.data[entry])
        values = sparse.csr_matrix(array, dtype=np.float32)
    else:
        values = array if array.ndim == 3 else array[None]
        for step, matrix in enumerate(values):
            if not -_LARGEST <= float(matrix.min()) <= float(matrix.max()) <= _LARGEST:
                row, column = np.argwhere(~(np.abs(matrix.astype(np.float64)) <= _LARGEST))[0]
                place = f"step {step}, " * (array.ndim == 3) + f"row {row}, column {column}"
                raise _not_finite(origin, place, matrix[row, column])
    if row_ids is None:
        row_ids = numbered_ids(values.shape[-2])
    elif len(row_ids) != values.shape[-2]:
        raise InputError(f"{origin}: {values.shape[-2]:,} rows of features for {len(row_ids):,} nodes")
    return _align(values, row_ids, ids, (), origin, findings)


def table_features(table: Table, ids: Array, label: tuple[str, ...], findings: Findings) -> NodeFeatures:
    """`label` may name a column that holds the labels, besides those with a label's usual name."""
    if len(table.columns) < 2 or not len(table):
        raise InputError(f"{table.origin}: features need a column of node ids and at least one of numbers")
    node = columns.find_column(table, columns.NODE, "node", "keep one") or 0
    nodes, row_ids = read_ids(table, node)
    answers = {"label", "labels", "nodelabel", "class", *map(columns.name_key, label)}
    leaks = [column for column, name in enumerate(table.names) if columns.name_key(name) in answers]
    free = columns.other_columns(table, node, *leaks)
    parsed = dict(zip(free, parse_numbers(table, free), strict=True))
    used = [column for column in free if not _is_text(table.columns[column], parsed[column])]
    if not used:
        raise InputError(f"{table.origin}: no column holds numbers; {columns.list_columns(table)}")
    if left_out := sorted({*free, *leaks} - {*used}):
        titles = ", ".join(map(table.title, left_out))
        findings.warnings.append(f"{table.origin}: labels and text are not features; left out {titles}")

    matrix = np.stack([parsed[column] for column in used], axis=1)
    if (wrong := np.argwhere(~(np.abs(matrix) <= _LARGEST))).size:
        row, column = wrong[0, 0], used[wrong[0, 1]]
        (text,) = distinct_text(table.columns[column][row : row + 1])[1]
        cause = f"is {text!r}, not a finite number" if text else "is missing or NaN"
        raise table.error(row, f"the feature {table.title(column)} {cause}; fill it in or remove the row")
    first = np.unique(nodes, return_index=True)[1]
    if (clash := np.flatnonzero((matrix != matrix[first[nodes]]).any(axis=1))).size:
        row = clash[0]
        raise table.error(
            row,
            f"node {row_ids[nodes[row]]!r} has other features in {table.locate(int(first[nodes[row]]))}; "
            "keep one row per node, or give features per step as a .npy array [steps, nodes, dimensions]",
        )
    names = tuple(table.names[column] for column in used) if table.names else ()
    return _align(matrix[None, first].astype(np.float32), row_ids, ids, names, table.origin, findings)


def numbered_ids(count: int) -> Array:
    return np.array(list(map(str, range(count))), dtype=object)


def _not_finite(origin: str, place: str, value: float) -> InputError:
    return InputError(f"{origin}, {place}: the feature is {value}, not a finite float32")


def _is_text(cells: Array, numbers: Array) -> bool:
    if not np.isnan(numbers).all() or cells.dtype.kind == "f":
        return False
    return not any(text.lower() == "nan" for text in distinct_text(cells)[1])


def _align(
    values: Any, row_ids: Array, ids: Array, names: tuple[str, ...], origin: str, findings: Findings
) -> NodeFeatures:
    rows = pd.Index(row_ids, dtype=object).get_indexer(pd.Index(ids, dtype=object))
    known = rows >= 0
    if not known.any():
        raise InputError(
            f"{origin}: no row belongs to a node of the graph; the rows are for {examples(row_ids)} "
            f"and the nodes are {examples(ids)}"
        )
    if spare := len(row_ids) - int(known.sum()):
        findings.notes.append(f"{origin}: not used, as they match no node: {counted(spare, 'row')}")
    if sparse.issparse(values):
        blank = sparse.csr_matrix((1, values.shape[1]), dtype=np.float32)  # what row -1 finds
        return NodeFeatures(sparse.vstack([values, blank], "csr")[rows], known, names, origin)
    return NodeFeatures(values, known, names, origin, rows)  # a mapped file stays on disk
