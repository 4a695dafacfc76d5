"""Picks the reader for a graph, and joins its labels, features and split into one dataset."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import UNLABELLED, Dataset, Schema
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.edges import read_edge_table
from spikeloom.graphs.readers.evidence import FEW_ROWS
from spikeloom.graphs.readers.features import array_features, load_array, table_features
from spikeloom.graphs.readers.files import read_table
from spikeloom.graphs.readers.folders import read_file, read_folder
from spikeloom.graphs.readers.frames import as_pandas
from spikeloom.graphs.readers.geometric import is_geometric, read_geometric
from spikeloom.graphs.readers.given_split import whole_split
from spikeloom.graphs.readers.labels import NO_LABELS, Labels, read_label_file, read_label_table, read_labels
from spikeloom.graphs.readers.matrices import read_matrix
from spikeloom.graphs.readers.named import NAMED, load_named
from spikeloom.graphs.readers.networks import read_network
from spikeloom.graphs.readers.node_attributes import read_node_columns
from spikeloom.graphs.readers.node_values import feature_rows, label_table
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.split_tables import SPLIT_ROLES, NamedSplit, read_split_table
from spikeloom.graphs.readers.table import Table, distinct_text, frame_table
from spikeloom.graphs.readers.unpacking import unpack
from spikeloom.graphs.settings import COMPUTED_FEATURES, DataSettings


def read_dataset(
    data: Any,
    settings: DataSettings,
    *,
    labels: Any = None,
    features: Any = None,
    split: Any = None,
    earlier: Schema | None = None,
    is_stream: bool = False,
) -> Dataset:
    """Read a graph from a file, a folder or an object.

    Args:
        data: A path, a NetworkX graph, a pandas, Polars or Arrow frame, a SciPy matrix, or PyTorch Geometric data.
        labels: A dict, Series, frame or array, in place of `settings.labels` and of DATA's own.
        features: The same for features.
        split: The same for each node's part of the split.
        earlier: A stored run's schema. They settle the kinds of node, the columns and what is no feature.
        is_stream: Read the features as `Dataset.node_columns`.

    Raises:
        InputError: The input is missing, wrong or ambiguous.
    """
    if labels is not None:
        settings = settings.model_copy(update={"labels": "the labels argument"})
    reading = Reading(settings, earlier)
    # DATA's reader offers labels only if the settings name no others.
    if _is_same_file(data, settings.labels):
        reading = replace(reading, settings=settings.model_copy(update={"labels": None}))
    graph = _read_contents(as_pandas(data, "the edge frame"), reading)
    if not len(graph.source) and graph is not data:
        raise InputError(f"{graph.origin}: there are no edges")
    if settings.event_columns and not graph.schema.header:
        raise InputError(f"{graph.origin}: {next(iter(settings.event_columns))} needs a table of events")
    if graph.labels is None:
        reading = replace(reading, settings=settings)
    labelled = _read_labels(labels, graph, reading)
    given, origin = _given_features(features, graph, reading, is_stream)
    rows = node_columns = None
    if given is not None and is_stream:
        node_columns = read_node_columns(given, origin, graph, reading)
    elif isinstance(given, Table):
        rows = table_features(given, graph, labelled, reading)
    elif given is not None:
        rows = array_features(given, origin, graph, labelled, reading)

    codes, ids = pd.factorize(np.concatenate([graph.ids, labelled.ids]))
    order = _id_order(ids)
    ids = ids[order]
    position = np.argsort(order).astype(np.int32)[codes]
    node_labels = np.full(len(ids), UNLABELLED, dtype=np.int32)
    node_labels[position[len(graph.ids) :]] = labelled.codes
    node_features = rows.for_nodes(ids, reading) if rows else None
    named = _read_split(split, graph, ids, node_labels, reading)
    candidates = [candidate for candidate in (named, labelled, rows, graph) if candidate and candidate.split]
    parts = whole_split(candidates[0].split, ids, node_labels, candidates[0].origin, reading) if candidates else None
    for candidate in candidates[1:]:
        if candidate.origin != candidates[0].origin:
            reading.note_unused(candidate.origin, ["its split"])
    schema = replace(graph.schema, reading=reading.rules)
    if rows:
        schema = replace(schema, feature_count=rows.count, left_out=rows.left_out)
    return Dataset(
        origin=graph.origin,
        ids=tuple(ids.tolist()),
        source=position[graph.source],
        target=position[graph.target],
        time=graph.times.values,
        time_kind=graph.times.kind,
        labels=node_labels,
        classes=labelled.classes,
        features=node_features,
        notes=tuple(dict.fromkeys(reading.notes)),
        warnings=tuple(dict.fromkeys(reading.warnings)),
        split=parts,
        date_order=graph.times.date_order,
        benchmark=graph.benchmark,
        schema=schema,
        event_columns=graph.event_columns,
        node_columns=node_columns,
        weights=graph.weights,
        is_outcome=graph.is_outcome,
        locate=graph.locate,
    )


def _as_path(value: Any) -> Path | None:
    return Path(os.path.expanduser(value)) if isinstance(value, str | os.PathLike) else None  # noqa: PTH111


def _is_same_file(first: Any, second: Any) -> bool:
    paths = [_as_path(first), _as_path(second)]
    return len({os.path.realpath(path) for path in paths if path}) == 1 and all(paths)


def _read_contents(data: Any, reading: Reading) -> Contents:
    if isinstance(data, Contents):
        return data
    if isinstance(data, str) and data.lower() in NAMED and not os.path.lexists(data):
        return read_geometric(load_named(data.lower()), reading, data)
    path = _as_path(data)
    if path:
        is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on a forbidden or overlong path)
        return read_folder(path, reading) if is_folder else read_file(path, reading)
    if isinstance(data, pd.DataFrame):
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        if levels and reading.rules.detects_dialects:  # last, so that the columns keep their positions
            data = data.assign(**{str(name): data.index.get_level_values(name) for name in levels})
        return read_edge_table(frame_table(data, "the edge frame"), reading)
    if sparse.issparse(data):
        return read_matrix(data, "the sparse matrix", reading)
    if hasattr(data, "is_multigraph"):
        return read_network(data, reading)
    if is_geometric(data):
        return read_geometric(data, reading)
    raise InputError(
        f"cannot read a graph from {type(data).__name__}; give a path, a NetworkX graph, a pandas, Polars or "
        "Arrow frame, a SciPy sparse matrix, or PyTorch Geometric Data (with edge_index) or TemporalData"
    )


def _id_order(ids: Array) -> Array:
    """Order ids by length and then by text, so that numbered nodes come out in the order of an array's rows."""
    texts = ids.tolist()
    by_text = np.array(sorted(range(len(texts)), key=texts.__getitem__))
    return by_text[np.argsort(np.fromiter(map(len, texts), np.int32)[by_text], kind="stable")]


