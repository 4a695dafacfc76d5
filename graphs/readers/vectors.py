"""Reads wide vectors of numbers: a range of columns, or a column with a list in each cell."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.numbers import misfit_cause, read_numbers
from spikeloom.graphs.readers.table import NO_VALUE, DecimalMark, Table, as_text

MAX_VECTOR_SIZE = 2_048
RANGE_MARK = ".."


def column_range(table: Table, name: str) -> range | None:
    """Return the positions that an attribute such as `v1..v28` stands for, or None if it is no range."""
    first, _, last = name.partition(RANGE_MARK)
    if not (first and last) or columns.name_key(name) in map(columns.name_key, table.names):
        return None
    start, end = columns.chosen_columns(table, [first, last], "--attributes")
    if start > end:
        raise InputError(f"{table.origin}: --attributes {name!r} runs backwards; write {last}{RANGE_MARK}{first}")
    return range(start, end + 1)


def require_size(size: int, origin: str) -> None:
    if size > MAX_VECTOR_SIZE:
        raise InputError(f"{origin}: a vector of {size:,} numbers is above the limit of {MAX_VECTOR_SIZE:,}")


def holds_lists(cells: Array) -> bool:
    """Return whether a column's first value is a list of numbers, or the text of one in brackets."""
    lists = (items for items in map(_items, cells[:1_000] if cells.dtype == object else ()) if len(items))
    return not np.isnan(read_numbers(np.array(next(lists, ()), object), DecimalMark(".", True))[0]).all()


def read_vectors(cells: Array, size: int | None, decimal: DecimalMark) -> tuple[Array, dict[int, str]]:
    """Return floats `[rows, size]` with NaN for a missing value, and each bad row's cause.

    Args:
        cells: `[rows]` of lists, or `[rows, size]` of single values. Only those follow the `decimal` mark.
        size: By default that of the first list.
    """
    causes = {}
    if cells.ndim == 1:
        lists = list(map(_items, cells))
        size = size or next(filter(None, map(len, lists)))
        for row, items in enumerate(lists):
            if len(items) != size:
                lists[row] = [None] * size
                if "..." in items:
                    causes[row] = "was shortened with ... when it was saved; save each vector as a whole list"
                elif len(items):
                    causes[row] = f"has {len(items):,} numbers, where the vectors have {size:,}"
                elif not _is_empty(cells[row]):
                    causes[row] = "is no list of numbers in brackets"
        cells = np.fromiter(chain.from_iterable(lists), object, len(lists) * size).reshape(-1, size)
        decimal = DecimalMark(".", True)
    elif size not in (None, cells.shape[1]):
        raise InputError(f"a vector has {cells.shape[1]:,} numbers, where the run's has {size:,}")
    numbers, misfits = (found.reshape(cells.shape) for found in read_numbers(cells.ravel(), decimal))
    numbers = numbers.astype(np.float64)
    for row, place in np.argwhere(~np.isfinite(numbers)).tolist():
        numbers[row, place] = np.nan
        if not _is_empty(cell := cells[row, place]):
            cause = misfit_cause(decimal) if misfits[row, place] else "is not a finite number"
            causes.setdefault(row, f"holds {str(cell)!r}, which {cause}")
    return numbers, causes


def _is_empty(cell: Any) -> bool:
    return cell is None or as_text(cell).lower().strip("[]") in NO_VALUE


def _items(cell: Any) -> Sequence[Any]:
    if isinstance(cell, str):
        text = cell.strip()
        return text[1:-1].replace(",", " ").replace(";", " ").split() if text[:1] + text[-1:] in ("[]", "{}") else ()
    return np.ravel(cell).tolist() if isinstance(cell, list | tuple) or np.ndim(cell) else ()
