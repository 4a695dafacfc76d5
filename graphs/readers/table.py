"""A table from any source that can name its rows in messages, and functions on columns of text."""

import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import listed

NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})


class DecimalMark(NamedTuple):
    """The mark that is expected in numbers, if any is.

    Unless it `is_certain`, a number may have the other mark, but none may depend on a thousands separator.
    """

    mark: str | None
    is_certain: bool = False


@dataclass(frozen=True)
class Table:
    """Columns of equal length.

    Attributes:
        names: Empty without a header.
        locate: Turns a row into words such as "line 7".
        separator: That of a table that was read from text.
        decimal: How its numbers are written, if that has been decided.
    """

    origin: str
    names: tuple[str, ...]
    columns: list[Array]
    locate: Callable[[int], str] = "row {}".format
    separator: str | None = None
    decimal: DecimalMark | None = None

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names and self.names[column] else f"column {column + 1}"

    def titles(self, columns: Iterable[int]) -> str:
        return listed([self.title(column) for column in columns])

    def cell(self, row: int, column: int) -> str:
        return str(texts(self.columns[column][row : row + 1])[0])

    def with_column(self, column: int, cells: Array) -> "Table":
        return replace(self, columns=[*self.columns[:column], cells, *self.columns[column + 1 :]])

    def take(self, rows: Array) -> "Table":
        return replace(self, columns=[cells[rows] for cells in self.columns], locate=lambda row: self.locate(rows[row]))

    def refuse_any(self, wrong: Array, cause: Callable[[int], str]) -> None:
        """Raise for the first row that is `wrong`, if any is."""
        if wrong.any():
            row = int(wrong.argmax())
            raise self.error(row, cause(row))

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.origin}, {self.locate(int(row))}: {cause}")


def frame_table(frame: Any, origin: str, locate: Callable[[int], str] = "row {}".format) -> Table:
    """Convert a pandas frame to a table. Rows count from 0, as `iloc` does."""
    columns = []
    for _, series in frame.items():
        if isinstance(series.dtype, pd.DatetimeTZDtype):
            series = series.dt.tz_convert(None)
        # Nullable integers would otherwise pass through floats, which merges large ids.
        columns.append(series.to_numpy(dtype=None if isinstance(series.dtype, np.dtype) else object))
    unnamed = list(frame.columns) == list(range(len(columns)))
    return Table(origin, () if unnamed else tuple(str(name).strip() for name in frame.columns), columns, locate)


def as_text(value: object) -> str:
    """Convert an id or a label to text. A whole float becomes its integer, as ids turn to floats in a pandas join."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def distinct_text(column: Array) -> tuple[Array, Array]:
    """Return a code for each row, and the distinct texts that they index. A missing value is the empty text."""
    try:
        codes, values = _factorize_runs(column) if column.dtype == object else pd.factorize(column)
    except (TypeError, ValueError):  # lists and the like cannot be hashed
        codes, values = pd.factorize(np.array(list(map(str, column)), dtype=object))
    if column.dtype.kind in "iu":
        return codes, np.array(list(map(str, values.tolist())), dtype=object)
    spellings = list(map(as_text, values))
    if (codes < 0).any():
        spellings.append("")
    merged, distinct = pd.factorize(np.array(spellings, dtype=object))
    return merged[codes], distinct


def _factorize_runs(column: Array) -> tuple[Array, Array]:
    """Factorize only the first of each run of equal cells. Comparing neighbours is ten times faster than hashing."""
    starts = np.ones(len(column), dtype=bool)
    with suppress(TypeError):  # pandas' NA has no truth value
        starts[1:] = column[1:] != column[:-1]
    codes, values = pd.factorize(column[starts])
    return codes[np.cumsum(starts) - 1], values


def texts(column: Array) -> Array:
    codes, distinct = distinct_text(column)
    cells: Array = distinct[codes]
    return cells
