"""Parses numbers as people and spreadsheets write them. Given the decimal mark, no cell depends on another."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped,unused-ignore]
from pyarrow import compute

from spikeloom.base.arrays import Array
from spikeloom.graphs.readers.table import DecimalMark, Table

_OTHER = {".": ",", ",": "."}
_STYLES = {
    ".": r"^[-+]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)$",
    ",": r"^[-+]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|(\d+,?\d*|,\d+)(e[-+]?\d+)?)$",
}
# A minus sign, a ledger's negatives, spaces between thousands, a percentage, and truth values.
_RESPELLINGS = {
    "−": "-",
    r"^\((.+)\)$|^(.+)-$": r"-\1\2",
    "(\\d)[\\s'\u2019](\\d{3})(?:[\\s'\u2019](\\d{3}))?(?:[\\s'\u2019](\\d{3}))?\\b": r"\1\2\3\4",
    r"^([^e]+?) ?%$": r"\1e-2",
    "^true$": "1",
    "^false$": "0",
}
_SAMPLE_CELLS = 100_000


def parse_numbers(table: Table, columns: Sequence[int]) -> list[Array]:
    """Parse each column as int64 or float64, with NaN for a cell that is not a number. An ambiguous one is refused."""
    decimal = table.decimal or find_decimal_mark(table, columns)
    parsed = []
    for column in columns:
        numbers, misfits = read_numbers(table.columns[column], decimal)
        if misfits.any() and 2 * (misfits | ~np.isnan(numbers)).sum() > len(numbers):  # or it is a column of text
            row = int(misfits.argmax())
            raise table.error(row, f"{table.cell(row, column)!r} {misfit_cause(decimal)}")
        parsed.append(numbers)
    return parsed


def read_numbers(cells: Array, decimal: DecimalMark) -> tuple[Array, Array]:
    """Return the numbers, with NaN for any other cell, and which of those would be a number with another mark."""
    fitting = np.zeros(len(cells), bool)
    if cells.dtype.kind in "biu":
        return cells.astype(np.int64, copy=False), fitting
    if cells.dtype.kind not in "OUS":
        return np.full(len(cells), np.nan) if cells.dtype.kind in "mM" else cells.astype(np.float64), fitting
    mark = decimal.mark or "."
    texts, is_typed = _texts(cells)
    if decimal.mark == ".":
        with suppress(pa.ArrowInvalid):
            return _cast(texts), fitting
    texts = _respelled(texts)
    own, other = (_read(texts, style) for style in (mark, _OTHER[mark]))
    is_own, is_other = ~np.isnan(own), ~np.isnan(other)
    if is_typed.any():  # a float has a point, however the texts beside it are written
        own = np.where(is_typed, own if mark == "." else other, own)
    if decimal.is_certain:
        misfits = is_other & ~is_own
    else:
        has_mark = compute.match_substring(texts, mark).to_numpy(False) if decimal.mark else fitting
        misfits = is_own & is_other & (own != other) & ~has_mark
        own = own if is_own.all() else np.where(np.isnan(own), other, own)
    misfits &= ~is_typed
    return np.where(misfits, np.nan, own) if misfits.any() else own, misfits


def misfit_cause(decimal: DecimalMark) -> str:
    if decimal.is_certain:
        mark = str(decimal.mark)
        return f"does not have the decimal mark {mark!r}; correct it, or pass --decimal {_OTHER[mark]}"
    return "could have a decimal mark or a thousands separator; pass --decimal . or --decimal ,"


def usual_mark(separator: str | None) -> DecimalMark:
    """Return what to expect of a table that shows no mark. Where semicolons are usual, 1.500 is fifteen hundred."""
    return DecimalMark(None if separator == ";" else ".")


def find_decimal_mark(table: Table, columns: Sequence[int]) -> DecimalMark:
    """Choose the mark that more of the values in these columns need."""
    sample = [table.columns[column][:: len(table) * len(columns) // _SAMPLE_CELLS + 1] for column in columns]
    cells = {cell for part in sample if part.dtype == object for cell in part if isinstance(cell, str)}
    texts = _respelled(pa.array(cells, pa.large_string()))
    points, commas = (compute.match_substring_regex(texts, style).true_count for style in _STYLES.values())
    return usual_mark(table.separator) if points == commas else DecimalMark("." if points > commas else ",", True)


def _texts(cells: Array) -> tuple[Any, Array]:
    """Return the cells as Arrow's strings, and which of them were not text."""
    if pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return pa.array(cells, pa.large_string()), np.zeros(len(cells), bool)
    return pa.array(map(str, cells), pa.large_string()), np.array([not isinstance(cell, str) for cell in cells], bool)


def _respelled(texts: Any) -> Any:
    texts = compute.utf8_trim_whitespace(compute.utf8_lower(compute.utf8_normalize(texts, "NFKC")))
    if compute.match_substring_regex(texts, r"[^-+.,\de]|-$").true_count:
        for pattern, replacement in _RESPELLINGS.items():
            texts = compute.replace_substring_regex(texts, pattern, replacement)
    return texts


def _read(texts: Any, mark: str) -> Array:
    bare = compute.replace_substring(compute.replace_substring(texts, _OTHER[mark], ""), ",", ".")
    return _cast(compute.if_else(compute.match_substring_regex(texts, _STYLES[mark]), bare, "nan"))


def _cast(texts: Any) -> Array:
    numbers = np.array(texts.cast(pa.float64()))
    if (np.abs(numbers) >= 2**53).any():
        with suppress(pa.ArrowInvalid):
            return np.array(texts.cast(pa.int64()))  # nanoseconds need more digits than a float has
    return numbers
