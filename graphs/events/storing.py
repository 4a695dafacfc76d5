"""A prepared stream as plain data for a run's graph file, and back."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.coding import ColumnCode
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.queries import Queries
from spikeloom.graphs.events.recipe import HistoryRecipe


def stored_queries(queries: Queries) -> tuple[dict[str, Any], dict[str, Array]]:
    log = queries.log
    content = {
        "recipe": asdict(queries.recipe),
        "codes": [asdict(code) for code in log.codes],
        "classes": log.classes,
        "starts": [log.validation_start, log.test_start],
        "time_kind": log.time_kind,
    }
    arrays = {"ids": np.frombuffer(json.dumps(log.ids).encode(), np.uint8), "event_labels": log.labels}
    for name, events in ("events", log.events), ("queries", queries.asked):
        arrays |= {f"{name}.{field}": array for field, array in events._asdict().items()}
    return content, arrays


def restore_queries(content: Mapping[str, Any], arrays: Mapping[str, Array]) -> Queries:
    def events(name: str) -> Events:
        return Events(*(np.array(arrays[f"{name}.{field}"]) for field in Events._fields))

    log = EventLog(
        ids=tuple(json.loads(arrays["ids"].tobytes())),
        events=events("events"),
        codes=tuple(map(ColumnCode.from_json, content["codes"])),
        labels=arrays["event_labels"],
        classes=tuple(content["classes"]),
        validation_start=content["starts"][0],
        test_start=content["starts"][1],
        time_kind=content["time_kind"],
    )
    return Queries(log, HistoryRecipe.from_json(content["recipe"]), events("queries"))
