"""Reads the raw folder of an Open Graph Benchmark data set, whose files have no headers and no ids."""

import io
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.matrices import read_geometric
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.unpacking import unpack, unreadable

_TIMES = ("edge_time", "edge_year", "node_time", "node_year")
_USED = ("edge", "node-label", "node-feat", "num-node-list", *_TIMES)


def find_raw_folder(folder: Path) -> Path | None:
    return next((raw for raw in (folder, folder / "raw") if "edge" in _tables(raw)), None)


def read_ogb(raw: Path, reading: Reading) -> Contents:
    files = _tables(raw)
    reading.note_unused(str(raw), [path.name for name, path in files.items() if name not in (*_USED, "num-edge-list")])
    arrays = {name: _load(files[name]) for name in _USED if name in files}
    edges = arrays.pop("edge")
    if edges.shape[1] != 2 or edges.dtype.kind != "i":
        raise InputError(f"{files['edge']}: OGB's edges are two node numbers a line; for another table, name the file")
    sizes = arrays.pop("num-node-list", None)
    if sizes is not None and (sizes.size != 1 or sizes.dtype.kind != "i"):
        raise InputError(f"{files['num-node-list']}: must hold one number; a set of several graphs is not read")
    features = arrays.pop("node-feat", None)
    labels = arrays.pop("node-label", None)
    rows = [len(array) for array in (features, labels) if array is not None]
    count = max(rows, default=edges.max() + 1) if sizes is None else sizes.item()
    data = SimpleNamespace(edge_index=edges.T, num_nodes=count, x=features, y=labels, **arrays, **_split(raw, reading))
    return read_geometric(data, reading, str(raw), _TIMES)


def _tables(folder: Path) -> dict[str, Path]:
    paths = [*sorted(folder.glob("*.csv")), *sorted(folder.glob("*.csv.gz"))]
    return {path.name.partition(".")[0]: path for path in paths}


def _load(path: Path) -> Array:
    """Load a CSV file as an array. An empty line is a missing value, since a row's place is its id."""
    try:
        values: Array = pd.read_csv(io.BytesIO(unpack(path).data), header=None, skip_blank_lines=False).to_numpy()
    except ValueError as error:
        raise unreadable(path, error) from None
    return values


def _split(raw: Path, reading: Reading) -> dict[str, Array]:
    """Load the split from split/NAME/, which lies beside raw/."""
    root = raw.resolve().parent if raw.resolve().name == "raw" else raw
    folders = sorted(path for path in root.glob("split/*") if path.is_dir())
    files = _tables(folders[0]) if folders else {}
    reading.note_unused(str(raw), [f"split/{folder.name}" for folder in (folders[1:] if files else folders)])
    return {f"{name}_idx": _load(path) for name, path in files.items()}
