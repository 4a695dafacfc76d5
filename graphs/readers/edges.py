"""Reads a graph's events from an edge table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.kinds import UNNAMED_KINDS
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.bipartite import with_kinds
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.edge_columns import find_end_labels, find_roles, refuse_other_order
from spikeloom.graphs.readers.event_columns import find_event_columns, read_event_columns, require_event_columns
from spikeloom.graphs.readers.evidence import FEW_ROWS, ColumnProfile
from spikeloom.graphs.readers.files import read_table
from spikeloom.graphs.readers.given_split import split_columns
from spikeloom.graphs.readers.later_columns import ROLE_NAMES, later_decimal_mark, match_columns
from spikeloom.graphs.readers.numbers import find_decimal_mark
from spikeloom.graphs.readers.outcome_rows import fold_outcome_rows, marked_rows, note_columns
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.rows import SEPARATORS, is_value
from spikeloom.graphs.readers.table import DecimalMark, Table, distinct_text
from spikeloom.graphs.readers.times import join_clocks, parse_times, untimed, with_possible_days
from spikeloom.graphs.readers.unpacking import Unpacked
from spikeloom.graphs.readers.weights import chosen_weight, named_weights, read_weights

_KONECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*%\s*(sym|asym|bip)[ \t]+(\w*weighted|positive|\w*signed|dynamic)\b")
_AUTHORS_FILES = ("dblp.txt", "tmall.txt", "patent_edges.json")
_ROLES = (columns.SOURCE, columns.TARGET, columns.TIME)
_IF_RAGGED = ". If this is an adjacency list, end its name with .adjlist"


def read_edge_file(file: Unpacked, reading: Reading) -> Contents:
    """Read a file that holds an edge table, allowing for KONECT's header and the SpikeNet benchmarks' files."""
    settings = reading.settings
    trained = reading.earlier or Schema()
    names = [trained.header[column] for column in trained.columns if trained.header[column]]
    roles = columns.header_roles([*(settings.columns or ()), *names], *_ROLES)
    if not settings.separator and trained.separator not in (None, *SEPARATORS):  # the usual ones are found anyway
        is_kept = str(trained.separator).encode() in file.data[:100_000]
        settings = settings.model_copy(update={"separator": trained.separator if is_kept else None})
    konect = _KONECT.match(file.data) if reading.rules.detects_dialects else None
    if konect:  # its files mix tabs and spaces
        file = replace(file, data=file.data.replace(b"\t", b" "))
    table = read_table(file, roles, replace(reading, settings=settings), _IF_RAGGED)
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
        advice = "; if another mark separates them, name it, as in --separator ::" if table.separator else ""
        raise table.error(0, f"an edge needs a source and a target{advice}")
    used, named, weight_columns = _find_columns(table, reading)
    notes = note_columns(table, reading) if marked_rows(table, reading).any() else []
    table, codes, ids = _read_ends(fold_outcome_rows(table, used, named, reading), used, reading)
    values = list(chain(*named.values()))
    table = _with_decimal_mark(table, [*used[2:3], *values, *weight_columns], reading)
    table, clock_digits = join_clocks(table, used[2], used[3], reading) if len(used) == 4 else (table, 0)
    times = parse_times(table, used[2], reading) if len(used) > 2 else untimed(len(table))
    event_columns = read_event_columns(table, named, reading)
    weights, weight_columns = read_weights(table, weight_columns, reading)
    schema = Schema(
        header=table.names or ("",) * len(table.columns),
        columns=tuple(used),
        clock_digits=clock_digits,
        weight_columns=tuple(weight_columns),
        separator=table.separator,
        decimal=table.decimal.mark if table.decimal and table.decimal.is_certain else None,
    )
    contents = Contents(table.origin, ids, codes[0], codes[1], times, schema=schema)
    contents = replace(contents, event_columns=event_columns, weights=weights)
    if reading.earlier:  # it holds on to the whole file, and only later data needs it
        contents = replace(contents, locate=table.locate, is_outcome=marked_rows(table, reading))
    _warn_of_a_header(table, contents, reading)

    names = [table.names[column] for column in used[:2]] if table.names else list(UNNAMED_KINDS)
    contents = with_kinds(contents, names, reading, declared=declared_bipartite or bool(columns.two_kinds(names)))
    _warn_of_two_numberings(table, used, contents, reading)
    _note_roles(table, used, reading)
    return _with_own_labels(contents, table, [*used, *values, *weight_columns, *notes], reading)


def _find_columns(table: Table, reading: Reading) -> tuple[list[int], dict[str, Sequence[int]], list[int]]:
    """Return the positions of `Schema.columns`, of the event columns by name, and of the weight and the sign."""
    settings, trained = reading.settings, reading.earlier
    if trained and trained.header:
        values = [name for names in settings.event_columns.values() for name in names]
        roles, places = match_columns(table, trained, settings.columns, values)
        if not settings.columns:
            refuse_other_order(table, roles)
        weights = [places[column] for column in trained.weight_columns if column in places]
        weights = weights or (named_weights(table.names, roles) if trained.weight_columns else [])
        present = (name for name in values if set(trained.positions(name)) <= places.keys())
        named: dict[str, Sequence[int]] = {name: [places[n] for n in trained.positions(name)] for name in present}
        require_event_columns(table, named, reading, trained)
        return list(roles), named, weights
    named = find_event_columns(table, reading)
    weights = chosen_weight(table, reading)
    taken = list(chain(*named.values()))
    used = find_roles(table, [*taken, *weights], reading)
    if twice := sorted(set(used) & {*taken, *weights}):
        raise InputError(f"{table.origin}: {table.titles(twice)} is an end or the time of the events, and no more")
    if not settings.columns:
        weights = named_weights(table.names, [*used, *taken], weights)
    return used, named, weights


def _read_ends(table: Table, used: list[int], reading: Reading) -> tuple[Table, Array, Array]:
    """Return the table without any skipped rows, the codes `[2, rows]` of their ends, and the ids."""
    (sources, source_ids), (targets, target_ids) = (distinct_text(table.columns[column]) for column in used[:2])
    places, ids = pd.factorize(np.concatenate([source_ids, target_ids]))
    places = places.astype(np.int32)
    codes = np.stack([places[sources], places[len(source_ids) :][targets]])
    missing = (ids == "")[codes]
    if reading.settings.skip_incomplete and missing.any():
        rows = np.flatnonzero(~missing.any(axis=0))
        if not len(rows):
            raise InputError(f"{table.origin}: no row has both {table.titles(used[:2])}")
        reading.note(table.origin, f"left out {counted(len(table) - len(rows), 'row')} with no source or no target")
        return _read_ends(table.take(rows), used, reading)
    advice = "is missing; --skip-incomplete leaves out such rows"
    table.refuse_any(missing.any(axis=0), lambda row: f"the {'source' if missing[0, row] else 'target'} {advice}")
    for row in range(min(len(table), FEW_ROWS)):
        if ids[codes[1, row]].startswith(("{}", "{'")):
            cause = "the target is a set of attributes; multiline adjacency lists and nested records are not read"
            raise table.error(row, cause)
    return table, codes, ids


def _with_decimal_mark(table: Table, numeric: list[int], reading: Reading) -> Table:
    """Decide the decimal mark. A later table's own values can settle only what the training table left open."""
    if table.decimal:
        return table
    decimal = find_decimal_mark(table, numeric)
    if reading.earlier and reading.earlier.header:
        trained = later_decimal_mark(reading.earlier, table.separator)
        decimal = DecimalMark(decimal.mark) if decimal.is_certain and not trained.is_certain else trained
    return replace(table, decimal=decimal)


