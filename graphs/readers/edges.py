"""Reads a graph's events from an edge table."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.kinds import UNNAMED_KINDS
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.bipartite import with_kinds
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.edge_columns import find_end_labels, find_roles, header_of
from spikeloom.graphs.readers.event_columns import find_event_columns, read_event_columns
from spikeloom.graphs.readers.evidence import FEW_ROWS, ColumnProfile
from spikeloom.graphs.readers.files import read_table
from spikeloom.graphs.readers.given_split import split_columns
from spikeloom.graphs.readers.layout import is_value
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, distinct_text, texts
from spikeloom.graphs.readers.times import is_clock, is_date, parse_times, untimed, with_possible_days
from spikeloom.graphs.readers.unpacking import Unpacked
from spikeloom.graphs.readers.weights import read_weights

_KONECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*%\s*(sym|asym|bip)[ \t]+(\w*weighted|positive|\w*signed|dynamic)\b")
_AUTHORS_FILES = ("dblp.txt", "tmall.txt", "patent_edges.json")
_ROLES = (columns.SOURCE, columns.TARGET, columns.TIME)
_IF_RAGGED = ". If this is an adjacency list, end its name with .adjlist"


def read_edge_file(file: Unpacked, reading: Reading) -> Contents:
    """Read a file that holds an edge table, allowing for KONECT's header and the SpikeNet benchmarks' files."""
    settings = reading.settings
    roles = columns.header_roles(settings.columns, *_ROLES)
    konect = _KONECT.match(file.data) if reading.rules.detects_dialects else None
    if konect:  # its files mix tabs and spaces
        file = replace(file, data=file.data.replace(b"\t", b" "))
    table = read_table(file, roles, reading, _IF_RAGGED)
    if konect and not table.names:
        if konect[2] == b"dynamic":
            reading.warn(file.origin, "KONECT's rows with the weight -1 remove an edge, but are read as events")
        return read_edge_table(_with_konect_names(table), reading, declared_bipartite=konect[1] == b"bip")
    if file.name in _AUTHORS_FILES and not table.names and len(table.columns) > 2 and not settings.weight_column:
        if file.name == "patent_edges.json" and not settings.columns and reading.rules.detects_dialects:
            table = with_possible_days(table, 2, reading)
        settings = settings.model_copy(update={"columns": settings.columns or ("1", "2", "3")})
    return read_edge_table(table, replace(reading, settings=settings))


def read_edge_table(table: Table, reading: Reading, *, declared_bipartite: bool = False) -> Contents:
    """Read the events of a table. `declared_bipartite` is set if the file's format declares it bipartite."""
    if not len(table):
        raise InputError(f"{table.origin}: there are no edges")
    if len(table.columns) < 2:
        raise table.error(0, "an edge needs a source and a target, separated by a comma, tab or space")
    table, clock = _join_date_and_clock(table)
    named = find_event_columns(table, reading)
    used = find_roles(table, [clock, *named.values()], reading)
    event_columns = read_event_columns(table, named, used, reading)
    ends = [table.columns[column] for column in used[:2]]
    if ends[0].dtype != ends[1].dtype:
        ends = [end.astype(object) for end in ends]
    codes, ids = distinct_text(np.concatenate(ends))
    codes = codes.astype(np.int32).reshape(2, -1)
    missing = (ids == "")[codes]
    table.refuse_any(missing.any(axis=0), lambda row: f"the {'source' if missing[0, row] else 'target'} is missing")
    for row in range(min(len(table), FEW_ROWS)):
        if ids[codes[1, row]].startswith(("{}", "{'")):
            cause = "the target is a set of attributes; multiline adjacency lists and nested records are not read"
            raise table.error(row, cause)
    times = parse_times(table, used[2], reading) if len(used) == 3 else untimed(len(table))
    schema = Schema(header=header_of(table), columns=tuple(used))
    weights, weight_columns = read_weights(table, [*used, clock, *named.values()], reading)
    contents = Contents(table.origin, ids, codes[0], codes[1], times, schema=schema)
    contents = replace(contents, event_columns=event_columns, weights=weights)
    if reading.earlier:  # it holds on to the whole file, and only later data needs it
        contents = replace(contents, locate=table.locate)
    _warn_of_a_header(table, contents, reading)

    names = [table.names[column] for column in used[:2]] if table.names else list(UNNAMED_KINDS)
    contents = with_kinds(contents, names, reading, declared=declared_bipartite or bool(columns.two_kinds(names)))
    _warn_of_two_numberings(table, used, contents, reading)
    _note_roles(table, used, reading)
    if clock is not None and clock - 1 in used:
        used.append(clock)
    return _with_own_labels(contents, table, [*used, *named.values(), *weight_columns], reading)


