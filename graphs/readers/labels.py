"""Reads one class for each node from a table."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples, loose_spelling
from spikeloom.graphs.ids import positions
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.bipartite import kind_column, node_column, read_ids
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.event_columns import NO_VALUE
from spikeloom.graphs.readers.files import read_table
from spikeloom.graphs.readers.given_split import split_columns, table_split
from spikeloom.graphs.readers.layout import is_value
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, distinct_text, texts
from spikeloom.graphs.readers.unpacking import unpack

_ADVICE = "pass --label-columns NODE,LABEL (names, or positions from 1)"
_ONE_LABEL = "a node takes one label"
_NO_LABEL = NO_VALUE | {"\\n", "-", "n.a", "nil", "none", "--", "-1", "-1.0"}
_NO_LABEL |= {"unknown", "unk", "unlabeled", "unlabelled", "no label", "missing", "undefined", "not available"}


@dataclass(frozen=True)
class Labels:
    """The labelled nodes: their distinct `ids` in the order of their rows, and `codes` into `classes`.

    Attributes:
        origin: The table, with the position of its `node_column` and the `title` of its label column.
        split: As in `Contents`.
    """

    ids: Array
    codes: Array
    classes: tuple[str, ...]
    origin: str = ""
    node_column: int = 0
    title: str = ""
    split: dict[str, Array] = field(default_factory=dict)


NO_LABELS = Labels(np.empty(0, dtype=object), np.empty(0, dtype=np.int32), ())


def read_label_file(path: Path, graph: Contents, reading: Reading) -> Table:
    """Read a label file as a table, recognising a header with unusual names too."""
    roles = columns.header_roles(reading.settings.label_columns, columns.NODE, columns.LABEL)
    table = read_table(unpack(path), roles, reading, f". Note that {_ONE_LABEL}")
    # A header such as `person,team` looks like a row, but names no node and a class that no other row has.
    if table.names or len(table) < 3 or len(table.columns) != 2:
        return table
    node, label = names = (table.cell(0, 0), table.cell(0, 1))
    spellings = [node, *(f"{kind}:{node}" for kind in graph.schema.kinds or ())]
    if any(map(is_value, names)) or any(name in graph.ids for name in spellings) or label in table.columns[1][1:]:
        return table
    reading.note(table.origin, f"{node!r} and {label!r} are read as its header")
    rows = [column[1:] for column in table.columns]
    return replace(table, names=names, columns=rows, locate=lambda row: table.locate(row + 1))


def read_label_table(table: Table, chosen: tuple[str, ...] | None, graph: Contents, reading: Reading) -> Labels:
    """Read the labels and any split from a table of nodes. `chosen` is the user's choice of columns."""
    if not len(table):
        return NO_LABELS
    if len(table.columns) < 2:
        raise table.error(0, "a label needs two values, the node and its class")
    pairs = columns.chosen_columns(table, chosen or (), "--label-columns")
    splits = split_columns(table, columns.other_columns(table, *pairs)) if len(table.columns) > 2 else []
    kind = kind_column(table, graph)
    pairs = pairs or _find_columns(table, graph, [kind, *splits])
    if not reading.settings.features or Path(reading.settings.features) != Path(table.origin):
        reading.note_unused(table.origin, map(table.title, columns.other_columns(table, kind, *pairs, *splits)))
    return read_labels(table, pairs, graph, reading, splits)


def read_labels(table: Table, pairs: list[int], graph: Contents, reading: Reading, splits: list[int]) -> Labels:
    """Read labels from `pairs`, the columns of a node and its label or of two such pairs. `splits` hold a split."""
    if len(pairs) not in (2, 4):
        raise InputError(f"{table.origin}: --label-columns takes NODE,LABEL or SOURCE,LABEL,TARGET,LABEL")
    if len(table.columns) > 2:
        reading.note(table.origin, f"the labels of {table.titles(pairs[::2])} are in {table.titles(pairs[1::2])}")
    ends = [read_ids(table, column, graph) for column in pairs[::2]]
    nodes, ids = ends[0]
    cells = table.columns[pairs[1]]
    split = table_split(table, splits, ids[nodes]) if reading.earlier is None else {}
    if len(ends) == 2:
        nodes, ids = distinct_text(np.concatenate([names[codes] for codes, names in ends]))
        cells = np.concatenate([texts(cells), texts(table.columns[pairs[3]])])
    spelling_codes, spellings = distinct_text(cells)
    names = _class_names(spellings.tolist(), np.bincount(spelling_codes), table.origin, reading)
    classes = sorted(set(names) - {""})
    if all(re.fullmatch(r"-?\d{1,30}", name) for name in classes):
        classes.sort(key=int)
    codes = positions(classes, names)[spelling_codes]

    rows = np.flatnonzero(codes >= 0)
    if len(rows) < len(codes):
        reading.note(table.origin, f"no label in {counted(len(codes) - len(rows), 'row')}")
    _, first, inverse = np.unique(nodes[rows], return_index=True, return_inverse=True)
    earlier = rows[first][inverse]
    clashes = np.flatnonzero(codes[rows] != codes[earlier])
    if clashes.size:
        row, other = int(rows[clashes[0]]), int(earlier[clashes[0]])
        there = f"{classes[codes[other]]!r} in {table.locate(other % len(table))}"
        cause = f"node {ids[nodes[row]]!r} is labelled {classes[codes[row]]!r} here and {there}; {_ONE_LABEL}"
        raise table.error(row % len(table), cause)
    kept = np.sort(rows[first])
    title = table.title(pairs[1])
    return Labels(ids[nodes[kept]], codes[kept].astype(np.int32), tuple(classes), table.origin, pairs[0], title, split)