def _note_roles(table: Table, used: list[int], reading: Reading) -> None:
    """Note which column has which role, unless the header makes that obvious."""
    is_obvious = all(columns.matches(table.names, usual) == [n] for n, usual in zip(used, _ROLES, strict=False))
    if len(used) == 4 or len(used) < len(table.columns) or not is_obvious:
        roles = zip(ROLE_NAMES, used, strict=False)
        reading.note(table.origin, ", ".join(f"{role} is {table.title(n)}" for role, n in roles))


def _with_konect_names(table: Table) -> Table:
    names = ["source", "target", "weight", "time", *[""] * len(table.columns)][: len(table.columns)]
    if len(names) == 3 and ColumnProfile(2, table.columns[2]).holds_unix_times:  # copies that dropped the weight
        names[2] = "time"
    return replace(table, names=tuple(names))


def _warn_of_a_header(table: Table, contents: Contents, reading: Reading) -> None:
    """Warn if the first row may be an unusual header: it alone joins two nodes that have no other edge."""
    first = contents.ids[[contents.source[0], contents.target[0]]]
    if table.names or reading.settings.header is False or len(table) < FEW_ROWS or any(map(is_value, first)):
        return
    degrees = np.bincount(np.concatenate([contents.source, contents.target]))
    is_apart = (degrees[contents.source] == 1) & (degrees[contents.target] == 1)
    if is_apart[0] and is_apart.sum() == 1:
        reading.warn(table.origin, "the first row is read as an edge; pass --header if it holds names, or --no-header")


def _warn_of_two_numberings(table: Table, used: list[int], contents: Contents, reading: Reading) -> None:
    """Warn if sources and targets seem separately numbered: from one start up to different ends."""
    ends = [table.columns[column] for column in used[:2]]
    is_settled = contents.schema.kinds or reading.settings.one_kind or reading.earlier
    if is_settled or any(end.dtype.kind != "i" for end in ends):
        return
    fewer, more = sorted(int(end.max()) - int(end.min()) + 1 for end in ends)
    if fewer < FEW_ROWS or more <= 1.2 * fewer or abs(int(ends[0].min()) - int(ends[1].min())) > fewer / 10:
        return
    # User 7 meets item 7 by chance, where most graphs have no loops. Or else neither numbering has a gap.
    if (ends[0] == ends[1]).any() or sum(len(pd.unique(end)) for end in ends) == fewer + more:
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
