"""A table from delimited text."""

import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.columns import Role
from spikeloom.graphs.readers.layout import SEPARATORS, SPACES, Layout, comment_pattern, find_layout
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, counted, examples

MAX_COLUMNS = 100_000

_SAMPLE_LINES = 200
_SAMPLE_BYTES = 10**6
_CHUNK_CELLS = 200_000
_POWERS_OF_TEN = 10 ** np.arange(1, 19, dtype=np.int64)
# pandas pads a short row in silence, so each line gets a last cell that shows where it ended.
_END = "\x03"


def read_delimited(origin: str, data: bytes, roles: Sequence[Role], reading: Reading, if_ragged: str = "") -> Table:
    """Every row of `data`.

    Args:
        roles: The names by which to know a header.
        if_ragged: What rows of different lengths may mean in this kind of table.
    """
    head = _first_lines(data)
    if any(line.count(mark) > MAX_COLUMNS for line in head for mark in SEPARATORS):
        raise InputError(f"{origin}: has more than the limit of {MAX_COLUMNS:,} columns; give features as a .npy file")
    layout = find_layout(head, roles)
    if layout is None:
        raise InputError(f"{origin}: the file is empty, or holds only comments")
    data, comments = _only_rows(data, head[: layout.start], layout)

    def locate(record: int) -> str:
        return f"line {layout.start + record + _breaks_in_quotes(data, layout, record) + 1}"

    def refuse(record: int, cause: str) -> InputError:
        return InputError(f"{origin}, {locate(record)}: {cause}")

    columns, records, repeats = _read_integers(data, layout) or _read_cells(origin, data, layout, refuse, if_ragged)
    if not len(records):
        raise InputError(f"{origin}: the file has a header but no rows")
    if b'"' in data and records[-1] < data.rstrip().count(b"\n") and _breaks_in_quotes(data, layout, records[-1] + 1):
        reading.warn(origin, "a quoted value spans lines; a stray quote would hide rows in it")
        columns = [_without_ends(cells, layout) for cells in columns]

    decided = [f"separated by {SEPARATORS[layout.separator]}", "a header" if layout.names else "no header"]
    if comments:
        decided.append(f"skipped {counted(comments, 'comment line')}")
    if repeats:
        decided.append(f"skipped {counted(repeats, 'repeated header')}")
    if layout.titles:
        decided.append(f"skipped the title {examples(layout.titles)}")
    reading.note(origin, "; ".join(decided))

    # A column with no name and no value is what a trailing or leading separator leaves.
    names = layout.names or ("",) * layout.width
    kept = [n for n, cells in enumerate(columns) if names[n] or cells.dtype != object or any(cells)]
    return Table(
        origin,
        tuple(names[n] for n in kept) if layout.names else (),
        [columns[n] for n in kept],
        lambda row: locate(int(records[row])),
        semicolons=layout.separator == ";",
    )


def _first_lines(data: bytes) -> list[str]:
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


def _only_rows(data: bytes, above: list[str], layout: Layout) -> tuple[bytes, int]:
    """The text below the header, with comment lines emptied; and the number of comment lines."""
    # Cut by bytes, so that a stray quote in a title cannot swallow rows.
    data = data[sum(len(line.encode()) + 1 for line in above) :]
    comments = sum(bool(re.match(comment_pattern(SPACES), line)) for line in above)
    if any(mark in data for mark in (b"#", b"%", b"`", b"//")):
        data, later = re.subn(comment_pattern(layout.separator).encode(), b"", data)
        comments += later
    if layout.ends_in_list:
        breaks = r" \t" if layout.separator == SPACES else re.escape(layout.separator)
        named_cells = rf"(?m)^((?:[^{breaks}\n]*[{breaks}]){{{layout.width - 1}}}[^{breaks}\n]*).*"
        data = re.sub(named_cells.encode(), rb"\1", data)
    return data, comments


class _EndedLines(io.BytesIO):
    """Gives `first_line`, and then each line of `data` with `ending`. That saves a copy of the whole text."""

    def __init__(self, first_line: str, data: bytes, ending: str) -> None:
        super().__init__(data if data.endswith(b"\n") else data + b"\n")
        self.pending = (first_line + ending).encode()
        self.ending = ending.encode()

    def read(self, size: int | None = -1) -> bytes:
        piece = self.pending + super().read(size).replace(b"\n", self.ending)
        self.pending = b""
        return piece

    read1 = read  # which of the two pandas calls depends on its version


