"""Reads a table from a file of any supported format."""

import io
import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.columns import Role, name_key
from spikeloom.graphs.readers.delimited import arrow_reader, read_delimited
from spikeloom.graphs.readers.frames import as_pandas
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import DecimalMark, Table, frame_table
from spikeloom.graphs.readers.unpacking import Unpacked, require_room, unreadable

MAX_LINE_BYTES = 16 * 10**6

_BYTES_PER_CELL = 8
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# NetworkX writes an edge as `a b {'weight': 2}`. Its own reader evaluates that text, so it is matched instead.
_EDGE_WITH_DICT = re.compile(r"([^\s,;]+)[\s,;]([^\s,;{]+)[\s,;]\{((?:'.*)?)\}\s*")
_DICT_ITEM = re.compile(r"""'([^']*)': (?:[\w.]+\('?([^()]*?)'?\)|'([^']*)'|"([^"]*)"|(\[.*?\]|\{.*?\}|[^,]*))""")


def read_table(file: Unpacked, roles: Sequence[Role], reading: Reading, if_ragged: str = "") -> Table:
    """Read all rows of a file. The arguments are those of `read_delimited`."""
    if file.suffix in (".parquet", ".pq") or file.data[:4] == file.data[-4:] == b"PAR1":
        return _read_parquet(file)
    if file.data.startswith(b"PK\x03\x04") and file.suffix == ".xlsx":
        as_written = replace(reading, settings=reading.settings.model_copy(update={"separator": "\t"}))
        table = read_delimited(file.origin, _sheet_as_text(file, reading), roles, as_written, if_ragged)
        return replace(table, separator=None, decimal=DecimalMark("."))
    data = file.utf8(reading.settings.encoding)
    _check_line_length(file.origin, data)
    if re.match(rb'\s*(\[\s*)?\{\s*"', data):
        return _read_json_records(file.origin, data)
    if re.match(rb"\s*<(\?xml|\w+ xmlns)", data):
        raise InputError(f"{file.origin}: this is XML, which is read only as a GraphML or GEXF graph")
    first_line = re.search(rb"(?m)^[^#\n].*", data)
    if first_line and _EDGE_WITH_DICT.fullmatch(first_line[0].decode()):
        return _read_edges_with_dicts(file.origin, data)
    if file.suffix in _JSON_SUFFIXES:
        if not re.match(rb"\s*[\[(]", data):
            raise InputError(f"{file.origin}: JSON is read as a list or an object on each line, or as a list of them")
        if re.match(rb"\s*\[\s*\[", data):
            data = re.sub(rb"\],?", b"\n", data.replace(b"\n", b""))
        data = data.translate(None, b"[]()")
    return read_delimited(file.origin, data, roles, reading, if_ragged)


def parse_json(origin: str, text: bytes, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        cause = "a quote, a comma or a bracket is missing or misplaced, or the file is cut off"
        raise InputError(f"{origin}, line {line}: not valid JSON: {cause}") from None


def _check_line_length(origin: str, data: bytes) -> None:
    start = 0
    while start + MAX_LINE_BYTES < len(data):
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line = data.count(b"\n", 0, start) + 1
            raise InputError(f"{origin}, line {line}: longer than the limit of {MAX_LINE_BYTES / 1e6:g} MB")
        start = end + 1


def _read_parquet(file: Unpacked) -> Table:
    import pyarrow.parquet  # type: ignore[import-untyped,unused-ignore]

    try:
        stored = pyarrow.parquet.ParquetFile(arrow_reader(file.data))
        require_room(file.origin, _BYTES_PER_CELL * stored.metadata.num_rows * stored.metadata.num_columns)
        frame = as_pandas(stored.read(), file.origin)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise unreadable(file.origin, error) from None
    return frame_table(frame, file.origin, lambda row: f"row {row + 1}")


def _sheet_as_text(file: Unpacked, reading: Reading) -> bytes:
    """Convert the first sheet to text, so that its titles and header are found as in any other table."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles that openpyxl does not know
            workbook = pd.ExcelFile(io.BytesIO(file.data), engine="openpyxl")
            sheet = workbook.book.worksheets[0]
            require_room(file.origin, _BYTES_PER_CELL * (sheet.max_row or 0) * (sheet.max_column or 0))
            frame = workbook.parse(0, header=None, dtype=object, na_filter=False)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook raises errors of several libraries
        raise unreadable(file.origin, error) from None
    reading.note_unused(file.origin, [f"the sheet {name!r}" for name in workbook.sheet_names[1:]])
    return str(frame.to_csv(sep="\t", header=False, index=False, lineterminator="\n")).encode()


def _read_json_records(origin: str, data: bytes) -> Table:
    """Read JSON objects as rows. pandas' own reader would turn large ids into floats, and name no line."""
    if data.lstrip().startswith(b"["):
        records = {f"item {n}": item for n, item in enumerate(parse_json(origin, data), 1)}
    else:
        lines = enumerate(data.split(b"\n"), 1)
        records = {f"line {n}": parse_json(origin, line, n) for n, line in lines if line.strip()}
    for place, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{origin}, {place}: not an object, as the first is")
    return _records_table(origin, records)


def _read_edges_with_dicts(origin: str, data: bytes) -> Table:
    records = {}
    for number, line in enumerate(data.decode().split("\n"), 1):
        edge = _EDGE_WITH_DICT.fullmatch(line)
        if edge:
            attributes = {name: "".join(value) for name, *value in _DICT_ITEM.findall(edge[3])}
            records[f"line {number}"] = {0: edge[1], 1: edge[2], **attributes}
        elif line.strip() and not line.startswith("#"):
            raise InputError(f"{origin}, line {number}: not `source target {{attributes}}`, as the first edge is")
    table = _records_table(origin, records)
    return replace(table, names=("source", "target", *table.names[2:]))


def _records_table(origin: str, records: dict[str, Any]) -> Table:
    frame = pd.DataFrame(list(records.values()), dtype=object)
    firsts: dict[str, Any] = {}
    for name in frame.columns:  # a key in another letter case is the same, unless an object has both
        first = firsts.setdefault(name_key(str(name)), name)
        if first != name and not (frame[first].notna() & frame[name].notna()).any():
            frame[first] = frame[first].where(frame[first].notna(), frame.pop(name))
    return frame_table(frame, origin, list(records).__getitem__)
