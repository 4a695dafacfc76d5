"""A prepared graph as the arrays of a run's two data files, and back."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.graphs.events.storing import restore_queries, stored_queries
from spikeloom.graphs.features import FeatureScaling
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.source import Source
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import TemporalGraph
from spikeloom.training.settings import READING_OPTIONS


def stored_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, Array]]:
    if isinstance(graph, EventGraph):
        about_stream, of_stream = stored_queries(graph.whole)
        return about_stream, of_stream | {"labels": graph.labels, **graph.split._asdict()}
    events = graph.whole.graph
    content: dict[str, Any] = {
        "snapshots": events.snapshots,
        "window": events.window,
        "directed": events.directed,
        "feature_names": None,
        "scaled_by_row": False,
    }
    arrays = {
        "ids": np.frombuffer(json.dumps(graph.ids).encode(), np.uint8),
        "labels": graph.labels,
        "source": events.source,
        "target": events.target,
        "step": events.step,
        **graph.split._asdict(),
    }
    if graph.scaling:
        content |= {"feature_names": graph.scaling.names, "scaled_by_row": graph.scaling.by_row}
        arrays |= {"offset": graph.scaling.offset, "spread": graph.scaling.spread}
    return content, arrays


def stored_features(graph: Graph) -> dict[str, Array]:
    matrix = graph.whole.features
    if matrix is None:
        return {}
    if not graph.whole.is_sparse:
        return {"values": matrix}
    return {"values": matrix.data, "columns": matrix.indices, "starts": matrix.indptr, "shape": np.array(matrix.shape)}


def data_checksum(graph: Graph) -> str:
    content, arrays = stored_graph(graph)
    return storage.checksum(content, arrays | stored_features(graph))


def restore_graph(stored: storage.Stored, parts: Mapping[str, Array], manifest: Mapping[str, Any]) -> Graph:
    """`parts` are the arrays of the features' file."""
    content = stored.content
    arrays = stored.arrays
    split = Split(arrays["train"], arrays["validation"], arrays["test"])
    record = {name: manifest.get(name) for name in ("data", "timeline", "date_order", "conventions")}
    record["settings"] = {name: value for name, value in manifest["settings"].items() if name in READING_OPTIONS}
    if "recipe" in content:
        queries = restore_queries(content, arrays)
        return EventGraph(arrays["labels"], tuple(manifest["classes"]), split, queries, queries, record)
    ids = tuple(json.loads(arrays["ids"].tobytes()))
    events = TemporalGraph(
        ids,
        arrays["source"],
        arrays["target"],
        arrays["step"],
        content["snapshots"],
        content["window"],
        content["directed"],
    )
    scaling = None
    if content["feature_names"] is not None:
        names = tuple(content["feature_names"])
        scaling = FeatureScaling(arrays["offset"], arrays["spread"], names, content["scaled_by_row"])
    features: Any = parts["values"]
    if "columns" in parts:
        features = scipy.sparse.csr_matrix((features, parts["columns"], parts["starts"]), tuple(parts["shape"]))
    whole = Source(events, features)
    seen = Source(events.without(split.test), features) if manifest["settings"].get("inductive") else whole
    return Graph(arrays["labels"], tuple(manifest["classes"]), split, whole, seen, record, scaling)