def _note_roles(table: Table, used: list[int], reading: Reading) -> None:
    """Note which column has which role, unless the header makes that obvious."""
    roles = list(zip(("source", "target", "time"), used, _ROLES, strict=False))
    if len(used) < len(table.columns) or any(columns.matches(table.names, usual) != [n] for _, n, usual in roles):
        reading.note(table.origin, ", ".join(f"{role} is {table.title(n)}" for role, n, _ in roles))


def _with_konect_names(table: Table) -> Table:
    names = ["source", "target", "weight", "time", *[""] * len(table.columns)][: len(table.columns)]
    if len(names) == 3 and ColumnProfile(2, table.columns[2]).holds_unix_times:  # copies that dropped the weight
        names[2] = "time"
    return replace(table, names=tuple(names))


def _join_date_and_clock(table: Table) -> tuple[Table, int | None]:
    """Join a date column to a time of day in the next one. Also returns the position of the latter."""
    for clock in range(1, len(table.columns)):
        day = table.cell(0, clock - 1)
        if is_clock(table.cell(0, clock)) and is_date(day) and ":" not in day:
            joined = texts(table.columns[clock - 1]) + " " + texts(table.columns[clock])
            return table.with_column(clock - 1, joined), clock
    return table, None


def _warn_of_a_header(table: Table, contents: Contents, reading: Reading) -> None:
    """Warn if the first row may be an unusual header: it alone joins two nodes that have no other edge."""
    first = contents.ids[[contents.source[0], contents.target[0]]]
    if table.names or len(table) < FEW_ROWS or any(map(is_value, first)):
        return
    degrees = np.bincount(np.concatenate([contents.source, contents.target]))
    is_apart = (degrees[contents.source] == 1) & (degrees[contents.target] == 1)
    if is_apart[0] and is_apart.sum() == 1:
        names = ",".join(first)
        reading.warn(table.origin, f"the first row is read as an edge; if it is a header, pass --columns {names}")


def _warn_of_two_numberings(table: Table, used: list[int], contents: Contents, reading: Reading) -> None:
    """Warn if sources and targets seem separately numbered: without gaps from one start, up to different ends."""
    ends = [table.columns[column] for column in used[:2]]
    is_settled = contents.schema.kinds or reading.settings.one_kind or reading.earlier
    if is_settled or any(end.dtype.kind != "i" for end in ends) or ends[0].min() != ends[1].min():
        return
    fewer, more = sorted(int(end.max()) - int(end.min()) + 1 for end in ends)
    if fewer >= FEW_ROWS and more > 1.2 * fewer and sum(len(pd.unique(end)) for end in ends) == fewer + more:
        advice = "pass --bipartite if they are two kinds of node, or --one-kind if not"
        reading.warn(table.origin, f"{table.titles(used[:2])} each seem to have their own numbering; {advice}")


def _with_own_labels(contents: Contents, table: Table, used: list[int], reading: Reading) -> Contents:
    """Offer the table as the source of labels if it holds some, and note the unused columns."""
    settings = reading.settings
    label_columns: tuple[int, ...] = ()
    if settings.labels is None:
        if reading.earlier is None:
            label_columns = find_end_labels(table, used)
        if settings.label_columns:
            chosen = tuple(columns.chosen_columns(table, settings.label_columns, "--label-columns"))
            if chosen not in (label_columns[:2], label_columns[2:]):  # one end's label stands for both
                label_columns = chosen
    unused = [column for column in range(len(table.columns)) if column not in (*used, *label_columns)]
    reading.note_unused(table.origin, map(table.title, unused))
    splits = split_columns(table, unused[:12])
    if splits:
        cause = "splits the events, and is not used; a split of the nodes belongs in the label table"
        reading.warn(table.origin, f"{table.titles(splits)} {cause}")
    if not label_columns:
        return contents
    table = table.with_column(used[0], contents.ids[contents.source])
    table = table.with_column(used[1], contents.ids[contents.target])
    return replace(contents, labels=table, label_columns=label_columns)
