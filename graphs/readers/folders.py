"""Reads a graph from a file of any format, or from a folder that holds one beside labels and features."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.ids import numbered_ids
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.edges import read_edge_file
from spikeloom.graphs.readers.graph_files import parse_graph
from spikeloom.graphs.readers.labels import read_label_file, read_label_table
from spikeloom.graphs.readers.matrices import is_matrix_market, read_archive, read_matrix_market
from spikeloom.graphs.readers.networks import read_network
from spikeloom.graphs.readers.ogb import find_raw_folder, read_ogb
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.unpacking import COMPRESSED_SUFFIX, unpack, unreadable
from spikeloom.graphs.settings import DataSettings

# Of two files with one name, that of the earlier group is read: a download often lies beside what was made from it.
_SUFFIX_GROUPS = (
    (".csv", ".tsv", ".txt", ".tab", ".dat", ".edgelist", ".parquet", ".pq", ".json", ".npy"),
    (".jsonl", ".ndjson", ".xlsx", ".edges", ".mtx", ".graphml", ".gexf", ".gml", ".net", ".adjlist", ""),
)


def read_file(path: Path, reading: Reading) -> Contents:
    if path.suffix.lower() == ".npz":
        return read_archive(path, reading)
    file = unpack(path)
    if is_matrix_market(file, reading):
        return read_matrix_market(file, reading)
    graph = parse_graph(file, reading)
    return read_edge_file(file, reading) if graph is None else read_network(graph, reading, file.origin)


def read_folder(folder: Path, reading: Reading) -> Contents:
    settings = reading.settings
    try:
        files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    except OSError as error:
        raise unreadable(folder, error) from None
    tables = [path for path in files if path.suffix.lower() != ".npy"]
    edges = _find(tables, "edges", "dblp", "tmall", "patent_edges", folder.resolve().name.lower())
    konect = [path for path in files if path.name.startswith("out.")]
    if edges is None and len(konect) == 1:
        edges = konect[0]
    if edges is None:
        raw = find_raw_folder(folder)
        if raw:
            return read_ogb(raw, reading)
        raise InputError(
            f"{folder}: no edge table here; expected edges.csv (or another format), OGB's edge.csv.gz, KONECT's "
            "out.*, dblp.txt, tmall.txt or patent_edges.json; or give the edge file itself"
        )
    name = _plain_name(edges).stem.removesuffix("_edges")
    labels = None if settings.labels else _find(files, "labels", "node2label", "patent_nodes")
    features = None if settings.features else _find(files, "features")
    if features is None and name != "edges" and (folder / f"{name}.npy").is_file():
        features = folder / f"{name}.npy"
    given = [Path(option).name for option in (settings.labels, settings.features) if option]
    unused = [path.name for path in files if path not in (edges, labels, features) and path.name not in given]
    reading.note_unused(str(folder), unused)

    if labels:
        reading = replace(reading, settings=settings.model_copy(update={"labels": str(labels)}))
    contents = read_file(edges, reading)
    contents = replace(contents, labels=labels or contents.labels, features=features or contents.features)
    if name == "patent" and edges.suffix == ".json":
        if labels and labels.suffix == ".json":
            nodes = read_label_file(labels, contents, reading)
            if len(nodes.columns) != 4:
                raise nodes.error(0, "expected [node, original id, yyyymmdd, class]")
            contents = replace(contents, labels=nodes, label_columns=(0, 3))
        return replace(contents, benchmark="patent")
    if name != "tmall":
        return contents
    array = Path(settings.features) if settings.features else features
    row_ids = _tmall_rows(folder, contents) if array and array.name == "tmall.npy" else None
    return replace(contents, row_ids=row_ids, benchmark="tmall")


def _plain_name(path: Path) -> Path:
    return Path(COMPRESSED_SUFFIX.sub("", path.name.lower()))


def _find(files: list[Path], *stems: str) -> Path | None:
    """Find the one file with the first of these names that any file has."""
    for suffixes in _SUFFIX_GROUPS:
        for stem in stems:
            found = [path for path in files if _plain_name(path).name in [stem + suffix for suffix in suffixes]]
            found = [path for path in found if path.suffix.lower() not in (".zip", ".bz2", ".xz", ".zst")] or found
            if len(found) > 1:
                names = " and ".join(path.name for path in found)
                raise InputError(f"{found[0].parent}: holds both {names}; keep one, or name the file to use")
            if found:
                return found[0]
    return None


def _tmall_rows(folder: Path, graph: Contents) -> Array:
    """Return the ids of tmall.npy's rows: labelled nodes in the label file's order, then the rest by number."""
    quiet = Reading(DataSettings.parse({}))
    labelled = read_label_table(read_label_file(folder / "node2label.txt", graph, quiet), None, graph, quiet).ids
    try:
        count = int(np.concatenate([graph.ids, labelled]).astype(np.int64).max()) + 1
    except (ValueError, OverflowError):
        count = 0
    if not 0 < count <= 10 * (len(graph.ids) + len(labelled)):
        raise InputError(f"{graph.origin}: tmall.npy needs nodes that are numbered from 0")
    rest = np.setdiff1d(np.arange(count), labelled.astype(np.int64))
    return np.concatenate([labelled, numbered_ids(count)[rest]])
