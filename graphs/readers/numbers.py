"""Parses numbers as people write them: with a decimal point or comma, and with or without grouped thousands."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.graphs.readers.table import Table, distinct_text

_GROUPING_SPACE = r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))"
_LEDGER_NEGATIVE = r"^\((.+)\)$|^(.+)-$"
_POINT_STYLE = r"[-+]?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d*)?|[^,]*"
_COMMA_STYLE = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?|[^.,]*,?[^.,]*"


def parse_numbers(table: Table, columns: Sequence[int]) -> list[Array]:
    """Parse each column as int64 or float64, with NaN for a cell that is not a number."""
    plain = [numbers for column in columns if (numbers := _plain(table.columns[column])) is not None]
    if len(plain) == len(columns) and not (table.semicolons and all(map(_could_be_thousands, plain))):
        return plain

    spelled = {column: _spelling(table.columns[column]) for column in columns}
    decimal_comma = _has_decimal_comma(table, spelled)
    parsed = []
    for codes, texts in spelled.values():
        grouping = "." if decimal_comma else ","
        bare = texts.str.replace(grouping, "", regex=False).str.replace(",", ".", regex=False)
        bare = bare.where(texts.str.fullmatch(_COMMA_STYLE if decimal_comma else _POINT_STYLE), "")
        bare = bare.str.replace(r"^([^e]+?) ?%$", r"\1e-2", regex=True)
        numeric = pd.to_numeric(bare, errors="coerce").notna()
        numbers = _plain(bare.where(numeric, "nan").to_numpy(dtype=object))
        parsed.append(np.full(len(codes), np.nan) if numbers is None else numbers[codes])
    return parsed


def _plain(cells: Array) -> Array | None:
    if cells.dtype.kind in "biu":
        return cells.astype(np.int64, copy=False)
    if cells.dtype.kind in "mM":
        return np.full(len(cells), np.nan)
    with suppress(ValueError, TypeError, OverflowError):
        floats = cells.astype(np.float64, copy=False)
        if cells.dtype == object and (np.abs(floats) >= 2**53).any():
            with suppress(ValueError, TypeError, OverflowError):
                return cells.astype(np.int64)  # nanoseconds need more digits than a float has
        return floats
    return None


def _could_be_thousands(numbers: Array) -> bool:
    """Return whether the points could group thousands. One value such as 0.5 shows that they do not."""
    fractions = np.abs(numbers[numbers != np.rint(numbers)])
    return bool(((fractions > 1) & (fractions < 1_000) & (fractions.round(3) == fractions)).all())


def _spelling(cells: Array) -> tuple[Array, pd.Series]:
    codes, distinct = distinct_text(cells)
    texts = pd.Series(distinct, dtype=object).str.normalize("NFKC").str.lower()
    texts = texts.str.replace("−", "-", regex=False).str.replace(_LEDGER_NEGATIVE, r"-\1\2", regex=True)
    texts = texts.str.replace(_GROUPING_SPACE, "", regex=True)
    return codes, texts.mask(texts == "true", "1").mask(texts == "false", "0")


def _has_decimal_comma(table: Table, spelled: dict[int, tuple[Array, pd.Series]]) -> bool:
    """Decide the decimal mark for the whole table, as the one that more values allow."""
    only_point = only_comma = 0
    either = None
    for codes, texts in spelled.values():
        numeric = texts.str.fullmatch(r"[-+]?[\d.,]+(?:e[-+]?\d+| ?%)?")
        point = numeric & texts.str.fullmatch(_POINT_STYLE) & (texts.str.count(r"\.") < 2)
        comma = numeric & texts.str.fullmatch(_COMMA_STYLE)
        only_point += int((point & ~comma).sum())
        only_comma += int((comma & ~point).sum())
        doubtful = (point & comma & texts.str.contains("[,.]" if table.semicolons else ",")).to_numpy(dtype=bool)[codes]
        if either is None and doubtful.any():
            either = int(doubtful.argmax()), texts[codes[doubtful.argmax()]]
    if either and not only_point and not only_comma:
        row, text = either
        raise table.error(
            row,
            f"{text!r} could be {text.replace(',', '').replace('.', '')} or a fraction; "
            "save the table with commas between values, decimal points and no thousands separator",
        )
    return only_comma > only_point
