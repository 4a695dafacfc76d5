"""A table from a file: delimited text, plain or gzipped, or Parquet."""

import csv
import glob
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.memory import require_memory
from spikeloom.graphs.readers.columns import Role
from spikeloom.graphs.readers.layout import SEPARATORS, SPACES, Layout, comment_pattern, find_layout
from spikeloom.graphs.readers.table import Findings, Table, counted, examples, frame_table

_SAMPLE_LINES = 200
_CHUNK_CELLS = 50_000  # small enough that pandas' table of seen strings stays in cache
_MEMORY_PER_BYTE, _MEMORY_PER_CELL = 10, 80
_DIGITS = b"0123456789"
_POWERS_OF_TEN = 10 ** np.arange(1, 19, dtype=np.int64)
_NOT_TABLES = {
    b"PK\x03\x04": "a spreadsheet or zip archive; save the table as CSV",
    b"\x93NUMPY": "a NumPy array; give a table here",
    b"%%MatrixMarket": "a Matrix Market file; load it with scipy.io.mmread and pass the matrix",
}


def read_table(path: Path, roles: Sequence[Role], findings: Findings) -> Table:
    """Every row of the file. `roles` are the names by which to know its header."""
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path)
        return _read_delimited(str(path), _read_lines(path), roles, findings)
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path}: no such file or folder")
    cause = str(getattr(error, "strerror", None) or error).partition("\n")[0]
    return InputError(f"{path}: cannot be read: {cause}")


def _require_room(path: Path, needed: int) -> None:
    require_memory(needed, f"reading {path}", "leave out unused columns or some rows, or use a larger machine")


def _read_parquet(path: Path) -> Table:
    import duckdb

    path.open("rb").close()  # the system names a missing or forbidden file better than DuckDB does
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config={**offline}) as connection:
            rows = connection.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
            _require_room(path, _MEMORY_PER_CELL * math.prod(rows.shape))
            # Decimals would otherwise pass through floats, which merges large ids.
            casts = [
                f"#{column}::VARCHAR" if kind.id == "decimal" else f"#{column}"
                for column, kind in enumerate(rows.types, 1)
            ]
            frame = rows.project(", ".join(casts)).df().set_axis(rows.columns, axis=1)
    except duckdb.Error as error:
        raise unreadable(path, error) from None
    table = frame_table(frame, str(path))
    return Table(table.origin, table.names, table.columns, lambda row: f"row {row + 1}")


def _read_lines(path: Path) -> bytes:
    """The file as checked UTF-8, with plain line ends."""
    _require_room(path, _MEMORY_PER_BYTE * path.stat().st_size)
    data = path.read_bytes()
    if path.suffix.lower() == ".gz":
        data = gzip.decompress(data)
        _require_room(path, _MEMORY_PER_BYTE * len(data))
    for signature, cause in _NOT_TABLES.items():
        if data.startswith(signature):
            raise InputError(f"{path}: this is {cause}")
    try:
        data = data if data.isascii() else data.decode("utf-8-sig").encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the table as CSV in UTF-8") from None
    if (at := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, at) + 1
        raise InputError(f"{path}, line {line}: holds binary data; save the table as CSV in UTF-8")
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if ".json" in path.suffixes:
        if data.lstrip()[:1] not in (b"[", b"(") or b"{" in data:
            raise InputError(f"{path}: JSON is read only as one [list] per line; save the table as CSV")
        data = data.translate(None, b"[]()")
    return data


def _read_delimited(origin: str, data: bytes, roles: Sequence[Role], findings: Findings) -> Table:
    head = _first_lines(data)
    layout = find_layout(head, roles)
    if layout is None:
        raise InputError(f"{origin}: the file is empty, or holds only comments")
    # Cut by bytes, so that a stray quote in a title cannot swallow rows.
    data = data[sum(len(line.encode()) + 1 for line in head[: layout.start]) :]
    comments = sum(bool(re.match(comment_pattern(SPACES), line)) for line in head[: layout.start])
    if any(mark in data for mark in (b"#", b"%", b"//", b"```")):
        data, later = re.subn(comment_pattern(layout.separator).encode(), b"", data)
        comments += later
    columns, records, repeats = _read_integer_rows(data, layout) or _read_rows(origin, data, layout)
    if not len(records):
        raise InputError(f"{origin}: the file has a header but no rows")

    if b'"' in data and _line_of(data, layout, records[-1] + 1) != layout.start + records[-1] + 2:
        findings.warnings.append(f"{origin}: a quoted value spans lines; a stray quote would hide rows in it")

    # A column with no name and no value is what a trailing or leading separator leaves.
    names = layout.names or ("",) * layout.width
    kept = [n for n, cells in enumerate(columns) if names[n] or cells.dtype != object or cells.any()]
    decided = [f"separated by {SEPARATORS[layout.separator]}", "a header" if layout.names else "no header"]
    decided += [f"skipped {counted(comments, 'comment line')}"] * bool(comments)
    decided += [f"skipped {counted(repeats, 'repeated header')}"] * bool(repeats)
    decided += [f"skipped the title {examples(layout.titles)}"] * bool(layout.titles)
    findings.notes.append(f"{origin}: {'; '.join(decided)}")
    return Table(
        origin,
        tuple(names[n] for n in kept) if layout.names else (),
        [columns[n] for n in kept],
        lambda row: f"line {_line_of(data, layout, records[row])}",
        semicolons=layout.separator == ";",
    )


def _first_lines(data: bytes) -> list[str]:
    lines, filled = [], 0
    for line in io.BytesIO(data):
        lines.append(line.decode().removesuffix("\n"))
        filled += bool(line.strip(b" \t\n,;|")) and not line.startswith((b"# ", b"% "))
        if filled == _SAMPLE_LINES:
            break
    return lines


