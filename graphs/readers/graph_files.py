"""Detects the file formats that hold a whole graph."""

import re
from pkgutil import resolve_name
from typing import Any

from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.unpacking import Unpacked

# Each parser, with its format's suffixes and how its text starts.
_FORMATS: dict[str, tuple[tuple[str, ...], str]] = {
    "graph_xml:xml": ((".graphml", ".gexf"), r"(?s)\s*(<.*)?<(\w+:)?(graphml|gexf)"),
    "graph_parsers:gml": ((".gml",), r"((#|Creator|Version).*\n|\n)*[ \t]*graph\s*\["),
    "pajek:pajek": ((".paj", ".pajek"), r"(?is)(.*\n)?[ \t]*\*vertices\b"),
    "graph_parsers:adjacency_list": ((".adjlist", ".adj"), r"#.*\n# GMT \w{3} \w{3} "),
    "graph_parsers:node_link": ((), r'\s*\{\s*"(directed|multigraph|graph|nodes|links)":\s*(\[|\{|\w+,\s*"multigraph)'),
}


def parse_graph(file: Unpacked, reading: Reading) -> Any:
    """Parse the file as a NetworkX graph, or return None if it is in none of these formats."""
    head = re.sub(r"\r\n?", "\n", file.data[:10_000].replace(b"\0", b"").decode("ascii", "ignore"))
    for parser, (suffixes, signature) in _FORMATS.items():
        if file.suffix in suffixes or re.match(signature, head):
            return resolve_name(f"{__package__}.{parser}")(file, reading)  # only now, as NetworkX is slow to load
    return None
