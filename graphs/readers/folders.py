"""Edge files, and folders that hold one beside labels and features."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.edges import Events, read_events
from spikeloom.graphs.readers.features import numbered_ids
from spikeloom.graphs.readers.files import read_table, unreadable
from spikeloom.graphs.readers.labels import read_labels
from spikeloom.graphs.readers.source import Source
from spikeloom.graphs.readers.table import Findings, Table
from spikeloom.graphs.settings import DataSettings

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".edgelist", ".parquet", ".pq", ".json")


def read_edge_file(path: Path, settings: DataSettings, findings: Findings) -> Events:
    roles = columns.header_roles(settings.columns, columns.SOURCE, columns.TARGET, columns.TIME)
    return read_events(read_table(path, roles, findings), settings, findings)


def read_label_file(path: Path, chosen: tuple[str, ...] | None, findings: Findings) -> Table:
    return read_table(path, columns.header_roles(chosen, columns.NODE, columns.LABEL), findings)


def read_folder(folder: Path, settings: DataSettings, findings: Findings) -> Source:
    edges = _find(folder, "edges", "dblp", "tmall", "patent_edges", folder.resolve().name.lower())
    if edges is None:
        raise InputError(
            f"{folder}: no edge table here; expected edges.csv (or .tsv, .txt, .parquet, .csv.gz), dblp.txt, "
            "tmall.txt or patent_edges.json; or give the edge file itself"
        )
    name = _stem(edges).removesuffix("_edges")
    labels = None if settings.labels else _find(folder, "labels", "node2label", "patent_nodes", arrays=True)
    features = None if settings.features else _find(folder, "features", arrays=True)
    if features is None and name != "edges" and (folder / f"{name}.npy").is_file():
        features = folder / f"{name}.npy"

    if name == "patent" and edges.suffix == ".json":
        settings = settings.model_copy(update={"columns": settings.columns or ("1", "2", "3")})
        events = read_edge_file(edges, settings, findings)
        if labels and labels.suffix == ".json":
            nodes = read_label_file(labels, None, findings)
            if len(nodes.columns) != 4:
                raise nodes.error(0, "expected [node, original id, yyyymmdd, class]")
            return Source(events, replace(nodes, columns=nodes.columns[::3]), features, benchmark="patent")
        return Source(events, labels, features, benchmark="patent")
    events = read_edge_file(edges, settings, findings)
    if name != "tmall":
        return Source(events, labels, features)
    array = Path(settings.features) if settings.features else features
    row_ids = _tmall_rows(folder, events) if array and array.name == "tmall.npy" else None
    return Source(events, labels, features, row_ids, benchmark="tmall")


def _stem(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).stem


def _find(folder: Path, *stems: str, arrays: bool = False) -> Path | None:
    """The one file with the first of these names that any file has."""
    suffixes = _TABLE_SUFFIXES + (".npy",) * arrays
    try:
        files = [path for path in folder.iterdir() if path.name.lower().removesuffix(".gz").endswith(suffixes)]
    except OSError as error:
        raise unreadable(folder, error) from None
    for stem in stems:
        found = sorted(path for path in files if _stem(path) == stem)
        if len(found) > 1:
            names = " and ".join(path.name for path in found)
            raise InputError(f"{folder}: holds both {names}; keep one, or name the file to use")
        if found:
            return found[0]
    return None


def _tmall_rows(folder: Path, events: Events) -> Array:
    """The ids of tmall.npy's rows: labelled nodes in the label file's order, then the rest by number."""
    quiet = Findings()
    labelled = read_labels(read_label_file(folder / "node2label.txt", None, quiet), None, quiet).ids
    try:
        count = int(np.concatenate([events.ids, labelled]).astype(np.int64).max()) + 1
    except (ValueError, OverflowError):
        count = 0
    if not 0 < count <= 10 * (len(events.ids) + len(labelled)):
        raise InputError(f"{events.origin}: tmall.npy needs nodes that are numbered from 0")
    rest = np.setdiff1d(np.arange(count), labelled.astype(np.int64))
    return np.concatenate([labelled, numbered_ids(count)[rest]])
