"""The data files of formats 1 to 5."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from spikeloom.base import storage
from spikeloom.graphs.data import Data, StoredData
from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.node_table import NO_NODE_TABLE
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.recipes import RebuiltRecipe
from spikeloom.graphs.settings import REBUILT_FEATURES, Period, ReadingSettings


def upgrade_data(
    stored: StoredData, kind: str, settings: ReadingSettings, description: Mapping[str, Any]
) -> StoredData:
    """Return a run's data files in today's layout. The other arguments come from its upgraded manifest."""
    if kind == "samples" and "steps" not in stored.content:  # they were the nodes of a graph with no edges
        return stored._replace(content={"steps": stored.content["snapshots"]})
    if kind == "events" and "timing" not in stored.content:
        recipe = stored.content["recipe"] | {"first_outcome": len(settings.attributes or ()), "half_lives": ()}
        known = {f"{name}.known": stored.arrays[f"{name}.time"] for name in ("events", "queries")}
        nodes = {"nodes.keys": NO_NODE_TABLE.keys, "nodes.bins": NO_NODE_TABLE.bins}
        added = {"timing": (0.0, None), "earlier_runs": (), "node_codes": (), "joined_node_columns": ()}
        return stored._replace(
            content=stored.content | added | {"recipe": recipe}, arrays=stored.arrays | known | nodes
        )
    if kind != "snapshots":
        return stored
    if "lineage" not in stored.content:
        stored = _with_history(stored, settings, description["timeline"])
    origin = {"labels": None, "steps_count_alike": False} | stored.content["lineage"]
    origin["timeline"] = upgrade_timeline(origin["timeline"])
    origin.setdefault("unknown_until", origin["timeline"]["last"])  # no row's exact time was kept
    if origin["features"] and origin["features"]["method"] not in REBUILT_FEATURES:
        origin["features"] = {"aligned": False} | origin["features"]
    arrays = {"row_keys": np.zeros(0, np.uint64), **stored.arrays}
    return stored._replace(content=stored.content | {"lineage": origin}, arrays=arrays)


def upgrade_timeline(timeline: dict[str, Any]) -> dict[str, Any]:
    """Return a timeline with its spacing as data. It used to be stored only in words."""
    if "spacing" in timeline:
        return timeline
    rule = timeline["rule"].partition(", the first ")[0]
    period = next((period for period in get_args(Period) if rule.startswith(f"one per {period}")), None)
    signs = {"distinct": "one per distinct time", "events": " of equal events", "time": " of equal time"}
    spacing = next((name for name, sign in signs.items() if sign in rule), "period" if period else "fixed")
    return timeline | {"rule": rule, "spacing": spacing, "period": period}


def earlier_checksums(data: Data) -> Iterator[str]:
    """Yield the checksums that earlier formats gave this data. A training that began then resumes on a match."""
    if isinstance(data, EventData):
        content, arrays, *_ = data.stored()
        content = _without(content, "timing", "earlier_runs") | {
            "recipe": _without(content["recipe"], "first_outcome", "counts_repeats", "half_lives")
        }
        yield storage.checksum(content, _without(arrays, "events.known", "queries.known"))
    if not isinstance(data, Graph):
        return
    content, arrays, features, _ = data.stored()
    origin = _without(content["lineage"], "unknown_until", "labels", "steps_count_alike")
    origin["timeline"] = _without(origin["timeline"], "spacing", "period")
    if origin["features"] and not origin["features"].get("aligned"):
        origin["features"] = _without(origin["features"], "aligned")
    yield storage.checksum(content | {"lineage": origin}, {**_without(arrays, "row_keys"), **features})  # 4 and 5

    window = replace(data.provenance.history, events=data.whole.graph)
    content, arrays, features, _ = replace(data, provenance=replace(data.provenance, history=window)).stored()
    arrays = _without(arrays, "row_keys", "counts", "sums")
    yield storage.checksum(_without(content, "lineage"), {**arrays, **features})  # 1 to 3


def _with_history(stored: StoredData, settings: ReadingSettings, timeline: dict[str, Any]) -> StoredData:
    """Complete a graph of formats 1 to 3, which kept only the distinct events of the network's own snapshots."""
    content, arrays, features, _ = stored
    recipe = None
    if content["feature_names"] is None:
        dimensions = int(features["shape"][-1] if "shape" in features else features["values"].shape[-1])
        recipe = RebuiltRecipe.of(settings.features, dimensions, settings.fading).to_json()
    steps, events = content["snapshots"], len(arrays["source"])
    origin = {"timeline": timeline, "coding": EdgeCoding().to_json(), "features": recipe, "steps": steps, "past": steps}
    history: dict[str, Any] = {"counts": np.ones(events, np.int32), "sums": np.zeros((events, 0), np.int64)}
    return stored._replace(content=content | {"lineage": origin}, arrays=arrays | history)


def _without(entries: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in entries.items() if name not in names}
