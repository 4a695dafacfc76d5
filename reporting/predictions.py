"""Predictions as a table, and CSV files that a spreadsheet cannot take for formulas."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from spikeloom.base import storage
from spikeloom.base.arrays import Array

_FORMULA = r"^(?!-\d+(?:\.\d+)?\Z)(?=\s*[=+\-@]|[\t\r])"


def decide(logits: Array) -> tuple[Array, Array]:
    """Each row's class, and its confidence: the softmax of the logits, which is not calibrated."""
    return logits.argmax(1), softmax(logits, 1).max(1)


def prediction_table(ids: Sequence[str], chosen: Array, confidence: Array, classes: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({"node": ids, "class": np.array(classes, object)[chosen], "confidence": confidence})


def write_table(path: Path, table: pd.DataFrame, decimals: int = 4) -> None:
    """Its first two columns are the user's text."""
    texts = {name: table[name].astype(object).replace(_FORMULA, "'", regex=True) for name in table.columns[:2]}
    # Quoted, since a spreadsheet may also split at a semicolon or a tab.
    needs_quotes = any(re.search(r"[;\t\r]", "".join(text)) for text in texts.values())
    with storage.replacing(path) as scratch:
        safe = table.assign(**texts).round(decimals)
        safe.to_csv(scratch, index=False, quoting=csv.QUOTE_NONNUMERIC if needs_quotes else csv.QUOTE_MINIMAL)
