"""One class per node, from a table."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.layout import is_value
from spikeloom.graphs.readers.table import Findings, Table, as_text, counted, distinct_text, examples, loose_spelling

_ADVICE = "pass --label-columns NODE,LABEL (names, or positions from 1)"
_NO_LABEL = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-"}


@dataclass(frozen=True)
class Labels:
    """Distinct `ids` in the order of their rows, and the position of each one's class in `classes`."""

    ids: Array
    codes: Array
    classes: tuple[str, ...]


NO_LABELS = Labels(np.empty(0, dtype=object), np.empty(0, dtype=np.int32), ())


def read_labels(table: Table, chosen: tuple[str, ...] | None, findings: Findings) -> Labels:
    if not len(table):
        return NO_LABELS
    node, label = _find_columns(table, chosen)
    if len(table.columns) > 2:
        findings.notes.append(f"{table.origin}: node is {table.title(node)}, label is {table.title(label)}")
    nodes, ids = read_ids(table, node)
    spelling_codes, spellings = distinct_text(table.columns[label])
    names = _class_names(spellings.tolist(), np.bincount(spelling_codes), table.origin, findings)
    classes = sorted(set(names) - {""})
    if all(re.fullmatch(r"-?\d{1,30}", name) for name in classes):
        classes.sort(key=int)
    codes = pd.Index(classes, dtype=object).get_indexer(names)[spelling_codes]

    rows = np.flatnonzero(codes >= 0)
    if len(rows) < len(table):
        findings.notes.append(f"{table.origin}: no label in {counted(len(table) - len(rows), 'row')}")
    _, first, inverse = np.unique(nodes[rows], return_index=True, return_inverse=True)
    earlier = rows[first][inverse]
    if (clash := np.flatnonzero(codes[rows] != codes[earlier])).size:
        row, other = rows[clash[0]], int(earlier[clash[0]])
        raise table.error(
            row,
            f"node {ids[nodes[row]]!r} is labelled {classes[codes[row]]!r} here and "
            f"{classes[codes[other]]!r} in {table.locate(other)}; keep one label per node",
        )
    kept = np.sort(rows[first])
    return Labels(ids[nodes[kept]], codes[kept].astype(np.int32), tuple(classes))


def with_unusual_header(table: Table, graph_ids: Array, findings: Findings) -> Table:
    """A header such as `person,team` looks like a row, but names no node and a class that no other row has."""
    if table.names or len(table) < 3 or len(table.columns) != 2:
        return table
    node, label = names = tuple(as_text(column[0]) for column in table.columns)
    if any(map(is_value, names)) or node in graph_ids or (table.columns[1][1:] == label).any():
        return table
    findings.notes.append(f"{table.origin}: {node!r} and {label!r} are read as its header")
    rows = [column[1:] for column in table.columns]
    return replace(table, names=names, columns=rows, locate=lambda row: table.locate(row + 1))


def read_ids(table: Table, column: int) -> tuple[Array, Array]:
    nodes, ids = distinct_text(table.columns[column])
    if (missing := (ids == "")[nodes]).any():
        raise table.error(int(missing.argmax()), "the node id is missing")
    return nodes, ids


def _find_columns(table: Table, chosen: tuple[str, ...] | None) -> list[int]:
    if len(table.columns) < 2:
        raise table.error(0, "a label needs two values, the node and its class")
    if chosen is not None:
        if len(chosen) != 2:
            raise InputError(f"{table.origin}: --label-columns takes NODE,LABEL")
        return columns.chosen_columns(table, chosen, "--label-columns")
    node = columns.find_column(table, columns.NODE, "node", _ADVICE)
    label = columns.find_column(table, columns.LABEL, "label", _ADVICE)
    free = columns.other_columns(table, node, label)
    if node is None:
        node = free.pop(0)
    if label is None and len(free) != 1:
        raise InputError(f"{table.origin}: cannot tell the label; {columns.list_columns(table)}; {_ADVICE}")
    return [node, free[0] if label is None else label]


def _class_names(spellings: list[str], sizes: Array, origin: str, findings: Findings) -> list[str]:
    """The class that each spelling means, or the empty text for none."""
    real = [name for name in spellings if name.casefold() not in _NO_LABEL]
    # Beside EU and AS, NA is a continent; beside +, - is a sign.
    kept = {"NA"} if real and all(re.fullmatch("[A-Z]{2}", name) for name in real) else set()
    kept |= {"-"} if "+" in real else set()
    markers = sorted(name for name in spellings if name and name.casefold() in _NO_LABEL and name not in kept)
    if markers:
        findings.warnings.append(f"{origin}: {examples(markers)} is read as no label; rename it if it is a class")
    blanked = dict.fromkeys(markers, "")
    names = [blanked.get(name, name) for name in spellings]
    if all(re.fullmatch(r"(-?\d+([.,]0)?)?", name) for name in names):
        names = [re.sub(r"[.,]0$", "", name) for name in names]

    use = Counter(dict(zip(names, sizes.tolist(), strict=True)))
    usual: dict[str, str] = {}
    for name in sorted(use, key=lambda name: (-use[name], name)):
        usual.setdefault(loose_spelling(name), name)
    if merged := sorted(set(use) - set(usual.values())):
        findings.warnings.append(
            f"{origin}: labels that differ only in case or a full stop are one class: {examples(merged)} "
            f"read as {examples([usual[loose_spelling(name)] for name in merged])}"
        )
    return [usual[loose_spelling(name)] for name in names]
