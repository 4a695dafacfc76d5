"""Any DATA, with its labels and features, as one dataset."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import UNLABELLED, Dataset, NodeFeatures
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.edges import read_events
from spikeloom.graphs.readers.features import array_features, load_array, table_features
from spikeloom.graphs.readers.files import read_table
from spikeloom.graphs.readers.folders import read_edge_file, read_folder, read_label_file
from spikeloom.graphs.readers.labels import NO_LABELS, Labels, read_labels, with_unusual_header
from spikeloom.graphs.readers.matrices import matrix_events, read_archive, read_geometric
from spikeloom.graphs.readers.named import NAMED, load_named
from spikeloom.graphs.readers.networks import read_network
from spikeloom.graphs.readers.node_values import feature_rows, label_table
from spikeloom.graphs.readers.source import Source
from spikeloom.graphs.readers.table import Findings, Table, frame_table
from spikeloom.graphs.settings import COMPUTED_FEATURES, DataSettings


def read_dataset(data: Any, settings: DataSettings, *, labels: Any = None, features: Any = None) -> Dataset:
    """Read a graph from a file, a folder or an object.

    Args:
        data: A path, a NetworkX graph, a pandas frame, a SciPy matrix, or PyTorch Geometric data.
        labels: A dict, Series, frame or array, in place of `settings.labels` and of DATA's own.
        features: The same for features.

    Raises:
        InputError: The input is missing, wrong or ambiguous.
    """
    findings = Findings()
    source = _read_source(data, settings, findings)
    events = source.events
    if not len(events.source):
        raise InputError(f"{events.origin}: there are no edges")
    labelled = _read_labels(labels, source, settings, findings)

    codes, ids = pd.factorize(np.concatenate([events.ids, labelled.ids]))
    order = _id_order(ids)
    ids = ids[order]
    position = np.argsort(order).astype(np.int32)[codes]
    node_labels = np.full(len(ids), UNLABELLED, dtype=np.int32)
    node_labels[position[len(events.ids) :]] = labelled.codes
    node_features = _read_features(features, source, ids, settings, findings)
    split = source.split
    return Dataset(
        origin=events.origin,
        ids=tuple(ids.tolist()),
        source=position[events.source],
        target=position[events.target],
        time=events.times.values,
        time_kind=events.times.kind,
        labels=node_labels,
        classes=labelled.classes,
        features=node_features,
        notes=tuple(dict.fromkeys(findings.notes)),
        warnings=tuple(findings.warnings),
        split=split and (position[split[0]], position[split[1]], position[split[2]]),
        date_order=events.times.date_order,
        benchmark=source.benchmark,
    )


def _as_path(value: Any) -> Path | None:
    return Path(os.path.expanduser(value)) if isinstance(value, str | os.PathLike) else None  # noqa: PTH111


def _read_source(data: Any, settings: DataSettings, findings: Findings) -> Source:
    if isinstance(data, str) and data.lower() in NAMED and not os.path.lexists(data):
        return read_geometric(load_named(data.lower()), settings, findings, data)
    if path := _as_path(data):
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a forbidden or overlong path)
            return read_folder(path, settings, findings)
        if path.suffix.lower() == ".npz":
            return read_archive(path)
        return Source(read_edge_file(path, settings, findings))
    if isinstance(data, pd.DataFrame):
        return Source(read_events(frame_table(data, "the edge frame"), settings, findings))
    if sparse.issparse(data):
        events = matrix_events(data, "the sparse matrix")
        return Source(events, row_ids=events.ids)
    if hasattr(data, "is_multigraph"):
        return read_network(data, settings, findings)
    if hasattr(data, "src") or getattr(data, "edge_index", None) is not None:
        return read_geometric(data, settings, findings)
    raise InputError(
        f"cannot read a graph from {type(data).__name__}; give a path, a NetworkX graph, a pandas frame, "
        "a SciPy sparse matrix, or PyTorch Geometric Data (with edge_index) or TemporalData"
    )


def _id_order(ids: Array) -> Array:
    """Shorter ids first, then by text: numbered nodes come out in the order of an array's rows."""
    texts = ids.tolist()
    by_text = np.array(sorted(range(len(texts)), key=texts.__getitem__))
    return by_text[np.argsort(np.fromiter(map(len, texts), np.int32)[by_text], kind="stable")]


def _first_given(argument: Any, option: str | None, own: Any, name: str, origin: str) -> tuple[Any, str]:
    """The labels or features to read, and what to call them in messages."""
    value = argument if argument is not None else option or own
    if path := _as_path(value):
        return path, str(path)
    return value, origin if argument is None else f"the {name} argument"


def _read_labels(argument: Any, source: Source, settings: DataSettings, findings: Findings) -> Labels:
    value, origin = _first_given(argument, settings.labels, source.labels, "labels", source.events.origin)
    chosen = settings.label_columns
    if value is None:
        return NO_LABELS
    if isinstance(value, Table):
        return read_labels(value, None, findings)
    if isinstance(value, Path):
        if value.suffix.lower() != ".npy":
            table = with_unusual_header(read_label_file(value, chosen, findings), source.events.ids, findings)
            return read_labels(table, chosen, findings)
        value = load_array(value)
    chosen = chosen if isinstance(value, pd.DataFrame) else None
    return read_labels(label_table(value, origin, source.row_ids, bool(chosen)), chosen, findings)


def _read_features(
    argument: Any, source: Source, ids: Array, settings: DataSettings, findings: Findings
) -> NodeFeatures | None:
    if argument is None and settings.features in COMPUTED_FEATURES:
        return None
    value, origin = _first_given(argument, settings.features, source.features, "features", source.events.origin)
    if value is None:
        return None
    if not isinstance(value, Path):
        rows = feature_rows(value, origin)
    elif value.suffix.lower() == ".npy":
        rows = load_array(value)
    else:
        rows = read_table(value, [columns.NODE], findings)
    if isinstance(rows, Table):
        return table_features(rows, ids, (settings.label_columns or ())[1:], findings)
    return array_features(rows, origin, ids, source.row_ids, findings)