def find_label_column(table: Table, taken: list[int | None], advice: str) -> int | None:
    """Find the label column by name, passing over Gephi's `Label`, which is a distinct caption for each node."""
    captions = [
        column
        for column in columns.matches(table.names, columns.LABEL[:1])
        if len(table) > 3 and len(distinct_text(table.columns[column])[1]) == len(table)
    ]
    return columns.find_column(table, columns.LABEL, "label", advice, taken + captions)


def _find_columns(table: Table, graph: Contents, taken: list[int | None]) -> list[int]:
    node = node_column(table, graph, _ADVICE)
    label = find_label_column(table, [node, *taken], _ADVICE)
    free = columns.other_columns(table, node, label, *taken)
    if node is None and free:
        # Of unnamed columns, the node's names most nodes. Numbered classes name some too, but are few.
        values = {n: distinct_text(table.columns[n])[1] for n in free}
        node = max(free, key=lambda n: (positions(graph.ids, values[n]) >= 0).sum())
        if label is None and len(values[free[0]]) >= len(values[node]):
            node = free[0]
        free.remove(node)
    if node is None or (label is None and len(free) != 1):
        cause = f"cannot tell the label, and {_ONE_LABEL}"
        raise InputError(f"{table.origin}: {cause}; {columns.list_columns(table)}; {_ADVICE}")
    return [node, free[0] if label is None else label]


def _no_label_marks(spellings: list[str], reading: Reading) -> list[str]:
    marks = {name for name in spellings if loose_spelling(name) in _NO_LABEL}
    if reading.rules.no_label_words is not None:
        marks = {name for name in marks if name.casefold() in reading.rules.no_label_words}
    real = [name for name in spellings if name not in marks]
    if real and all(re.fullmatch("[A-Z]{2}", name) for name in real):  # beside EU and AS, NA is a continent
        marks.discard("NA")
    if "+" in real:
        marks.discard("-")
    if len(real) < 2:  # then these are the other class
        marks = {name for name in marks if name.lower() != "none"}
    if len(real) < 2 or any(name.startswith("-") for name in real):
        marks -= {"-1", "-1.0"}
    return sorted(marks - {""})


def _class_names(spellings: list[str], sizes: Array, origin: str, reading: Reading) -> list[str]:
    """Return the class that each spelling means, or the empty text for no label."""
    marks = _no_label_marks(spellings, reading)
    if marks:
        reading.warn(origin, f"{examples(marks)} is read as no label; rename it if it is a class")
    names = ["" if name in marks else name for name in spellings]
    if all(re.fullmatch(r"(-?\d+([.,]0)?)?", name) for name in names):
        names = [re.sub(r"[.,]0$", "", name) for name in names]
    known = set(names) - {""}
    lists = sorted(name for name in known if re.search("[;|,]", name) and known & set(re.split(r" *[;|,] *", name)))
    if lists:
        reading.warn(origin, f"{_ONE_LABEL}, so {examples(lists)} is a class of its own")

    use = Counter(dict(zip(names, sizes.tolist(), strict=True)))
    usual: dict[str, str] = {}
    for name in sorted(use, key=lambda name: (-use[name], name)):
        usual.setdefault(loose_spelling(name), name)
    merged = sorted(set(use) - set(usual.values()))
    if merged:
        meant = examples([usual[loose_spelling(name)] for name in merged])
        cause = "labels that differ only in case or a full stop are one class"
        reading.warn(origin, f"{cause}: {examples(merged)} read as {meant}")
    return [usual[loose_spelling(name)] for name in names]
