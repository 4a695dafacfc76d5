"""The raw folder of an Open Graph Benchmark data set, whose files have no headers and no ids."""

import io
from pathlib import Path

import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.bipartite import refuse_kinds
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.given_split import array_split
from spikeloom.graphs.readers.matrices import check_numbers, numbered_times
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import numbered_ids
from spikeloom.graphs.readers.times import untimed
from spikeloom.graphs.readers.unpacking import require_room, unpack, unreadable

_TIMES = ("edge_time", "edge_year", "node_time", "node_year")


def find_raw_folder(folder: Path) -> Path | None:
    return next((raw for raw in (folder, folder / "raw") if "edge" in _tables(raw)), None)


def read_ogb(raw: Path, reading: Reading) -> Contents:
    origin = str(raw)
    refuse_kinds(origin, reading)
    files = _tables(raw)
    arrays = {
        name: _load(files[name]) for name in ("edge", "node-label", "node-feat", "num-node-list") if name in files
    }
    edges = arrays["edge"]
    if edges.shape[1] != 2 or edges.dtype.kind != "i":
        raise InputError(f"{files['edge']}: OGB's edges are two node numbers a line; for another table, name the file")
    sizes = arrays.get("num-node-list")
    if sizes is not None and (sizes.size != 1 or sizes.dtype.kind != "i"):
        raise InputError(f"{files['num-node-list']}: must hold one number; a set of several graphs is not read")
    rows = [len(arrays[name]) for name in ("node-feat", "node-label") if name in arrays]
    count = int(sizes.item()) if sizes is not None else max(rows, default=int(edges.max()) + 1)
    source, target = edges.T
    check_numbers(origin, source, target, count)
    require_room(origin, 10 * count)
    ids = numbered_ids(count)

    time = next((name for name in _TIMES if name in files), None)
    times = untimed(len(edges))
    if time:
        times = numbered_times(_load(files[time]), time, [source, target], count, origin, reading)
    unused = [path.name for name, path in files.items() if name not in (*arrays, time, "num-edge-list")]
    reading.note_unused(origin, unused)
    labels, features = arrays.get("node-label"), arrays.get("node-feat")
    split = _read_split(raw, ids, reading)
    return Contents(origin, ids, source, target, times, labels=labels, features=features, row_ids=ids, split=split)


def _tables(folder: Path) -> dict[str, Path]:
    return {
        path.name.partition(".")[0]: path for pattern in ("*.csv", "*.csv.gz") for path in sorted(folder.glob(pattern))
    }


def _load(path: Path) -> Array:
    """An empty line is a missing value, since a row's place is its id."""
    try:
        values: Array = pd.read_csv(io.BytesIO(unpack(path).data), header=None, skip_blank_lines=False).to_numpy()
    except ValueError as error:
        raise unreadable(path, error) from None
    return values


def _read_split(raw: Path, ids: Array, reading: Reading) -> dict[str, Array]:
    """From split/NAME/, which lies beside raw/."""
    root = raw.resolve().parent if raw.resolve().name == "raw" else raw
    folders = sorted(path for path in root.glob("split/*") if path.is_dir())
    if not folders:
        return {}
    reading.note_unused(str(raw), [f"split/{folder.name}" for folder in folders[1:]])
    files = _tables(folders[0])
    if not files:
        reading.warn(str(folders[0]), "holds no train.csv, valid.csv or test.csv, so its split is not used")
    parts = {f"{name}_idx": _load(path) for name, path in files.items()}
    return array_split(parts.get, "idx", ids, str(folders[0]), reading)[0]
