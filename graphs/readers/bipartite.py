"""Keeps the two kinds of node in a bipartite graph apart, in the edges and wherever else an id is given."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.ids import positions
from spikeloom.graphs.kinds import UNNAMED_KINDS, Kinds, kind_prefix
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, distinct_text, texts


def with_kinds(contents: Contents, names: Sequence[str], reading: Reading, *, declared: bool) -> Contents:
    """Give sources and targets ids of their own, if the graph is bipartite.

    Args:
        names: What the source and the target are called.
        declared: Whether the header or the format says that they are of two kinds.
    """
    settings, earlier = reading.settings, reading.earlier
    kinds = (columns.kind_name(names[0]), columns.kind_name(names[1]))
    if not all(kinds) or kinds[0] == kinds[1]:
        kinds = UNNAMED_KINDS
    if earlier and earlier.kinds:
        return _kept_apart(contents, kinds if kinds[::-1] == earlier.kinds else earlier.kinds, earlier.kinds)
    if settings.one_kind or not (declared or settings.bipartite):
        return contents
    shared = len(np.intersect1d(contents.source, contents.target))
    if earlier:
        if shared:
            reading.warn(contents.origin, f"the run has one kind of node, so {kinds[0]} 1 and {kinds[1]} 1 are one")
        return contents
    if not shared and not settings.bipartite:  # the ids already tell the kinds apart
        return contents
    advice = "" if settings.bipartite else f"; {counted(shared, 'id')} name one of each, which --one-kind would merge"
    reading.note(contents.origin, f"bipartite, with the kinds {kinds[0]!r} and {kinds[1]!r}{advice}")
    return _kept_apart(contents, kinds, kinds)


def refuse_kinds(origin: str, reading: Reading) -> None:
    """Refuse to read a graph that lists its nodes as bipartite, since one id cannot mean two of them."""
    if reading.settings.bipartite or (reading.earlier and reading.earlier.kinds):
        raise InputError(f"{origin}: lists each node once, so it cannot be read as --bipartite; give an edge table")


def read_ids(table: Table, column: int, graph: Contents) -> tuple[Array, Array]:
    """Return a code for each row of a label or feature table, and the distinct ids as the graph spells them."""
    codes, ids = distinct_text(table.columns[column])
    table.refuse_any((ids == "")[codes], lambda _: "the node id is missing")
    kinds = graph.schema.kinds
    if kinds is None or all(name.startswith(tuple(map(kind_prefix, kinds))) for name in ids):
        return codes, ids
    spellings = dict(zip(UNNAMED_KINDS, kinds, strict=True)) | {kind: kind for kind in kinds}
    stated = kind_column(table, graph)
    if stated is None:
        named = spellings.get(columns.kind_name(table.names[column])) if table.names else None
        return distinct_text(spell_ids(ids, graph, table.origin, named)[codes])
    words = pd.Series(texts(table.columns[stated]), dtype=object)
    prefixes = words.str.lower().map({word: kind_prefix(kind) for word, kind in spellings.items()})
    table.refuse_any(prefixes.isna(), lambda row: f"the kind is {words[row]!r}, not {kinds[0]!r} or {kinds[1]!r}")
    return distinct_text(prefixes.to_numpy(dtype=object) + ids[codes])


def kind_column(table: Table, graph: Contents) -> int | None:
    return columns.find_column(table, columns.KIND, "kind", "keep one") if graph.schema.kinds else None


def node_column(table: Table, graph: Contents, advice: str) -> int | None:
    """Find the column that is named for nodes, or for one kind of them."""
    found = columns.find_column(table, columns.NODE, "node", advice)
    named = [n for n, name in enumerate(table.names) if columns.kind_name(name) in (graph.schema.kinds or ())]
    return named[0] if found is None and named else found


def spell_ids(ids: Array, graph: Contents, origin: str, kind: str | None = None) -> Array:
    """Prefix each id that has no kind with `kind`, or else with the only kind that the graph has it in."""
    if graph.schema.kinds is None:
        return ids
    first, second = prefixes = tuple(map(kind_prefix, graph.schema.kinds))
    is_bare = np.array([not name.startswith(prefixes) for name in ids], dtype=bool)
    if kind:
        return np.where(is_bare, kind_prefix(kind) + ids, ids)
    is_first, is_second = (is_bare & (positions(graph.ids, prefix + ids) >= 0) for prefix in prefixes)
    is_unclear = is_first & is_second
    if is_first.any() == is_second.any():  # then an id with no edge could be of either kind too
        is_unclear |= is_bare & ~is_first & ~is_second
    if is_unclear.any():
        name = ids[is_unclear][0]
        raise InputError(
            f"{origin}: the graph is bipartite, and {name!r} could be {first}{name} or {second}{name}; in a table, "
            f"write it so, add a column 'kind', or name the id column {first[:-1]!r} or {second[:-1]!r}"
        )
    if not is_first.any():
        is_second = is_bare
    return np.where(is_second, second + ids, np.where(is_bare, first + ids, ids))


def _kept_apart(contents: Contents, ends: Kinds, kinds: Kinds) -> Contents:
    source, sources = pd.factorize(contents.source)
    target, targets = pd.factorize(contents.target)
    ids = np.concatenate([kind_prefix(ends[0]) + contents.ids[sources], kind_prefix(ends[1]) + contents.ids[targets]])
    schema = replace(contents.schema, kinds=kinds)
    return replace(contents, ids=ids, source=source, target=target + len(sources), row_ids=None, schema=schema)
