"""Parses the formats that `graph_files.py` detects. Each function returns a NetworkX graph."""

import io
import re
from typing import Any

import networkx as nx

from spikeloom.graphs.readers.files import parse_json
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.unpacking import Unpacked, require_room


def _text(file: Unpacked, reading: Reading) -> str:
    return file.utf8(reading.settings.encoding).decode()


def _xml(file: Unpacked) -> io.BytesIO:
    """Return the undecoded bytes, as XML names its own encoding. Entity definitions are refused."""
    if b"<!ENTITY" in file.data.replace(b"\0", b""):
        raise ValueError("it defines XML entities, which can expand without limit")
    return io.BytesIO(file.data)


def graphml(file: Unpacked, reading: Reading) -> Any:
    graphs = list(nx.GraphMLReader(force_multigraph=True)(path=_xml(file)))
    if len(graphs) > 1:
        raise ValueError(f"it holds {len(graphs)} graphs; keep one")
    return graphs[0] if graphs else nx.read_graphml(_xml(file))  # which also tries without the namespace


def gexf(file: Unpacked, reading: Reading) -> Any:
    """Parse GEXF. NetworkX ignores GEXF 1.3's `timestamp`, so it is rewritten as a `start` with no end."""
    text = _xml(file).getvalue()
    if b"<timestamps>" in text:
        reading.warn(file.origin, "the lists of 'timestamps' are not read; export one edge for each event")
    return nx.read_gexf(io.BytesIO(re.sub(rb"(<edge [^>]*)\btimestamp=", rb"\1start=", text)))


def gml(file: Unpacked, reading: Reading) -> Any:
    """Parse GML. Nodes are identified by their labels if these are distinct, and otherwise by their ids."""
    text = _text(file, reading)
    if not re.search(r"\bmultigraph\s", text):  # published files repeat edges without saying so
        text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1)
    graph = nx.parse_gml(text, label=None)
    names = dict(graph.nodes(data="label"))
    if None in names.values() or len(set(names.values())) < len(names):
        return graph
    for _, attributes in graph.nodes(data=True):
        del attributes["label"]
    return nx.relabel_nodes(graph, names)


def pajek(file: Unpacked, reading: Reading) -> Any:
    """Parse Pajek. NetworkX needs a line for each vertex, and would take a further section's title for an edge."""
    text = re.sub(r"(?m)^\s*(%.*)?\n", "", _text(file, reading) + "\n")
    sections = re.findall(r"(?m)^[ \t]*\*(\w+)(.*)\n((?:(?![ \t]*\*).*\n)*)", text)
    vertices = []
    arcs = []
    count = 0
    for name, title, body in sections:
        if name.lower() == "vertices":
            count = int(title.split()[0])
            require_room(file.origin, 100 * count)
            listed = {line.split()[0]: line for line in body.splitlines() if len(line.split()) > 1}
            vertices = [listed.get(str(n), f"{n} {n}") for n in range(1, count + 1)]
        elif name.lower() in ("edges", "arcs"):
            arcs += body.splitlines()
            if name.lower() == "edges" and reading.settings.directed:
                arcs += [re.sub(r"(\S+)\s+(\S+)", r"\2 \1", line, count=1) for line in body.splitlines()]
        elif name.lower() != "network":
            raise ValueError(f"only *Vertices, *Edges and *Arcs are read, not *{name}")
    graph = nx.parse_pajek([f"*vertices {count}", *vertices, "*arcs", *arcs])
    if len(graph) != count:
        raise ValueError(f"it has {count:,} vertices but {len(graph):,} different names")
    for _, attributes in graph.nodes(data=True):
        for drawing in ("id", "x", "y", "shape"):
            attributes.pop(drawing, None)
    return graph


def adjacency_list(file: Unpacked, reading: Reading) -> Any:
    text = _text(file, reading)
    if re.search(r"(?m)^[^#].* \{.*\}$", text):
        raise ValueError("it is a multiline adjacency list, which is not read; write it with write_edgelist")
    lines = [re.sub(r"^(\S+):(?=\s|$)", r"\1", line).replace(",", " ") for line in text.split("\n") if line.strip()]
    return nx.parse_adjlist(lines, create_using=nx.DiGraph if reading.settings.directed else nx.Graph)


def node_link(file: Unpacked, reading: Reading) -> Any:
    document = parse_json(file.origin, file.utf8(reading.settings.encoding))
    edges = document.get("edges", document.get("links"))
    if edges is None:
        raise ValueError("it has no 'edges' or 'links'")
    graph = nx.MultiDiGraph() if document.get("directed", True) else nx.MultiGraph()
    graph.add_nodes_from((node.pop("id", number), node) for number, node in enumerate(document["nodes"]))
    graph.add_edges_from((edge.pop("source"), edge.pop("target"), edge) for edge in edges)
    return graph
