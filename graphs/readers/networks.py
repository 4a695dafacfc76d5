"""NetworkX graphs, with times, labels and features in their attributes."""

from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.edges import Events, untimed
from spikeloom.graphs.readers.source import Source
from spikeloom.graphs.readers.table import Findings, Table, as_text, frame_table
from spikeloom.graphs.readers.times import parse_times
from spikeloom.graphs.settings import DataSettings

_ORIGIN = "the NetworkX graph"
_FEATURES: columns.Role = (frozenset({"features", "feature", "feat", "x"}),)


def read_network(graph: Any, settings: DataSettings, findings: Findings) -> Source:
    ids = np.array([as_text(node) for node in graph], dtype=object)
    if (twins := pd.Index(ids).duplicated()).any():
        raise InputError(f"{_ORIGIN}: two nodes are both written {ids[twins][0]!r}; ids are compared as text")
    edges = list(graph.edges(data=True))
    if not edges:
        raise InputError(f"{_ORIGIN}: there are no edges")
    if settings.directed and not graph.is_directed():
        edges += [(target, source, values) for source, target, values in edges if source != target]
    position = {node: index for index, node in enumerate(graph)}
    source, target = np.array([(position[edge[0]], position[edge[1]]) for edge in edges]).T

    attributes = frame_table(pd.DataFrame([edge[2] for edge in edges]), _ORIGIN)
    attributes = Table(_ORIGIN, attributes.names, attributes.columns, lambda row: f"edge {edges[row][:2]}")
    time = _attribute(attributes, columns.TIME, settings.columns and settings.columns[2:], "--columns")
    times = untimed(len(edges)) if time is None else parse_times(attributes, time, settings.date_order, findings)

    nodes = frame_table(pd.DataFrame([values for _, values in graph.nodes(data=True)], dtype=object), _ORIGIN)
    chosen = None if settings.labels else settings.label_columns and settings.label_columns[1:]
    label = _attribute(nodes, columns.LABEL, chosen, "--label-columns")
    feature = next(iter(columns.matches(nodes.names, _FEATURES)), None)
    labels = features = None
    if label is not None:
        labels = Table(_ORIGIN, (), [ids, nodes.columns[label]], lambda row: f"node {ids[row]!r}")
    if feature is not None:
        # A lone number called x is a coordinate for drawing, not a feature vector.
        vectors = zip(ids, nodes.columns[feature], strict=True)
        features = {node: vector for node, vector in vectors if np.ndim(vector)} or None
    return Source(Events(_ORIGIN, ids, source, target, times), labels, features)


def _attribute(table: Table, role: columns.Role, chosen: tuple[str, ...] | None, option: str) -> int | None:
    if chosen is None:
        return columns.find_column(table, role, "attribute to read", f"name it last in {option}")
    return next(iter(columns.chosen_columns(table, chosen, option)), None)
