"""Reads PyTorch Geometric's `Data` and `TemporalData`, or any object with their attributes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.options import as_list
from spikeloom.base.text import listed
from spikeloom.graphs.events.recipe import MAX_COLUMNS
from spikeloom.graphs.ids import numbered_ids
from spikeloom.graphs.readers.bipartite import refuse_kinds
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.edges import read_edge_table
from spikeloom.graphs.readers.frames import is_frame
from spikeloom.graphs.readers.given_split import array_split
from spikeloom.graphs.readers.matrices import BYTES_PER_ID
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table
from spikeloom.graphs.readers.times import parse_times, untimed
from spikeloom.graphs.readers.unpacking import require_room


def as_array(value: Any) -> Array:
    """Convert a tensor or a sequence to an array, without importing torch."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    array: Array = np.asanyarray(value)
    return array


def is_geometric(data: Any) -> bool:
    return not is_frame(data) and (hasattr(data, "src") or getattr(data, "edge_index", None) is not None)


def read_geometric(
    data: Any, reading: Reading, name: str | None = None, time_keys: Sequence[str] = ("edge_time", "t", "time")
) -> Contents:
    origin = name or f"the {type(data).__name__} object"
    settings, is_stream = reading.settings, hasattr(data, "src")
    keys = set(data.keys() if hasattr(data, "keys") else vars(data)) - {"src", "dst", "edge_index", "num_nodes"}
    given = {key: value for key in sorted(keys) if (value := getattr(data, key)) is not None}
    ends = [as_array(end) for end in ((data.src, getattr(data, "dst", ())) if is_stream else data.edge_index)]
    if len(ends) != 2 or ends[0].ndim != 1 or ends[0].shape != ends[1].shape or ends[0].dtype.kind not in "iu":
        raise InputError(f"{origin}: edges must be integers of shape [2, edges]")
    source, target = ends
    if not len(source):
        raise InputError(f"{origin}: there are no edges")
    highest = int(max(source.max(), target.max()))
    count = highest + 1 if is_stream else int(data.num_nodes)
    if min(source.min(), target.min()) < 0 or highest >= count:
        raise InputError(f"{origin}: an edge names a node outside 0 to {count - 1}")

    table = {"source": source, "target": target}
    time = next((key for key in (settings.columns[2:] if settings.columns else time_keys) if key in given), None)
    if time:
        table[time] = _event_times(as_array(given.pop(time)), time, ends, count, origin, reading)
    elif settings.columns and settings.columns[2:]:
        raise InputError(f"{origin}: it has no attribute {settings.columns[2]!r}")
    features = given.pop("x", None)
    of_edges = [key for key, value in given.items() if getattr(value, "shape", ())[:1] == source.shape]
    weight = settings.weight_column if settings.weight_column in of_edges else "edge_weight"
    weights = None
    if settings.reads_weights and weight in of_edges and len(given[weight].reshape(-1)) == len(source):
        weights = as_array(given.pop(weight)).ravel()
        weights = np.where(np.isfinite(weights), weights, np.nan)
    if is_stream or settings.event_columns:
        contents = _read_events(table, given, [key for key in of_edges if key in given], origin, reading)
    else:
        times = parse_times(Table(origin, (), [table[time]], "edge {}".format), 0, reading) if time else None
        contents = Contents(origin, source[:0], source, target, times or untimed(len(source)))

    if is_stream or count != len(source):  # otherwise these may as well be of the nodes
        if masks := [key for key in of_edges if key.endswith("_mask") and given.pop(key, None) is not None]:
            reading.warn(origin, f"{listed(masks)}: masks of the edges are not used; links and events split by time")
        if "y" in of_edges and given.pop("y", None) is not None and not reading.earlier:
            advice = 'to learn it, pass task="events" and event_labels="y"'
            reading.note(origin, f"y has one value per event, so it is not read as node labels; {advice}")
    if not is_stream:
        refuse_kinds(origin, reading)
        require_room(origin, BYTES_PER_ID * count)
        ids = numbered_ids(count)
        split, used = array_split(
            lambda key: as_array(given[key]) if key in given else None, "mask", ids, origin, reading
        )
        given = {key: value for key, value in given.items() if key not in used}
        contents = replace(contents, ids=ids, source=source, target=target, row_ids=ids, split=split)
    reading.note_unused(origin, [key for key in given if key != "y"])
    return replace(contents, labels=given.get("y"), features=features, weights=weights)


def vector_options(data: Any, options: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the options that name a vector of each event, with its columns in its place: `msg_0` and on for `msg`."""
    spelled: dict[str, list[str]] = {}
    for option in ("attributes", "outcomes") if is_geometric(data) else ():
        names = as_list(options.get(option))
        for name in map(str, names) if isinstance(names, list | tuple) else ():
            width = math.prod(getattr(getattr(data, name, None), "shape", ())[1:])
            if width > MAX_COLUMNS:
                cause = f"{name} has {width:,} values for each event, and the limit of {option} is {MAX_COLUMNS}"
                raise InputError(f"the {type(data).__name__} object: {cause}; name some, as in {name}_0,{name}_1")
            spelled.setdefault(option, []).extend([f"{name}_{n}" for n in range(width)] if width > 1 else [name])
    return spelled


def _read_events(
    table: dict[str, Array], given: dict[str, Any], of_edges: list[str], origin: str, reading: Reading
) -> Contents:
    """Read the events as a table. The arrays that the options name move to it from `given`."""
    roles = {"columns": tuple(table), "weight_column": None, "label_columns": None}
    arrays = {key: as_array(given[key]).reshape(len(table["source"]), -1).T for key in of_edges}
    offered = {
        f"{key}_{n}" if len(columns) > 1 else key: (key, column)
        for key, columns in arrays.items()
        for n, column in enumerate(columns)
    }
    for flag, names in reading.settings.event_columns.items():
        for name in names:
            if name in offered:
                key, table[name] = offered[name]
                given.pop(key, None)
            elif not (reading.earlier and flag == "--outcomes"):  # those of new events may not be known yet
                cause = f"{flag} {name!r} is not one value for each event; it has {listed(list(offered)) or 'none'}"
                raise InputError(f"{origin}: {cause}")
    reading.note_unused(origin, [name for name, (key, _) in offered.items() if key not in given and name not in table])
    reading = replace(reading, settings=reading.settings.model_copy(update=roles))
    return read_edge_table(Table(origin, tuple(table), list(table.values()), "event {}".format), reading)


def _event_times(values: Array, key: str, ends: list[Array], nodes: int, origin: str, reading: Reading) -> Array:
    """Return the events' times, from one time for each edge or for each node."""
    values, events = values.ravel(), len(ends[0])
    if len(values) == nodes and (nodes != events or key.startswith("node")):
        values = np.maximum(values[ends[0]], values[ends[1]])
        reading.note(origin, f"{key} is per node; an edge takes the later of its ends' times")
    if len(values) != events:
        raise InputError(f"{origin}: {key} has {len(values):,} times for {events:,} edges")
    return values