def _records(data: bytes, layout: Layout) -> Any:
    if layout.separator == SPACES:
        data = re.sub(rb" +\n", b"\n", data.replace(b"\t", b" ") + b"\n")
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")
    return csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)


def _line_of(data: bytes, layout: Layout, record: int) -> int:
    """The line on which a record starts. A quoted cell may span lines."""
    if b'"' in data:
        reader = _records(data, layout)
        next(itertools.islice(reader, record, record), None)
        record = reader.line_num
    return layout.start + int(record) + 1


def _read_integer_rows(data: bytes, layout: Layout) -> tuple[list[Array], Array, int] | None:
    """What `_read_rows` gives, several times faster, where every line is whole and holds plain digits."""
    marks = f"\n {layout.separator}".encode()
    if not data[:1].isdigit() or data[:10_000].translate(None, marks + _DIGITS):
        return None
    separator = None if layout.separator == SPACES else layout.separator
    try:
        rows = np.loadtxt(io.BytesIO(data), dtype=np.int64, delimiter=separator, comments=None, ndmin=2)
    except ValueError:
        return None
    if rows.shape != (data.rstrip().count(b"\n") + 1, layout.width):
        return None
    if sum(map(_digit_count, rows.T)) != len(data.translate(None, marks)):
        return None
    return list(rows.T), np.arange(len(rows)), 0


def _digit_count(integers: Array) -> int:
    """The characters that these need. Text that is any longer has a sign or a leading zero."""
    return len(integers) + int(np.searchsorted(_POWERS_OF_TEN, integers, side="right").sum())


def _read_rows(origin: str, data: bytes, layout: Layout) -> tuple[list[Array], Array, int]:
    """The columns, each row's record number, and how many repeats of the header were passed over."""
    width = layout.width

    def refuse(record: int, cause: str) -> InputError:
        return InputError(f"{origin}, line {_line_of(data, layout, record)}: {cause}")

    def refuse_width(record: int, length: str) -> InputError:
        cells = len(next(itertools.islice(_records(data, layout), record, None)))
        expected = f"{'the header has' if layout.names else 'other rows have'} {width}"
        advice = "; put quotes round a value that holds the separator" if length == "long" else ""
        return refuse(record, f"the row is too {length}: {counted(cells, 'value')} where {expected}{advice}")

    needed = max((n + 1 for n, name in enumerate(layout.names) if name), default=width)
    parts, numbers, open_ended, repeats = [], [], [], 0
    try:
        for block, records in _blocks(data, layout):
            filled = np.ones(len(block), dtype=bool)
            maybe_empty = np.flatnonzero(block[:, 1] == "")
            filled[maybe_empty] = [bool("".join(row).strip()) for row in block[maybe_empty].tolist()]
            if layout.names:
                maybe_header = np.flatnonzero(block[:, 0] == layout.names[0])
                again = maybe_header[(block[maybe_header, :width] == np.array(layout.names)).all(axis=1)]
                filled[again] = False
                repeats += len(again)
            if not filled.all():
                block, records = block[filled], records[filled]
            if (spilled := np.flatnonzero(block[:, width] != "")).size:
                raise refuse_width(records[spilled[0]], "long")
            open_ended.append(records[block[:, needed - 1] == ""])
            parts.append([_compact(block[:, column]) for column in range(width)])
            numbers.append(records)
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise refuse_width(int(found[1]) - 2, "long") from None
        if found := re.search(r"string starting at row (\d+)", str(error)):
            raise refuse(int(found[1]) - 1, "a quote opens here and never closes") from None
        raise InputError(f"{origin}: cannot be read as a table: {error}") from None

    # pandas pads a short row, which then looks like one whose last cell is empty.
    if (suspects := np.concatenate(open_ended)).size:
        records_to_count = itertools.islice(_records(data, layout), suspects[-1] + 1)
        short = suspects[np.fromiter(map(len, records_to_count), np.int32)[suspects] < needed]
        if short.size:
            raise refuse_width(short[0], "short")
    return [_join(column) for column in zip(*parts, strict=True)], np.concatenate(numbers), repeats


def _blocks(data: bytes, layout: Layout) -> Iterator[tuple[Array, Array]]:
    """Cells as text, `[records, width + spare]`, with their record numbers."""
    # pandas takes the width from its first line, so it gets one with room for cells that spill over.
    first = layout.separator.join("x" * (layout.width + 1)).encode() + b"\n"
    with pd.read_csv(
        io.BytesIO(first + data),
        sep=r"\s+" if layout.separator == SPACES else layout.separator,
        header=None,
        names=range(layout.width + 1),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        chunksize=max(_CHUNK_CELLS // layout.width, 2_000),
    ) as chunks:
        for chunk in chunks:
            records = chunk.index.to_numpy() - 1
            skip = int(records[0] < 0)
            yield chunk.to_numpy()[skip:], records[skip:]


def _compact(cells: Array) -> Array:
    """Plain digits as integers, in an eighth of the memory. `007` stays text, so nothing is lost."""
    try:
        integers = cells.astype(np.int64)
    except (ValueError, OverflowError):
        return cells.copy()
    text = "".join(cells)
    return integers if len(text) == _digit_count(integers) and text.isascii() else cells.copy()


def _join(parts: Sequence[Array]) -> Array:
    if any(part.dtype == object for part in parts):
        parts = [part if part.dtype == object else part.astype(str).astype(object) for part in parts]
    return np.concatenate(parts)
