"""CSV files that a spreadsheet cannot take for formulas."""

import csv
import re
from functools import lru_cache
from pathlib import Path

import pandas as pd

from spikeloom.base import storage

_FORMULA = r"^(?!-\d+(?:\.\d+)?\Z)(?=\s*[=+\-@]|[\t\r])"


@lru_cache(2**16)
def csv_cell(text: str) -> str:
    """Escape the user's text, for a table that is written row by row."""
    safe = re.sub(_FORMULA, "'", text)
    return '"{}"'.format(safe.replace('"', '""')) if re.search(r'[",;\t\r\n]', safe) else safe


def write_table(path: Path, table: pd.DataFrame, decimals: int | None = 4) -> None:
    """Write a frame as CSV.

    Every column that is not numbers is the user's text. With no `decimals`, numbers keep all their digits.
    """
    names = table.select_dtypes(exclude=["number", "bool"]).columns
    texts = {name: table[name].map(str).astype(object).replace(_FORMULA, "'", regex=True) for name in names}
    # Quoted, since a spreadsheet may also split at a semicolon or a tab.
    needs_quotes = any(re.search(r"[;\t\r]", "".join(text)) for text in texts.values())
    with storage.replacing(path) as scratch:
        safe = table.assign(**texts)
        if decimals is not None:
            safe = safe.round(decimals)
        safe.to_csv(scratch, index=False, quoting=csv.QUOTE_NONNUMERIC if needs_quotes else csv.QUOTE_MINIMAL)