def _parse(text: io.BytesIO, layout: Layout, **options: Any) -> Any:
    separator = r"\s+" if layout.separator == SPACES else layout.separator
    plain = {"header": None, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    return pd.read_csv(text, sep=separator, **plain, **options)


def _parse_text(data: bytes, layout: Layout, **options: Any) -> Any:
    """pandas takes the width from its first line, so it gets one with room for a spare cell and `_END`."""
    first = layout.separator.join("x" * (layout.width + 1))
    text = _EndedLines(first, data, f"{layout.separator}{_END}\n")
    return _parse(text, layout, names=range(layout.width + 2), dtype=object, **options)


def _breaks_in_quotes(data: bytes, layout: Layout, records: int) -> int:
    if b'"' not in data:
        return 0
    return sum("".join(row).count("\n") for row in _parse_text(data, layout, nrows=records + 1).to_numpy())


def _without_ends(cells: Array, layout: Layout) -> Array:
    if cells.dtype != object:
        return cells
    return np.array([cell.replace(layout.separator + _END, "") for cell in cells], dtype=object)


def _read_integers(data: bytes, layout: Layout) -> tuple[list[Array], Array, int] | None:
    """What `_read_cells` gives, several times faster, where every line is whole and holds plain digits."""
    marks = f"\n {layout.separator}".encode()
    if data[:10_000].translate(None, marks + b"0123456789"):
        return None
    try:
        frame = _parse(io.BytesIO(data.rstrip()), layout, dtype=np.int64)
    except (ValueError, OverflowError):
        return None
    columns = [cells.to_numpy() for _, cells in frame.items()]
    if len(columns) != layout.width or any(cells.dtype != np.int64 for cells in columns):
        return None
    if data.translate(None, marks + b"0123456789") or sum(map(_digit_count, columns)) != len(
        data.translate(None, marks)
    ):
        return None
    return columns, np.arange(len(columns[0])), 0


def _digit_count(integers: Array) -> int:
    """The characters that these need. Text that is any longer has a sign or a leading zero."""
    return len(integers) + int(np.searchsorted(_POWERS_OF_TEN, integers, side="right").sum())


def _read_cells(
    origin: str, data: bytes, layout: Layout, refuse: Callable[[int, str], InputError], if_ragged: str
) -> tuple[list[Array], Array, int]:
    """The columns, each row's record number, and how many repeats of the header were passed over."""
    width = layout.width

    def refuse_length(record: int, length: int) -> InputError:
        expected = f"{'the header has' if layout.names else 'other rows have'} {width}"
        cause = f"the row is too {'long' if length > width else 'short'}: {counted(length, 'value')} where {expected}"
        if length > width and layout.separator != SPACES:
            cause += "; put quotes round a value that holds the separator"
        return refuse(record, f"{cause}. {if_ragged}" if if_ragged else cause)

    needed = max((n + 1 for n, name in enumerate(layout.names) if name), default=width)
    parts = []
    numbers = []
    repeats = 0
    try:
        for chunk in _parse_text(data, layout, chunksize=max(_CHUNK_CELLS // width, 2_000)):
            records = chunk.index.to_numpy() - 1
            columns = [column.to_numpy() for _, column in chunk.items()]
            if not _are_plain_rows(columns, layout):
                cells = np.column_stack(columns)
                lengths = _cut_ends(cells, width)
                is_header = _repeats_header(cells, layout.names)
                is_row = (records >= 0) & ~is_header & ~_is_blank(cells, width)
                is_wrong = is_row & ((lengths < needed) | (cells[:, width] != ""))
                if is_wrong.any():
                    raise refuse_length(int(records[is_wrong][0]), int(lengths[is_wrong][0]))
                repeats += int(is_header.sum())
                columns = [cells[is_row, column] for column in range(width)]
                records = records[is_row]
            parts.append([_compact(column) for column in columns[:width]])
            numbers.append(records)
    except pd.errors.ParserError as error:
        too_long = re.search(r"fields in line (\d+), saw (\d+)", str(error))
        if too_long:
            raise refuse_length(int(too_long[1]) - 2, int(too_long[2]) - 1) from None
        unclosed = re.search(r"string starting at row (\d+)", str(error))
        if unclosed:
            raise refuse(int(unclosed[1]) - 1, "a quote opens here and never closes") from None
        raise InputError(f"{origin}: cannot be read as a table: {error}") from None
    return [_join(column) for column in zip(*parts, strict=True)], np.concatenate(numbers), repeats


def _are_plain_rows(columns: list[Array], layout: Layout) -> bool:
    """Whether every row is whole, and none is blank or a header."""
    if layout.names and layout.names[0] in columns[0].tolist():
        return False
    return columns[layout.width].tolist().count(_END) == len(columns[0]) and all(
        columns[min(1, layout.width - 1)].tolist()
    )


def _cut_ends(cells: Array, width: int) -> Array:
    """Empty the cells that hold `_END`, and return each row's length."""
    lengths = np.full(len(cells), width)
    odd = np.flatnonzero(cells[:, width] != _END)
    is_end = cells[odd] == _END
    lengths[odd] = np.where(is_end.any(axis=1), is_end.argmax(axis=1), width + 1)
    cells[np.arange(len(cells)), lengths] = ""
    return lengths


def _repeats_header(cells: Array, names: tuple[str, ...]) -> Array:
    if not names:
        return np.zeros(len(cells), dtype=bool)
    repeats: Array = cells[:, 0] == names[0]
    repeats[repeats] = (cells[repeats, : len(names)] == np.array(names, dtype=object)).all(axis=1)
    return repeats


def _is_blank(cells: Array, width: int) -> Array:
    blank: Array = cells[:, min(1, width - 1)] == ""
    blank[blank] = [not "".join(row).strip() for row in cells[blank].tolist()]
    return blank


def _compact(cells: Array) -> Array:
    """Plain digits as integers, in an eighth of the memory. `007` stays text, so nothing is lost."""
    try:
        integers = cells.astype(np.int64)
    except (ValueError, OverflowError):
        return cells
    text = "".join(cells)
    return integers if len(text) == _digit_count(integers) and text.isascii() else cells


def _join(parts: Sequence[Array]) -> Array:
    if any(part.dtype == object for part in parts):
        parts = [part if part.dtype == object else part.astype(str).astype(object) for part in parts]
    return np.concatenate(parts)
