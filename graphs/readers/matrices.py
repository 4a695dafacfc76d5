"""Reads graphs with numbered nodes: SciPy and Matrix Market matrices, archives, and PyTorch Geometric objects."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy  # which loads a subpackage only when it is used
from scipy import sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.ids import numbered_ids
from spikeloom.graphs.kinds import UNNAMED_KINDS
from spikeloom.graphs.readers.bipartite import refuse_kinds, with_kinds
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.given_split import array_split
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table
from spikeloom.graphs.readers.times import Times, parse_times, untimed
from spikeloom.graphs.readers.unpacking import Unpacked, check_expanded, require_room, unreadable

_BANNER = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*%+ *MatrixMarket\s+matrix\s+(\w+)\s+(\w+)[ \t]*([\w-]*)")
_SIZE_LINE = re.compile(rb"(?:[ \t]*(?:%.*)?\r?\n)*[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*\r?\n")
_BYTES_PER_ID = 10
_STORED_PARTS = ("data", "indices", "indptr", "shape")


def as_array(value: Any) -> Array:
    """Convert a tensor or a sequence to an array, without importing torch."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    array: Array = np.asanyarray(value)
    return array


def read_matrix(
    matrix: Any, origin: str, reading: Reading, first_id: int = 0, declared_bipartite: bool = False
) -> Contents:
    """Read an adjacency matrix, as one untimed event for each entry that is not zero."""
    may_be_bipartite = declared_bipartite or reading.settings.bipartite or (reading.earlier and reading.earlier.kinds)
    if matrix.ndim != 2 or (matrix.shape[0] != matrix.shape[1] and not may_be_bipartite):
        cause = f"an adjacency matrix must be square, not of shape {list(matrix.shape)}, unless it is --bipartite"
        raise InputError(f"{origin}: {cause}")
    require_room(origin, _BYTES_PER_ID * max(matrix.shape))
    ids = numbered_ids(max(matrix.shape), first_id)
    entries = matrix.tocoo()
    is_edge = entries.data != 0
    weights = None
    if (entries.data[is_edge] != 1).any():
        if reading.settings.reads_weights and entries.data.dtype.kind in "iuf":
            weights = np.where(np.isfinite(entries.data), entries.data, np.nan)[is_edge]
            reading.note(origin, "the entries' values are the edges' weights")
        else:
            reading.note_unused(origin, ["the entries' values"])
    source = entries.row[is_edge]
    contents = Contents(origin, ids, source, entries.col[is_edge], untimed(len(source)), row_ids=ids, weights=weights)
    return with_kinds(contents, UNNAMED_KINDS, reading, declared=declared_bipartite)


def is_matrix_market(file: Unpacked, reading: Reading) -> bool:
    """Detect a Matrix Market file: by its banner, or else by a size line that counts the rows below it."""
    if not reading.rules.detects_dialects:
        return file.data.startswith(b"%%MatrixMarket")
    if _BANNER.match(file.data):
        return True
    size = _SIZE_LINE.match(file.data[:100_000])
    if not size or not (file.suffix == ".mtx" or int(size[1]) == int(size[2]) > 2):
        return False
    rows = file.data[size.end() :].strip()
    has_two_values = len(rows[:100].partition(b"\n")[0].split()) == 2
    return int(size[3]) == rows.count(b"\n") + 1 or (file.suffix == ".mtx" and (has_two_values or size[1] == size[2]))


def read_matrix_market(file: Unpacked, reading: Reading) -> Contents:
    """Read a Matrix Market file. Nodes keep the file's own numbers, from 1."""
    data = file.utf8(reading.settings.encoding).lstrip()
    banner = _BANNER.match(data)
    layout, field, symmetry = (word.lower() for word in banner.groups()) if banner else (b"coordinate", b"pattern", b"")
    if not symmetry or (layout == b"coordinate" and not reading.settings.directed):
        symmetry = b"general"  # otherwise SciPy gives each edge twice
    body = data.partition(b"\n")[2] if banner else data
    data = b" ".join([b"%%MatrixMarket matrix", layout, field, symmetry]) + b"\n" + body.rstrip() + b"\n"
    try:
        entries = scipy.io.mminfo(io.BytesIO(data))[2]
        if entries > len(data):
            raise ValueError(f"its size line promises {entries:,} entries")
        matrix = sparse.coo_matrix(scipy.io.mmread(io.BytesIO(data)))
    except (ValueError, OverflowError, IndexError, RuntimeError) as error:
        raise InputError(f"{file.origin}: not a whole Matrix Market file: {error}") from None
    return read_matrix(matrix, file.origin, reading, first_id=1, declared_bipartite=matrix.shape[0] != matrix.shape[1])


