"""Parses GML, adjacency lists and node-link JSON as NetworkX graphs, and builds the graphs of other parsers."""

import re
from contextlib import suppress
from itertools import groupby
from typing import Any

import networkx as nx

from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.readers.files import parse_json
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import as_text
from spikeloom.graphs.readers.unpacking import Unpacked

Values = dict[str, Any]
Edge = tuple[Any, Any, Values, bool]  # the ends, the attributes, and whether it runs both ways

CUT_SHORT = "the file is cut short; download or export it again"


def gml(file: Unpacked, reading: Reading) -> Any:
    # NetworkX would read igraph's 1e-05 as 1.
    text = re.sub(r'("[^"]*")|(?<=\s)([-+]?\d+)(?=[eE][-+]?\d)', lambda m: m[1] or m[2] + ".0", decoded(file, reading))
    if not re.search(r"\bmultigraph\s", text):  # published files repeat edges without saying so
        text = re.sub(r"\bgraph(\s*\[)", r"graph\1 multigraph 1 ", text, count=1)
    try:
        graph = nx.parse_gml(text, label=None)
    except Exception as error:  # its parser lets any error through
        place, cause = re.search(r" at \((\d+), \d+\)$", str(error)), str(error)
        if text.count('"') % 2:
            cause = "a quotation mark is not closed, or the file is cut short"
        elif text.count("[") > text.count("]") or "found EOF" in cause:
            cause = f"a [ is not closed, or {CUT_SHORT}"
        elif place:
            raise InputError(f"{file.origin}, line {place[1]}: not GML's key and value; put text in quotes") from None
        elif not isinstance(error, nx.NetworkXError):
            cause = "GML needs each node as node [ id 1 ], and each edge as edge [ source 1 target 2 ]"
        raise InputError(f"{file.origin}: {cause}") from None
    return by_names(graph, file, reading)


def adjacency_list(file: Unpacked, reading: Reading) -> Any:
    text = decoded(file, reading)
    if re.search(r"(?m)^[^#].* \{.*\}$", text):
        raise InputError(f"{file.origin}: a multiline adjacency list is not read; write it with write_edgelist")
    lines = [re.sub(r"^(\S+):(?=\s|$)", r"\1", line).replace(",", " ").partition("#")[0] for line in text.split("\n")]
    return nx.parse_adjlist(
        filter(str.strip, lines), create_using=nx.DiGraph if reading.settings.directed else nx.Graph
    )


def node_link(file: Unpacked, reading: Reading) -> Any:
    document = parse_json(file.origin, file.utf8(reading.settings.encoding))
    listed, links = document.get("nodes", []), document.get("edges", document.get("links"))
    if not all(isinstance(part, list) and all(isinstance(item, dict) for item in part) for part in (listed, links)):
        raise InputError(f"{file.origin}: node-link JSON needs lists of objects under 'nodes', and 'edges' or 'links'")
    nodes = {as_text(node.pop("id", number)): node for number, node in enumerate(listed)}
    ends = [link.pop(end, None) for link in links for end in ("source", "target")]
    if None in ends:
        raise InputError(f"{file.origin}: edge {ends.index(None) // 2 + 1} needs a 'source' and a 'target'")
    ids, names = list(nodes), list(map(as_text, ends))
    if set(names) - set(ids) and all(isinstance(end, int) and 0 <= end < len(ids) for end in ends):
        names = [ids[end] for end in ends]  # D3 and early NetworkX give positions
        reading.note(file.origin, "the edges' ends are read as positions in 'nodes', from 0")
    is_directed = bool(document.get("directed", True))
    edges = [(names[2 * n], names[2 * n + 1], link, not is_directed) for n, link in enumerate(links)]
    return build_graph(nodes, edges, is_directed, file, reading)


def decoded(file: Unpacked, reading: Reading) -> str:
    return file.utf8(reading.settings.encoding).decode()


def number_or_text(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def build_graph(
    nodes: dict[str, Values], edges: list[Edge], is_directed: bool, file: Unpacked, reading: Reading
) -> Any:
    """Build the graph. Where edges last for periods, one with no start has always been there."""
    starts = [values["start"] for _, _, values, _ in edges if "start" in values]
    if 0 < len(starts) < len(edges):
        first = min(starts, key=lambda start: (isinstance(time := number_or_text(str(start)), str), time))
        reading.note(
            file.origin, f"the first time, {first}, goes to {counted(len(edges) - len(starts), 'edge')} with no start"
        )
        edges = [(source, target, {"start": first} | values, both) for source, target, values, both in edges]
    is_directed = is_directed or not all(both_ways for *_, both_ways in edges)
    graph = nx.MultiDiGraph() if is_directed else nx.MultiGraph()
    graph.add_nodes_from(nodes.items())
    for both_ways, section in groupby(edges, key=lambda edge: edge[3]):
        arcs = [(source, target, None, values) for source, target, values, _ in section]
        if both_ways and is_directed and reading.settings.directed:
            arcs += [(target, source, None, values) for source, target, _, values in arcs if source != target]
        graph.add_edges_from(arcs)
    return graph


def by_names(graph: Any, file: Unpacked, reading: Reading) -> Any:
    """Identify the nodes by their labels if these are distinct, and otherwise by their numbers."""
    names = {node: None if name is None else as_text(name) for node, name in graph.nodes(data="label")}
    if None in names.values() or len(set(names.values())) < len(names):
        if any(names.values()):
            reading.note(file.origin, "the nodes' names are not all different, so their numbers are their ids")
        return graph
    for _, attributes in graph.nodes(data=True):
        del attributes["label"]
    return nx.relabel_nodes(graph, names)