def _first_given(argument: Any, option: str | None, own: Any, name: str, origin: str) -> tuple[Any, str]:
    """Return the labels, features or split to read, and what to call them in messages."""
    value = argument if argument is not None else option or own
    path = _as_path(value)
    if path:
        return path, str(path)
    origin = origin if argument is None else f"the {name} argument"
    return as_pandas(value, origin), origin


def _read_labels(argument: Any, graph: Contents, reading: Reading) -> Labels:
    value, origin = _first_given(argument, reading.settings.labels, graph.labels, "labels", graph.origin)
    chosen = reading.settings.label_columns
    if reading.settings.labels and graph.labels is not None:
        reading.note_unused(graph.origin, ["its own labels"])
    if value is None:
        return NO_LABELS
    if isinstance(value, Table):
        return read_labels(value, list(graph.label_columns), graph, reading, [])
    if isinstance(value, Path):
        if value.suffix.lower() != ".npy":
            return read_label_table(read_label_file(value, graph, reading), chosen, graph, reading)
        value = load_array(value)
    chosen = chosen if isinstance(value, pd.DataFrame) else None
    return read_label_table(label_table(value, origin, graph.row_ids, bool(chosen)), chosen, graph, reading)


def _read_split(argument: Any, graph: Contents, ids: Array, labels: Array, reading: Reading) -> NamedSplit | None:
    option = None if reading.settings.splits_by_time else reading.settings.split
    value, origin = _first_given(argument, option, None, "split", graph.origin)
    if value is None:
        return None
    if reading.settings.sets_ratio:
        raise InputError(f"{origin}: gives the split, so it takes no train_ratio or validation_ratio")
    if isinstance(value, Path):
        table = read_table(unpack(value), SPLIT_ROLES, reading)
    else:
        table = label_table(value, origin, graph.row_ids, named=False)
    return read_split_table(table, graph, ids, labels, reading)


def _given_features(argument: Any, graph: Contents, reading: Reading, is_stream: bool) -> tuple[Any, str]:
    """Return the features as a table or an array, or None; and what to call them in messages."""
    option = reading.settings.features
    if graph.features is not None and (argument is not None or option):
        reading.note_unused(graph.origin, ["its own features"])
    own = None if option in COMPUTED_FEATURES else graph.features
    value, origin = _first_given(
        argument, None if option in COMPUTED_FEATURES else option, own, "features", graph.origin
    )
    if isinstance(value, pd.DataFrame) and not value.index.name and value.index.dtype.kind == "i":
        table = frame_table(value, origin)
        if is_stream or _starts_with_ids(table, graph):
            reading.note(origin, "a column holds the ids; if the index does, give it a name")
            return table, origin
    if not isinstance(value, Path):
        return None if value is None else feature_rows(value, origin), origin
    if value.suffix.lower() == ".npy":
        return load_array(value), origin
    return read_table(unpack(value), [columns.NODE], reading), origin


def _starts_with_ids(table: Table, graph: Contents) -> bool:
    """Return whether the first column has a name, and another value in each row, and most of those are nodes."""
    if len(table.columns) < 2 or not table.names or len(table) < FEW_ROWS:
        return False
    ids = distinct_text(table.columns[0])[1]
    known = {name.partition(":")[2] for name in graph.ids} if graph.schema.kinds else set(graph.ids)
    return len(ids) == len(table) and 2 * len(known.intersection(ids)) > len(ids)
