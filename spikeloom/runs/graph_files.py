"""A prepared graph as the arrays of a run's two data files, and back."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.graphs.events.storing import restore_queries, stored_queries
from spikeloom.graphs.features import FeatureScaling
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.known_rows import KnownRows
from spikeloom.graphs.lineage import Lineage
from spikeloom.graphs.recipes import FeatureRecipe, RebuiltRecipe
from spikeloom.graphs.rolling.recipe import RollingRecipe
from spikeloom.graphs.settings import REBUILT_FEATURES
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.source import Source
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import TemporalGraph
from spikeloom.training.settings import READING_OPTIONS


def stored_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, Array]]:
    if isinstance(graph, EventGraph):
        about_stream, of_stream = stored_queries(graph.whole)
        return about_stream, of_stream | {"labels": graph.labels, **graph.split._asdict()}
    lineage = graph.lineage
    events = lineage.history.events if lineage else graph.whole.graph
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
    if lineage:
        content["lineage"] = {
            "timeline": lineage.timeline.to_json(),
            "coding": lineage.coding.to_json(),
            "features": lineage.recipe.to_json() if lineage.recipe else None,
            "steps": lineage.steps,
            "past": lineage.past,
        }
        arrays |= {"counts": lineage.history.counts, "sums": lineage.history.values}
        if len(lineage.known_rows.keys):
            content["lineage"]["unknown_until"] = lineage.known_rows.unknown_until
            arrays["row_keys"] = lineage.known_rows.keys
    return content, arrays


def stored_features(graph: Graph) -> dict[str, Array]:
    matrix = graph.lineage.tables if graph.lineage else graph.whole.features
    if matrix is None:
        return {}
    if not graph.whole.is_sparse:
        return {"values": matrix}
    return {"values": matrix.data, "columns": matrix.indices, "starts": matrix.indptr, "shape": np.array(matrix.shape)}


def data_checksum(graph: Graph) -> str:
    """A training from before format version 4 is told by what was stored then."""
    if not graph.conventions.chooses_on_validation:
        graph = replace(graph, lineage=None)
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
    classes = tuple(manifest["classes"])
    if manifest["timeline"] is None:  # plain samples
        samples = Source(events, features)
        return Graph(arrays["labels"], classes, split, samples, samples, record)
    if "lineage" in content:
        lineage = _restore_lineage(content["lineage"], arrays, events, features)
    else:
        lineage = _older_lineage(manifest, events, features, is_computed=scaling is None)
    whole = lineage.latest()
    seen = lineage.earlier() if lineage.holds_back else whole
    if manifest["settings"].get("inductive"):
        seen = Source(whole.graph.without(split.test), features)
    return Graph(arrays["labels"], classes, split, whole, seen, record, scaling, lineage=lineage)


def _restore_lineage(
    record: Mapping[str, Any], arrays: Mapping[str, Array], events: TemporalGraph, tables: Any
) -> Lineage:
    history = EdgeHistory(events, arrays["counts"], arrays["sums"])
    recipe: FeatureRecipe | None = None
    if features := record["features"]:
        recipe = (RebuiltRecipe if features["method"] in REBUILT_FEATURES else RollingRecipe).from_json(features)
    timeline = Timeline.from_json(record["timeline"])
    coding = EdgeCoding.from_json(record["coding"])
    known_rows = KnownRows.unknown(timeline.last)
    if "row_keys" in arrays:
        known_rows = KnownRows(arrays["row_keys"], record["unknown_until"])
    return Lineage(history, timeline, coding, recipe, tables, record["steps"], record["past"], known_rows)


def _older_lineage(manifest: Mapping[str, Any], events: TemporalGraph, tables: Any, is_computed: bool) -> Lineage:
    """Before format version 4, a run kept only the distinct events of the snapshots that it steps through."""
    recipe = RebuiltRecipe.of_settings(manifest["settings"], tables.shape[-1]) if is_computed else None
    timeline = Timeline.from_json(manifest["timeline"])
    steps = events.snapshots
    history = EdgeHistory.of_distinct(events)
    return Lineage(history, timeline, EdgeCoding(), recipe, tables, steps, steps, KnownRows.unknown(timeline.last))