def read_archive(path: Path, reading: Reading) -> Contents:
    """Read a .npz file with the gnn-benchmark keys."""
    origin = str(path)
    refuse_kinds(origin, reading)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            check_expanded(origin, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            contents = read_matrix(_stored_matrix(archive, "adj"), origin, reading)
            features = _stored_matrix(archive, "attr") if "attr_data" in archive else archive.get("attr_matrix")
            labels = archive.get("labels")
            split, used = array_split(archive.get, "idx", contents.ids, origin, reading)
            used += ["labels", "attr_matrix", *(f"{name}_{part}" for name in ("adj", "attr") for part in _STORED_PARTS)]
            reading.note_unused(origin, [name for name in archive.files if name not in used])
    except OSError as error:
        raise unreadable(path, error) from None
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = error.args[0] if error.args else "it is cut short"
        raise InputError(f"{path}: not a gnn-benchmark archive: {cause}") from None
    return replace(contents, labels=labels, features=features, split=split)


def read_geometric(
    data: Any, reading: Reading, name: str | None = None, time_keys: Sequence[str] = ("edge_time", "t", "time")
) -> Contents:
    """Read PyTorch Geometric's `Data` or `TemporalData`, or any object with their attributes."""
    origin = name or f"the {type(data).__name__} object"
    per_event = hasattr(data, "src")
    ends = [as_array(end) for end in ((data.src, data.dst) if per_event else data.edge_index)]
    if len(ends) != 2 or ends[0].ndim != 1 or ends[0].shape != ends[1].shape or ends[0].dtype.kind not in "iu":
        raise InputError(f"{origin}: edges must be integers of shape [2, edges]")
    source, target = ends
    if not len(source):
        raise InputError(f"{origin}: there are no edges")
    highest = int(max(source.max(), target.max()))
    count = highest + 1 if per_event else int(data.num_nodes)
    if min(source.min(), target.min()) < 0 or highest >= count:
        raise InputError(f"{origin}: an edge names a node outside 0 to {count - 1}")

    def get(key: str) -> Array | None:
        value = getattr(data, key, None)
        return None if value is None else as_array(value)

    chosen = reading.settings.columns
    time = next((key for key in (chosen[2:] if chosen else time_keys) if getattr(data, key, None) is not None), "")
    if chosen and chosen[2:] and not time:
        raise InputError(f"{origin}: it has no attribute {chosen[2]!r}")
    times = _event_times(get(time), time, ends, count, origin, reading)
    used = ["src", "dst", "edge_index", "num_nodes", "x", "y", time]
    weights = get("edge_weight") if reading.settings.reads_weights else None
    if weights is not None and weights.shape == source.shape:
        weights = np.where(np.isfinite(weights), weights, np.nan)
        used.append("edge_weight")
    else:
        weights = None
    labels = getattr(data, "y", None)
    if per_event:
        if labels is not None and len(labels) == len(source):
            reading.note(origin, "y has one value per event, so it is not read as node labels")
            labels = None
        numbers, codes = np.unique(np.concatenate(ends), return_inverse=True)
        source, target = codes.reshape(2, -1)
        contents = Contents(origin, numbers.astype(str).astype(object), source, target, times)
        contents = with_kinds(contents, UNNAMED_KINDS, reading, declared=False)
    else:
        refuse_kinds(origin, reading)
        require_room(origin, _BYTES_PER_ID * count)
        ids = numbered_ids(count)
        split, masks = array_split(get, "mask", ids, origin, reading)
        used += masks
        contents = Contents(origin, ids, source, target, times, row_ids=ids, split=split)
    keys = data.keys() if hasattr(data, "keys") else vars(data)
    reading.note_unused(origin, sorted(set(keys) - set(used)))
    return replace(contents, labels=labels, features=getattr(data, "x", None), weights=weights)


def _event_times(values: Array | None, key: str, ends: list[Array], nodes: int, origin: str, reading: Reading) -> Times:
    """Parse the events' times from one time for each edge, or for each node."""
    events = len(ends[0])
    if values is None:
        return untimed(events)
    values = values.ravel()
    if len(values) == nodes and (nodes != events or key.startswith("node")):
        values = np.maximum(values[ends[0]], values[ends[1]])
        reading.note(origin, f"{key} is per node; an edge takes the later of its ends' times")
    if len(values) != events:
        raise InputError(f"{origin}: {key} has {len(values):,} times for {events:,} edges")
    return parse_times(Table(origin, (), [values], "edge {}".format), 0, reading)


def _stored_matrix(archive: Any, name: str) -> Any:
    *parts, shape = (archive[f"{name}_{part}"] for part in _STORED_PARTS)
    matrix = sparse.csr_matrix(tuple(parts), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix
