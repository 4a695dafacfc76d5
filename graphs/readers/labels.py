"""Reads one class for each node from a table."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples, loose_spelling
from spikeloom.graphs.ids import numbered_ids, positions
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.bipartite import kind_column, node_column, read_ids
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.files import read_table
from spikeloom.graphs.readers.given_split import split_columns, table_split
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.rows import is_value
from spikeloom.graphs.readers.table import NO_VALUE, Table, distinct_text, texts
from spikeloom.graphs.readers.unpacking import unpack

_ADVICE = "--label-columns NODE,LABEL"
_ONE_LABEL = "a node takes one label"
_NO_LABEL = NO_VALUE | {"\\n", "-", "n.a", "nil", "none", "--", "-1", "-1.0"}
_NO_LABEL |= {"unknown", "unk", "unlabeled", "unlabelled", "no label", "missing", "undefined", "not available"}
_MISSING_CODE = re.compile(r"-(9+[789]|77+|88+|100+|128|32768|2147483648)([.,]0+)?")  # as surveys and PyTorch write
_NAMES_LABEL = re.compile(r"\b(labels?|class)( (id|name|code|idx|index|no|number))?$")
_NAMES_NODE = re.compile(r"\b(ids?|node|vertex|number|no|key|name|address|account|user|customer)$")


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
    """Read a label file as a table of nodes and labels, even if it has only a label on each line."""
    roles = columns.header_roles(reading.settings.label_columns, columns.NODE, columns.LABEL)
    table = read_table(unpack(path), roles, reading, f". Note that {_ONE_LABEL}")
    return _with_nodes(table, graph, reading) if len(table.columns) == 1 else with_header(table, graph, reading)


def with_header(table: Table, graph: Contents, reading: Reading) -> Table:
    """Recognise a header such as `person,team`: it names no node, and no other row has any of its values."""
    if table.names or len(table) < 3:
        return table
    names = tuple(table.cell(0, column) for column in range(len(table.columns)))
    spellings = [*names, *(f"{kind}:{name}" for kind in graph.schema.kinds or () for name in names)]
    rows = [column[1:] for column in table.columns]
    recurs = any(name in texts(cells) for name, cells in zip(names, rows, strict=True))
    if any(map(is_value, names)) or recurs or any(name in graph.ids for name in spellings):
        return table
    reading.note(table.origin, f"{' and '.join(map(repr, names))} are read as its header")
    return replace(table, names=names, columns=rows, locate=lambda row: table.locate(row + 1))


def _with_nodes(table: Table, graph: Contents, reading: Reading) -> Table:
    """Give each label the node with its line's number. The graph must show whether those count from 0 or from 1."""
    count = len(table)
    start, end = (int(re.sub(r"\D", "", table.locate(row))) for row in (0, count - 1))
    fits = [first for first in (0, 1) if (positions(numbered_ids(count, first), graph.ids) >= 0).all()]
    if end - start >= count:
        cause = "it has empty lines, so write NA for no label, or"
    elif len(set(texts(table.columns[0]))) == count > 3:
        cause = "no two are alike, as if they were the ids, so"
    elif not fits:
        cause = f"the nodes ({examples(graph.ids)}) are not numbered from 0 or 1 to match, so"
    elif len(fits) == 2 or (len(graph.ids) == count - 1 and table.cell(0, 0) == "0"):  # pandas' header is 0
        cause = "the graph does not show which node the first is for, so"
    else:
        reading.note(table.origin, f"has a label on each line, read as those of the nodes from {fits[0]} on")
        return replace(table, names=("node", "label"), columns=[numbered_ids(count, fits[0]), *table.columns])
    raise InputError(f"{table.origin}: has {counted(count, 'label')} and no ids; {cause} write each line as NODE,LABEL")


def read_label_table(table: Table, chosen: tuple[str, ...] | None, graph: Contents, reading: Reading) -> Labels:
    """Read the labels and any split from a table of nodes. `chosen` is the user's choice of columns."""
    if not len(table):
        return NO_LABELS
    if len(table.columns) < 2:
        raise table.error(0, "a label needs two values, the node and its class")
    pairs = columns.chosen_columns(table, chosen or (), "--label-columns")
    splits = split_columns(table, columns.other_columns(table, *pairs)) if len(table.columns) > 2 else []
    kind = kind_column(table, graph)
    pairs = pairs or _find_columns(table, graph, [kind, *splits], reading)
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


def _captions(table: Table) -> list[int]:
    """Find Gephi's `Label`, which is a distinct caption for each node."""
    named = columns.matches(table.names, columns.LABEL[:1])
    return [column for column in named if len(distinct_text(table.columns[column])[1]) == len(table) > 3]


def _named(table: Table, words: re.Pattern[str], among: list[int]) -> list[int]:
    return [n for n in among if table.names and words.search(" ".join(columns.name_words(table.names[n])))]


def likeliest_nodes(table: Table, graph: Contents, among: list[int], default: int | None = None) -> list[int]:
    """Find the columns that are named for nodes, best first; or else `default`, or the one that names most nodes."""
    usual = columns.matches(table.names, columns.NODE)
    if len(usual) < 2 and (node := node_column(table, graph, "")) is not None:
        return [node]
    named = usual or _named(table, _NAMES_NODE, among)
    others = among if default is None else [default]
    ids = list({name.partition(":")[2] for name in graph.ids}) + list(graph.ids) if graph.schema.kinds else graph.ids
    known = {n: pd.Index(distinct_text(table.columns[n])[1], dtype=object).isin(ids).sum() for n in others + named}
    ranked = sorted(known, key=lambda n: -known[n])
    fitting = [n for n in ranked if n in named and 2 * known[n] > known[ranked[0]]]
    return fitting or [n for n in ranked if n in others][:1]


def _find_columns(table: Table, graph: Contents, taken: list[int | None], reading: Reading) -> list[int]:
    """Find the node and the label by the words in the header, or else by the values. Refuses to make a choice."""
    free = columns.other_columns(table, *taken)
    sizes = {n: len(distinct_text(table.columns[n])[1]) for n in free}
    captions = _captions(table)
    labels = columns.matches(table.names, columns.LABEL, [*taken, *captions])
    if not (labels and (reading.earlier or columns.matches([table.names[labels[0]]], columns.LABEL[:1]))):
        labels = [n for n in _named(table, _NAMES_LABEL, free) if n not in labels + captions] + labels
    nodes = likeliest_nodes(table, graph, [n for n in free if n not in labels])
    if len(free) == 2 and nodes:  # numbered classes name nodes too, but are few
        is_first = not (labels or columns.matches(table.names, columns.NODE)) and sizes[free[0]] >= sizes[nodes[0]]
        nodes = free[:1] if is_first else nodes[:1]
    labels = labels or sorted((n for n in free if n not in nodes[:1]), key=lambda n: (sizes[n] < 2, sizes[n], -n))
    choices = [[node, label] for node in nodes for label in labels if node != label]
    if len(choices) == 1:
        return choices[0]
    advice = " or ".join(f"--label-columns {columns.spelling(table, choice)}" for choice in choices[:3])
    cause = f"cannot tell the {'node' if len(labels) == 1 else 'label'}, and {_ONE_LABEL}"
    raise InputError(f"{table.origin}: {cause}; {columns.list_columns(table)}; pass {advice or _ADVICE}")


def _no_label_marks(spellings: list[str], reading: Reading) -> list[str]:
    marks = {name for name in spellings if loose_spelling(name) in _NO_LABEL}
    if reading.rules.no_label_words is not None:
        marks = {name for name in marks if name.casefold() in reading.rules.no_label_words}
    if reading.rules.reads_missing_codes:
        marks |= {name for name in spellings if _MISSING_CODE.fullmatch(name) and name[1:] not in spellings}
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
