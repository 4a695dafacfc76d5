"""Reads NetworkX graphs, with times, labels, features and a split in their attributes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.bipartite import refuse_kinds
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.given_split import split_columns, table_split
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, as_text, frame_table, texts
from spikeloom.graphs.readers.times import Times, parse_times, untimed
from spikeloom.graphs.readers.weights import chosen_weight, named_weights, read_weights

_FEATURES = columns.name_tiers("features feature feat x")
_CAPTION = columns.name_tiers("label")
_TIME = (*columns.TIME, frozenset({"timeset"}), frozenset({"start"}))  # Gephi's and GEXF's words


def read_network(graph: Any, reading: Reading, origin: str = "the NetworkX graph") -> Contents:
    refuse_kinds(origin, reading)
    ids = np.array([as_text(node) for node in graph], dtype=object)
    twins = pd.Index(ids, dtype=object).duplicated()
    if twins.any():
        raise InputError(f"{origin}: two nodes are both written {ids[twins][0]!r}; ids are compared as text")
    edges = list(graph.edges(data=True))
    if not edges:
        raise InputError(f"{origin}: there are no edges")
    if reading.settings.directed and not graph.is_directed():
        edges += [(target, source, values) for source, target, values in edges if source != target]
    position = {node: index for index, node in enumerate(graph)}
    source, target = np.array([(position[edge[0]], position[edge[1]]) for edge in edges]).T
    attributes = frame_table(pd.DataFrame([edge[2] for edge in edges]), origin, lambda row: f"edge {edges[row][:2]}")
    named = named_weights(attributes.names, [], chosen_weight(attributes, reading))
    weights, weight_columns = read_weights(attributes, named, reading)
    times = _read_times(attributes, len(edges), weight_columns, reading)
    contents = Contents(origin, ids, source, target, times, weights=weights)

    frame = pd.DataFrame([values for _, values in graph.nodes(data=True)], dtype=object)
    return _with_node_attributes(contents, frame_table(frame, origin, lambda row: f"node {ids[row]!r}"), reading)


def _read_times(edges: Table, count: int, used: list[int], reading: Reading) -> Times:
    chosen = reading.settings.columns
    if chosen:
        time = next(iter(columns.chosen_columns(edges, chosen[2:], "--columns")), None)
    else:
        weights = [n for n, name in enumerate(edges.names) if name == reading.settings.weight_column]
        role = _TIME if reading.rules.detects_dialects else columns.TIME
        time = columns.find_column(edges, role, "time", "name it last in --columns", weights)
    unused = [column for column in range(len(edges.columns)) if column not in (time, *used)]
    reading.note_unused(edges.origin, [f"the edge attribute {edges.title(column)}" for column in unused])
    return untimed(count) if time is None else parse_times(edges, time, reading)


def _with_node_attributes(contents: Contents, nodes: Table, reading: Reading) -> Contents:
    settings = reading.settings
    every = range(len(nodes.columns))
    splits = split_columns(nodes, every) if reading.earlier is None else []
    if settings.labels:
        label = None
    elif settings.label_columns:
        (label,) = columns.chosen_columns(nodes, settings.label_columns[-1:], "--label-columns")
    else:
        advice = "name it last in --label-columns"
        label = columns.find_column(nodes, columns.LABEL, "label", advice, splits + _captions(nodes))
    feature = next(iter(columns.matches(nodes.names, _FEATURES)), None)
    features = None if feature is None else _vectors(contents.ids, nodes.columns[feature])
    unused = [n for n in every if n not in (label, *splits) and not (features and n == feature)]
    reading.note_unused(nodes.origin, [f"the node attribute {nodes.title(column)}" for column in unused])
    contents = replace(contents, features=features, split=table_split(nodes, splits, contents.ids))
    if label is None:
        return contents
    labels = Table(nodes.origin, ("node", nodes.names[label]), [contents.ids, nodes.columns[label]], nodes.locate)
    return replace(contents, labels=labels, label_columns=(0, 1))


def _captions(nodes: Table) -> list[int]:
    """Find the `label` that drawing programs show beside a node: it is blank, or most of its values differ."""
    found = {n: [text for text in texts(nodes.columns[n]) if text] for n in columns.matches(nodes.names, _CAPTION)}
    return [n for n, names in found.items() if not names or (len(nodes) > 3 and 2 * len(set(names)) > len(names))]


def _vectors(ids: Array, cells: Array) -> dict[str, Any] | None:
    """Collect the nodes' feature vectors. A lone number called x is a coordinate for drawing, and is left out."""
    vectors = zip(ids, cells, strict=True)
    return {node: vector for node, vector in vectors if isinstance(vector, list) or np.ndim(vector)} or None
