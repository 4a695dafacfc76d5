"""Reads the raw folder of an Open Graph Benchmark data set, whose files have no headers and no ids."""

import io
import re
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.geometric import read_geometric
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.unpacking import unpack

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
    data = unpack(path).utf8(None)
    try:
        frame = pd.read_csv(io.BytesIO(data), header=None, skip_blank_lines=False, low_memory=False)
    except ValueError as error:
        line = re.search(r"in line (\d+)", str(error))
        cause = (
            f", line {line[1]}: has more values than the first line" if line else ": has no numbers in its first line"
        )
        raise InputError(f"{path}{cause}") from None
    if not path.name.startswith("node-label"):
        for _, cells in frame.select_dtypes(exclude="integer").items():
            if (wrong := pd.to_numeric(cells, errors="coerce").isna()).any():
                cause = "a value is missing or is no number; OGB's files have no header and no empty lines"
                raise InputError(f"{path}, line {wrong.argmax() + 1}: {cause}")
    values: Array = frame.to_numpy()
    return values


def _split(raw: Path, reading: Reading) -> dict[str, Array]:
    """Load the split from split/NAME/, which lies beside raw/."""
    root = raw.resolve().parent if raw.resolve().name == "raw" else raw
    folders = sorted(path for path in root.glob("split/*") if path.is_dir())
    files = _tables(folders[0]) if folders else {}
    reading.note_unused(str(raw), [f"split/{folder.name}" for folder in (folders[1:] if files else folders)])
    return {f"{name}_idx": _load(path) for name, path in files.items()}
