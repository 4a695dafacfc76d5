"""Infers a text table's separator, its header and where its rows start, from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from spikeloom.graphs.readers.columns import Role, matches, two_kinds

SPACES = " "
SEPARATORS = ("\t", ";", "|", ",", SPACES)

_SAMPLE_LINES = 200
_SAMPLE_BYTES = 10**6
_MAX_TITLE_LINES = 30
_LIST_NAME = re.compile(r"list|feat|msg|vector|embedding|\.\.\.", re.IGNORECASE)
_SPACED_NUMBERS = re.compile(r"(?!\d{1,3}( \d{3})+\t)\d+( \d+)+\t")  # but not 1 500
_VALUE = re.compile(r"[-+−]?[.,]?\d[\d\s.,:/+\-eETZ]*|.*\d:\d\d.*|(\d+\W)?[A-Za-z]{3,9}\W[\d\s,]*\d\d")


@dataclass(frozen=True)
class Layout:
    """The layout of a text table. `start` counts the lines above the first row, and `titles` are the skipped ones.

    With `ends_in_list`, the header's last name stands for all further cells of a row, as in JODIE's files.
    """

    separator: str
    width: int
    names: tuple[str, ...]
    start: int
    titles: tuple[str, ...]
    ends_in_list: bool = False


def comment_pattern(separator: str) -> str:
    """Return a regex for comments: a mark and a space, or a mark on a line of one cell. `#python,#rust,3` is a row."""
    breaks = r" \t" if separator == SPACES else re.escape(separator)
    return rf"(?m)^ *(?:[#%]+|//)(?: .*|[^{breaks}\n]*)$|^```\w*$"


def is_value(cell: str) -> bool:
    """Return whether a cell looks like a number or a date, and so not like a name."""
    return _VALUE.fullmatch(cell) is not None


def split_line(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        line = line.replace("\t", " ").strip()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # a wide row is one overlong cell under the wrong separator
        return [line]


def first_lines(data: bytes) -> list[str]:
    lines = []
    filled = 0
    stream = io.BytesIO(data)
    for line in stream:
        lines.append(line.decode().removesuffix("\n"))
        if line.strip(b" \t\n,;|") and not line.startswith((b"# ", b"% ")):
            filled += 1
        if filled == _SAMPLE_LINES or (stream.tell() > _SAMPLE_BYTES and len(lines) > 10):
            break
    return lines


def find_layout(lines: Sequence[str], roles: Sequence[Role]) -> Layout | None:
    """Infer the layout, or return None if no line holds anything. `roles` are the names that a header may have."""
    comment = re.compile(comment_pattern(SPACES))
    numbers = [n for n, line in enumerate(lines) if line.strip(' \t,;|"') and not comment.match(line)]
    if not numbers:
        return None
    separator, width = _find_separator([lines[number] for number in numbers])
    rows = [split_line(lines[number], separator) for number in numbers]
    first, is_header = _find_first_row(rows, width, roles)
    titles = tuple(lines[number].strip(" \t,;|") for number in numbers[:first])
    if is_header:
        names = tuple(rows[first])
        ends_in_list = len(names) < width and _ends_in_list(names, roles)
        return Layout(separator, len(names), names, numbers[first] + 1, titles, ends_in_list)
    # SNAP and numpy.savetxt write the header as a comment.
    for line in reversed(lines[: numbers[first]]):
        for mark in (separator, ","):
            cells = split_line(line.lstrip("#%/ "), mark)
            if len(cells) == width and _is_named(cells, roles):
                return Layout(separator, width, tuple(cells), numbers[first], titles)
    return Layout(separator, width, (), numbers[first], titles)


def _find_separator(lines: Sequence[str]) -> tuple[str, int]:
    """Return the separator that cuts most lines into the same number of cells, and that number."""
    votes = {}
    for separator in SEPARATORS:
        widths = Counter(len(split_line(line, separator)) for line in lines)
        votes[separator] = max(((n, width) for width, n in widths.items() if width > 1), default=(0, 1))
    spaced = votes.pop(SPACES)
    best = max(votes, key=votes.__getitem__)
    agreeing, width = votes[best]
    # Names and dates hold spaces too, so spaces must win clearly.
    if spaced[0] > 2 * agreeing or (spaced[0] > agreeing and spaced[1] > width):
        return SPACES, spaced[1]
    mixes_tabs_and_spaces = best == "\t" and spaced[0] >= agreeing and any(map(_SPACED_NUMBERS.match, lines))
    return (SPACES, spaced[1]) if mixes_tabs_and_spaces and spaced[1] > width else (best, width)


def _is_named(cells: Sequence[str], roles: Sequence[Role]) -> bool:
    return sum(bool(matches(cells, role)) for role in roles) >= min(2, len(roles)) or bool(two_kinds(cells))


def _ends_in_list(cells: Sequence[str], roles: Sequence[Role]) -> bool:
    return len(cells) > 2 and _is_named(cells[:-1], roles) and bool(_LIST_NAME.search(cells[-1]))


def _find_first_row(rows: list[list[str]], width: int, roles: Sequence[Role]) -> tuple[int, bool]:
    """Return the index of the first row that is not a title, and whether it is a header."""
    full = [row for row in rows if len(row) == width]
    valued = [2 * sum(is_value(row[column]) for row in full) >= len(full) for column in range(width)]

    def holds_data(row: list[str]) -> bool:
        fits = [is_value(cell) for cell, numeric in zip(row, valued, strict=False) if numeric and cell]
        return bool(fits) and all(fits)

    def is_title(row: list[str]) -> bool:
        filled = [cell for cell in row if cell]
        recurs = any(other is not row and filled[0] in other for other in rows) if filled else False
        starts_with_number = is_value(row[0]) and not row[0][0].isalpha()  # `Contacts 2020` looks like a date
        return (len(row) != width or len(filled) < 2) and not recurs and not starts_with_number

    for index, row in enumerate(rows[:_MAX_TITLE_LINES]):
        is_wide_enough = len(row) >= max(width - 1, 2) or _ends_in_list(row, roles)
        if is_wide_enough and _is_named(row, roles):
            if index == 0 or sum(map(bool, row)) > 1:
                return index, _is_header(row, rows[index + 1 :], roles)
        elif len(row) == width and sum(map(bool, row)) > 1 and holds_data(row):
            break
    first = next((index for index, row in enumerate(rows) if not is_title(row)), 0)
    return first, _is_header(rows[first], rows[first + 1 :], roles)


def _is_header(row: list[str], below: list[list[str]], roles: Sequence[Role]) -> bool:
    below = [other for other in below if other != row]
    named = _is_named(row, roles)
    if (named or not row[0]) and row[1:] == [str(number) for number in range(len(row) - 1)]:
        return True  # a frame whose columns pandas numbered
    if any(map(is_value, row)):
        return named and len(roles) == 1
    seen = {cell for other in below for cell in other}
    if any(cell in seen for cell in row if cell):
        return named and not all(cell in seen for cell in row)
    if any(matches(row, role) for role in roles):
        return True
    for column, name in enumerate(row):
        cells = [other[column] for other in below if len(other) > column and other[column]]
        if name and cells and all(map(is_value, cells)):
            return True
    return False
