"""Graphs whose nodes are numbered: SciPy matrices, gnn-benchmark archives and PyTorch Geometric objects."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.edges import Events, untimed
from spikeloom.graphs.readers.features import numbered_ids
from spikeloom.graphs.readers.files import unreadable
from spikeloom.graphs.readers.source import Source
from spikeloom.graphs.readers.table import Findings, Table
from spikeloom.graphs.readers.times import parse_times
from spikeloom.graphs.settings import DataSettings


def as_array(value: Any) -> Array:
    """A tensor's values, without importing torch."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    array: Array = np.asanyarray(value)
    return array


def matrix_events(matrix: Any, origin: str) -> Events:
    """One untimed event per entry that is not zero."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{origin}: an adjacency matrix must be square, not of shape {list(matrix.shape)}")
    source, target = matrix.nonzero()
    return Events(origin, numbered_ids(matrix.shape[0]), source, target, untimed(len(source)))


def read_archive(path: Path) -> Source:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            events = matrix_events(_stored_matrix(archive, "adj"), str(path))
            features = _stored_matrix(archive, "attr") if "attr_data" in archive else archive.get("attr_matrix")
            labels = archive.get("labels")
            parts = [archive.get(f"{part}_idx") for part in ("train", "val", "test")]
    except OSError as error:
        raise unreadable(path, error) from None
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = error.args[0] if error.args else "it is cut short"
        raise InputError(f"{path}: not a gnn-benchmark archive: {cause}") from None
    return Source(events, labels, features, events.ids, _split(parts, events))


def read_geometric(data: Any, settings: DataSettings, findings: Findings, name: str | None = None) -> Source:
    """`Data` or `TemporalData`."""
    origin = name or f"the {type(data).__name__} object"
    per_event = hasattr(data, "src")
    ends = [as_array(end) for end in ((data.src, data.dst) if per_event else data.edge_index)]
    if len(ends) != 2 or ends[0].ndim != 1 or ends[0].shape != ends[1].shape or ends[0].dtype.kind not in "iu":
        raise InputError(f"{origin}: edges must be integers of shape [2, edges]")
    source, target = ends
    if not len(source):
        raise InputError(f"{origin}: there are no edges")
    features, labels = getattr(data, "x", None), getattr(data, "y", None)
    highest = int(max(source.max(), target.max()))
    count = highest + 1 if per_event else int(data.num_nodes)
    if min(source.min(), target.min()) < 0 or highest >= count:
        raise InputError(f"{origin}: an edge names a node outside 0 to {count - 1}")

    times = untimed(len(source))
    names = settings.columns[2:] if settings.columns else ("edge_time", "t", "time")
    name = next((name for name in names if getattr(data, name, None) is not None), None)
    if name:
        values = as_array(getattr(data, name)).ravel()
        if len(values) == count != len(source):
            values = np.maximum(values[source], values[target])
            findings.notes.append(f"{origin}: {name} is per node; an edge takes the later of its ends' times")
        if len(values) != len(source):
            raise InputError(f"{origin}: {name} has {len(values):,} times for {len(source):,} edges")
        times = parse_times(Table(origin, (), [values], "edge {}".format), 0, None, findings)
    elif settings.columns and names:
        raise InputError(f"{origin}: it has no attribute {names[0]!r}")

    if not per_event:
        events = Events(origin, numbered_ids(count), source, target, times)
        masks = [getattr(data, f"{part}_mask", None) for part in ("train", "val", "test")]
        parts = [None if mask is None or mask.ndim != 1 else as_array(mask) for mask in masks]
        return Source(events, labels, features, events.ids, _split(parts, events))
    if labels is not None and len(labels) == len(source):
        findings.notes.append(f"{origin}: y has one value per event, so it is not read as node labels")
        labels = None
    numbers, codes = np.unique(np.concatenate(ends), return_inverse=True)
    source, target = codes.reshape(2, -1)
    return Source(Events(origin, numbers.astype(str).astype(object), source, target, times), labels, features)


def _stored_matrix(archive: Any, name: str) -> Any:
    parts = tuple(archive[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    matrix = sparse.csr_matrix(parts, shape=tuple(archive[f"{name}_shape"]))
    matrix.check_format(full_check=True)
    return matrix


def _split(parts: list[Any], events: Events) -> tuple[Array, Array, Array] | None:
    if any(part is None for part in parts):
        return None
    train, validation, test = (np.flatnonzero(part) if part.dtype == bool else part.ravel() for part in parts)
    nodes = np.concatenate([train, validation, test])
    if nodes.dtype.kind not in "iu" or ((nodes < 0) | (nodes >= len(events.ids))).any():
        raise InputError(f"{events.origin}: its split names a node outside 0 to {len(events.ids) - 1}")
    if len(np.unique(nodes)) < len(nodes):
        raise InputError(f"{events.origin}: its training, validation and test nodes overlap")
    return train, validation, test
