"""Normalises users' text, and formats counts and lists for messages."""

import unicodedata
from typing import Any


def loose_spelling(text: str) -> str:
    """Normalise a name by dropping letter case, letter width and a closing full stop."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def listed(names: list[str]) -> str:
    """Join the first dozen names, and count the rest."""
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in `1 row` or `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def examples(values: Any) -> str:
    """Quote the first three values."""
    return ", ".join(repr(str(value)) for value in values[:3]) + (", …" if len(values) > 3 else "")
