"""A graph's events and features as the contents of a run's two data files, and back."""

import json
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.graphs.data import StoredData
from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.features import FeatureScaling
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.known_rows import KnownRows
from spikeloom.graphs.label_block import LabelBlock
from spikeloom.graphs.provenance import Provenance
from spikeloom.graphs.recipes import FeatureRecipe, RebuiltRecipe
from spikeloom.graphs.rolling.recipe import RollingRecipe
from spikeloom.graphs.settings import REBUILT_FEATURES
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.store import TemporalGraph


def save_provenance(provenance: Provenance) -> StoredData:
    events = provenance.history.events
    scaling = provenance.scaling
    content = {
        "snapshots": events.snapshots,
        "window": events.window,
        "directed": events.directed,
        "feature_names": scaling.names if scaling else None,
        "scaled_by_row": bool(scaling and scaling.by_row),
        "lineage": {
            "timeline": provenance.timeline.to_json(),
            "coding": provenance.coding.to_json(),
            "features": provenance.recipe.to_json() if provenance.recipe else None,
            "labels": provenance.labels.to_json() if provenance.labels else None,
            "steps": provenance.steps,
            "steps_count_alike": provenance.steps_count_alike,
            "past": provenance.past,
            "unknown_until": provenance.known_rows.unknown_until,
        },
    }
    arrays = {
        "ids": np.frombuffer(json.dumps(events.ids).encode(), np.uint8),
        "source": events.source,
        "target": events.target,
        "step": events.step,
        "counts": provenance.history.counts,
        "sums": provenance.history.values,
        "row_keys": provenance.known_rows.keys,
    }
    if scaling:
        arrays |= {"offset": scaling.offset, "spread": scaling.spread}
    return StoredData(content, arrays, _feature_arrays(provenance.tables))


def load_provenance(stored: StoredData) -> Provenance:
    content, arrays, parts, _ = stored
    ids = tuple(json.loads(arrays["ids"].tobytes()))
    rules = content["snapshots"], content["window"], content["directed"]
    events = TemporalGraph(ids, arrays["source"], arrays["target"], arrays["step"], *rules)
    scaling = None
    if (names := content["feature_names"]) is not None:
        scaling = FeatureScaling(arrays["offset"], arrays["spread"], tuple(names), content["scaled_by_row"])
    tables: Any = parts["values"]
    if "columns" in parts:
        tables = scipy.sparse.csr_matrix((tables, parts["columns"], parts["starts"]), tuple(parts["shape"]))
    origin = content["lineage"]
    recipe: FeatureRecipe | None = None
    if features := origin["features"]:
        recipe = (RebuiltRecipe if features["method"] in REBUILT_FEATURES else RollingRecipe).from_json(features)
    return Provenance(
        history=EdgeHistory(events, arrays["counts"], arrays["sums"]),
        timeline=Timeline.from_json(origin["timeline"]),
        coding=EdgeCoding.from_json(origin["coding"]),
        scaling=scaling,
        recipe=recipe,
        tables=tables,
        steps=origin["steps"],
        past=origin["past"],
        known_rows=KnownRows(arrays["row_keys"], origin["unknown_until"]),
        labels=LabelBlock.from_json(origin["labels"]) if origin["labels"] else None,
        steps_count_alike=origin["steps_count_alike"],
    )


def _feature_arrays(tables: Any) -> dict[str, Array]:
    if not scipy.sparse.issparse(tables):
        return {"values": tables}
    return {"values": tables.data, "columns": tables.indices, "starts": tables.indptr, "shape": np.array(tables.shape)}
