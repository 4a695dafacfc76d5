"""The tables of a page as CSV, each named after the heading above it."""

import re
from html.parser import HTMLParser

from spikeloom.reporting.tables import csv_cell

_QUANTITY = re.compile(r"(-?[\d.]+) (J|s)")
_NOTHING = "–"


def csv_tables(page: str) -> dict[str, str]:
    """Return each table's text by its file's name. A further table under a heading adds its first column's title."""
    reader = _TableReader()
    reader.feed(page)
    files: dict[str, str] = {}
    for heading, rows in reader.tables:
        names = heading, f"{heading} {rows[0][0]}", f"{heading} {len(files) + 1}"
        slugs = ("-".join(re.findall("[a-z0-9]+", name.lower()))[-80:] or "table" for name in names)
        name = next(f"{slug}.csv" for slug in slugs if f"{slug}.csv" not in files)
        files[name] = "".join(",".join(map(csv_cell, row)) + "\n" for row in _with_units_in_titles(rows))
    return files


def _with_units_in_titles(rows: list[list[str]]) -> list[list[str]]:
    """Leave bare numbers in each column that has one unit."""
    for column, title in enumerate(rows[0]):
        filled = [row for row in rows[1:] if column < len(row) and row[column]]
        quantities = [found for row in filled if (found := _QUANTITY.fullmatch(row[column]))]
        if column and len(quantities) == len(filled) and len({found[2] for found in quantities}) == 1:
            rows[0][column] = f"{title} ({quantities[0][2]})"
            for row, found in zip(filled, quantities, strict=True):
                row[column] = found[1]
    return rows


class _TableReader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.tables: list[tuple[str, list[list[str]]]] = []
        self._heading = ""
        self._text = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "table":
            self.tables.append((self._heading, []))
        elif tag == "tr":
            self.tables[-1][1].append([])
        elif tag in ("h2", "h3", "th", "td"):
            self._text = ""
        elif tag == "sup":
            self._text += "^"

    def handle_endtag(self, tag: str) -> None:
        if tag in ("h2", "h3"):
            self._heading = self._text
        elif tag in ("th", "td"):
            self.tables[-1][1][-1].append("" if self._text == _NOTHING else self._text)

    def handle_data(self, data: str) -> None:
        self._text += data
