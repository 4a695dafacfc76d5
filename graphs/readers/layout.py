"""Infers a text table's separator, its header and where its rows start, from its first lines."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from spikeloom.graphs.readers.columns import Role, matches, two_kinds, worded_ends
from spikeloom.graphs.readers.rows import SEPARATORS, SPACES, Layout, is_value, split_line

_SAMPLE_LINES = 200
_SAMPLE_BYTES = 10**6
_MAX_TITLE_LINES = 30
_LIST_NAME = re.compile(r"list|feat|msg|vector|embedding|\.\.\.", re.IGNORECASE)
_SPACED_NUMBERS = re.compile(r"(?!\d{1,3}( \d{3})+\t)\d+( \d+)+\t")  # but not 1 500
_COMMENT_MARK = re.compile(r"^#fields\t|^[#%/ ]+")  # the first is Zeek's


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


def find_layout(
    lines: Sequence[str], roles: Sequence[Role], separator: str | None = None, header: bool | None = None
) -> Layout | None:
    """Infer what is not given, or return None if no line holds anything. `roles` are the names in a header."""
    filled = [number for number, line in enumerate(lines) if line.strip(' \t,;|"')]
    plain = [lines[number] for number in filled if not Layout(SPACES, 0).is_comment(lines[number])]
    layout = _by_header(plain, roles, separator) or Layout(*_find_separator(plain or lines, separator))
    names = tuple(split_line(plain[0], layout.separator)) if plain[1:] and header is not False else ()
    if _is_whole_header(names, roles):
        short = Layout(layout.separator, len(names), names, lines.index(plain[0]) + 1)
        if (whole := short.with_unnamed(plain[1:])) != short:
            return whole
    numbers = [number for number in filled if not layout.is_comment(lines[number])]
    if not numbers:
        return None
    rows = [[cell.strip() for cell in layout.read(lines[n], ())[0] or [lines[n]]] for n in numbers]
    first, is_header = _find_first_row(rows, layout.width, roles)
    titles = tuple(lines[number].strip(" \t,;|") for number in numbers[:first])
    layout = replace(layout, start=numbers[first], titles=titles)
    # SNAP, Zeek and numpy.savetxt write the header as a comment.
    for line in reversed(lines[: layout.start] if not is_header and header is not False else ()):
        for mark in (layout.separator, ","):
            names = header_names(line, mark)
            if len(names) == layout.width and _is_named(names, roles):
                return replace(layout, names=names)
    if not (is_header if header is None else header):
        return layout
    names = tuple(rows[first])
    has_list = len(names) < layout.width and ends_in_list(names) and _is_named(names[:-1], roles)
    return replace(layout, width=len(names), names=names, start=layout.start + 1, ends_in_list=has_list)


def header_names(comment: str, separator: str) -> tuple[str, ...]:
    return tuple(split_line(_COMMENT_MARK.sub("", comment), separator))


def _by_header(lines: Sequence[str], roles: Sequence[Role], given: str | None) -> Layout | None:
    """Take the separator and the width from a first line of known names, whatever the rows below hold."""
    for separator in [given] if given else SEPARATORS[:-1]:
        names = split_line(lines[0], separator) if len(lines) > 1 else []
        if _is_whole_header(names, roles) and separator in "".join(lines[1:]):
            return Layout(separator, len(names))
    return None


def _find_separator(lines: Sequence[str], given: str | None) -> tuple[str, int]:
    """Return the separator that cuts most lines into the same number of cells, and that number."""
    votes = {}
    for separator in [given] if given else SEPARATORS:
        widths = Counter(len(split_line(line, separator)) for line in lines)
        votes[separator] = max(((n, width) for width, n in widths.items() if width > 1), default=(0, 1))
    if given:
        return given, votes[given][1]
    spaced = votes.pop(SPACES)
    best = max(votes, key=votes.__getitem__)
    agreeing, width = votes[best]
    # Names and dates hold spaces too, so spaces must win clearly.
    if spaced[0] > 2 * agreeing or (spaced[0] > agreeing and spaced[1] > width):
        return SPACES, spaced[1]
    mixes_tabs_and_spaces = best == "\t" and spaced[0] >= agreeing and any(map(_SPACED_NUMBERS.match, lines))
    return (SPACES, spaced[1]) if mixes_tabs_and_spaces and spaced[1] > width else (best, width)


def _is_named(cells: Sequence[str], roles: Sequence[Role]) -> bool:
    is_usual = sum(bool(matches(cells, role)) for role in roles) >= min(2, len(roles))
    return is_usual or bool(two_kinds(cells) or worded_ends(cells))


def _is_whole_header(cells: Sequence[str], roles: Sequence[Role]) -> bool:
    return len(cells) > 1 and _is_named(cells, roles) and not ends_in_list(cells)


def ends_in_list(names: Sequence[str]) -> bool:
    return len(names) > 2 and bool(_LIST_NAME.search(names[-1]))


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
        is_wide_enough = len(row) >= max(width - 1, 2) or ends_in_list(row)
        if is_wide_enough and _is_named(row, roles):
            if index == 0 or sum(map(bool, row)) > 1:
                return index, _is_header(row, rows[index + 1 :], roles)
        elif len(row) == width and sum(map(bool, row)) > 1 and holds_data(row):
            break
    first = next((index for index, row in enumerate(rows) if not is_title(row)), 0)
    return first, _is_header(rows[first], rows[first + 1 :], roles)


def _is_header(row: list[str], below: list[list[str]], roles: Sequence[Role]) -> bool:
    below = [other for other in below if other != row and (len(row) < 3 or set(other) != set(row))]
    named = _is_named(row, roles)
    if (named or not row[0]) and row[1:] == [str(number) for number in range(len(row) - 1)]:
        return True  # a frame whose columns pandas numbered
    if not row[0] and row[1:3] == [other[0] for other in below[:2]]:
        return True  # a matrix
    if any(map(is_value, row)):
        return named and len(roles) == 1
    seen = {cell for other in below for cell in other}
    if any(cell in seen for cell in row if cell):
        return named and not all(cell in seen for cell in row)
    if named or any(matches(row, role) for role in roles):
        return True
    for column, name in enumerate(row):
        cells = [other[column] for other in below if len(other) > column and other[column]]
        if name and cells and all(map(is_value, cells)):
            return True
    return False
