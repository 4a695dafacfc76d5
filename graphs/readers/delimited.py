"""Reads a table from delimited text: with Arrow if all rows are regular, and otherwise row by row."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped,unused-ignore]
from pyarrow import compute
from pyarrow import csv as arrow_csv

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples
from spikeloom.graphs.readers.columns import SOURCE, Role
from spikeloom.graphs.readers.layout import find_layout, first_lines
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.rows import MARKED_LINE, ONE_BYTE, OPEN_QUOTE, SEPARATORS, SPACES, Layout
from spikeloom.graphs.readers.table import DecimalMark, Table

MAX_COLUMNS = 100_000

_BATCH_CELLS = 200_000  # few enough to stay in the processor's cache
_MIN_BATCH_ROWS = 2_000
_MAX_BATCH_BYTES = 2**26


def read_delimited(origin: str, data: bytes, roles: Sequence[Role], reading: Reading, if_ragged: str = "") -> Table:
    """Read all rows of delimited text.

    Args:
        roles: The names by which to know a header.
        if_ragged: What rows of different lengths may mean in this kind of table, if it has no header.
    """
    head = first_lines(data) or [""]
    if any(line.count(mark) > MAX_COLUMNS for line in head for mark in SEPARATORS):
        raise InputError(f"{origin}: has more than the limit of {MAX_COLUMNS:,} columns; give features as a .npy file")
    settings = reading.settings
    is_data = SOURCE in roles  # a table of nodes may have its own separator and header
    separator = settings.separator if is_data or (settings.separator or "\n") in head[-1] else None
    layout = find_layout(head, roles, separator, settings.header if is_data else None)
    if layout is None:
        raise InputError(f"{origin}: the file is empty, or holds only comments")
    layout = layout.keeping(settings.attributes or ())
    if layout.titles:
        reading.note(origin, f"skipped the title {examples(layout.titles)}")
    # Cut by bytes, so that a stray quote in a title cannot swallow rows.
    data = data[sum(len(line.encode()) + 1 for line in head[: layout.start]) :]

    def rows() -> Iterator[tuple[int, list[str]]]:
        return _whole_rows(origin, data, layout, reading, if_ragged)

    batch_rows = max(_BATCH_CELLS // layout.width, _MIN_BATCH_ROWS)
    batch_bytes = min(batch_rows * max(len(head[-1]), 2 * layout.width), _MAX_BATCH_BYTES)
    batches = (
        None if layout.keeps_list else _regular_batches(_tidied(origin, data, layout, reading), layout, batch_bytes)
    )
    batches = batches or _batches((row for _, row in rows()), batch_rows)
    if not batches:
        raise InputError(f"{origin}: the file has a header but no rows")
    columns = [_join(parts) for parts in zip(*batches, strict=True)]
    # A column with no name and no value is what a trailing or leading separator leaves.
    names = layout.names or ("",) * layout.width
    filled = [n for n, cells in enumerate(columns) if names[n] or cells.dtype != object or any(cells)]
    is_as_trained = is_data and reading.earlier and len(reading.earlier.header) == layout.width
    kept = range(layout.width) if is_as_trained or not filled else range(filled[0], filled[-1] + 1)
    return Table(
        origin,
        tuple(names[n] for n in kept) if layout.names else (),
        [columns[n] for n in kept],
        lambda row: f"line {next(itertools.islice(rows(), row, None))[0]}",
        layout.separator,
        DecimalMark(settings.decimal, is_certain=True) if settings.decimal else None,
    )


def _tidied(origin: str, data: bytes, layout: Layout, reading: Reading) -> bytes:
    """Prepare text for Arrow: empty the comments, shorten the separators, and cut off any list that ends each row."""
    comments = []

    def kept(line: re.Match[bytes]) -> bytes:
        if not layout.is_comment(line[0].decode()):
            return line[0]
        comments.append(line)
        return b""

    if any(mark in data for mark in (b"#", b"%", b"`")):  # a search for // would take a tenth of the whole time
        data = re.sub(MARKED_LINE.encode(), kept, data)
    _note_comments(origin, len(comments), reading)
    if layout.separator == SPACES:
        data = data.replace(b"\t", b" ")
    if layout.separator == SPACES and re.search(rb"(?m)^ | $|  ", data[:10_000]):
        while b"  " in data and b'"' not in data:
            data = data.replace(b"  ", b" ")
        data = data.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
    if layout.ends_in_list:
        mark = re.escape(layout.separator)
        named_cells = rf"(?m)^((?:[^{mark}\n]*{mark}){{{layout.width - 1}}}[^{mark}\n]*).*"
        data = re.sub(named_cells.encode(), rb"\1", data)
    return data


def _note_comments(origin: str, count: int, reading: Reading) -> None:
    if count:
        reading.note(origin, f"skipped {counted(count, 'comment line')} among the rows")


def arrow_reader(*parts: bytes) -> Any:
    """Return a reader of a copy that Arrow owns.

    Arrow's threads may let go of their input after a read has returned. For a Python object that takes the
    interpreter's lock, which aborts a process that is already ending.
    """
    copy = pa.BufferOutputStream()
    for part in parts:
        copy.write(part)
    return pa.BufferReader(copy.getvalue())


def _regular_batches(data: bytes, layout: Layout, batch_bytes: int) -> list[list[Array]] | None:
    """Read batches of columns with Arrow. Returns None if a row is blank, repeats the header or spans lines."""
    has_quotes = b'"' in data
    separator = layout.separator
    if len(separator.encode()) > 1:
        if has_quotes:
            return None
        data, separator = data.replace(separator.encode(), ONE_BYTE.encode()), ONE_BYTE
    names = [str(column) for column in range(layout.width)]
    options = (
        arrow_csv.ReadOptions(column_names=names, block_size=2 * _MAX_BATCH_BYTES, use_threads=False),
        arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    batches = []
    end = 0
    while (start := end) < len(data):
        end = data.find(b"\n", start + batch_bytes) + 1 or len(data)
        try:
            batch = arrow_csv.read_csv(arrow_reader(data[start:end], b"\n"), *options)
        except pa.ArrowInvalid:
            return None
        columns = [cells.combine_chunks() for cells in batch.columns]
        starts = [compute.ascii_trim_whitespace(cells) for cells in columns[:2]]
        irregular = [compute.equal(compute.binary_join_element_wise(*starts, ""), "")]
        irregular.append(compute.starts_with(starts[0], "//"))
        if layout.names:
            irregular.append(compute.is_in(starts[0], pa.array(layout.names)))
        if has_quotes:  # Arrow takes a quote after a space for text, and lets the last one stay open
            irregular += [compute.match_substring_regex(cells, '^ +"|\n') for cells in columns]
        if any(found.true_count for found in irregular):
            return None
        if len(starts[0]):
            batches.append(list(map(_compact, columns)))
    return batches


def _whole_rows(
    origin: str, data: bytes, layout: Layout, reading: Reading, if_ragged: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not blank, a comment or a repeated header."""
    file = io.BytesIO(data)
    following = layout.start + 1
    repeats = comments = 0
    spanning = []
    for line in _lines(file):
        end = file.tell()
        is_comment = layout.is_comment(line)
        comments += is_comment
        row, count = ([""], 1) if is_comment else layout.read(line, _lines(file))
        number, following = following, following + count
        if row is None:
            raise InputError(f"{origin}, line {number}: {OPEN_QUOTE}")
        if count > 1:
            spanning.append(number)
        else:
            file.seek(end)  # it may have looked ahead
        if not "".join(row).strip():
            continue
        if len(row) != layout.width and (fault := layout.width_fault(row)):
            raise InputError(f"{origin}, line {number}: {fault}{'' if layout.names else if_ragged}")
        if not layout.is_header(row):
            yield number, row[: layout.width] + [""] * (layout.width - len(row))
        elif all(cell.strip() == name for cell, name in zip(row, layout.names, strict=False)):
            repeats += 1
        else:
            raise InputError(f"{origin}, line {number}: the header comes again in another order; split the file here")
    _note_comments(origin, comments, reading)
    if spanning:
        cause = (
            f"a quoted value spans lines ({counted(len(spanning), 'such row')}); a stray quote would hide rows in it"
        )
        reading.warn(f"{origin}, line {spanning[0]}", cause)
    if repeats:
        reading.note(origin, f"skipped {counted(repeats, 'repeated header')}")


def _lines(file: io.BytesIO) -> Iterator[str]:
    for line in file:
        yield line.decode().removesuffix("\n")


def _batches(rows: Iterator[list[str]], size: int) -> list[list[Array]]:
    batches = []
    while batch := list(itertools.islice(rows, size)):
        batches.append([_compact(pa.array(cells, pa.string())) for cells in zip(*batch, strict=True)])
    return batches


def _compact(cells: Any) -> Array:
    """Store plain digits as integers, and each distinct text once. `007` stays text, so nothing is lost."""
    cells = compute.ascii_ltrim(cells, " ")
    if not compute.ascii_is_decimal(cells).false_count:
        has_leading_zero = compute.starts_with(cells, "0").true_count > compute.equal(cells, "0").true_count
        if not has_leading_zero:
            with suppress(pa.ArrowInvalid):  # beyond 64 bits
                return np.array(cells.cast(pa.int64()))
    coded = cells.dictionary_encode()
    texts: Array = coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices.to_numpy()]
    return texts


def _join(parts: Sequence[Array]) -> Array:
    if any(part.dtype == object for part in parts):
        parts = [part if part.dtype == object else part.astype(str).astype(object) for part in parts]
    return np.concatenate(parts)
