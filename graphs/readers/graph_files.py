"""Detects file formats that hold a whole graph, and parses them with NetworkX."""

import re
import warnings
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.unpacking import Unpacked


def parse_graph(file: Unpacked, reading: Reading) -> Any:
    """Parse the file as a NetworkX graph, or return None if it is in none of these formats."""
    head = file.data[:10_000].replace(b"\0", b"").decode("ascii", "ignore").replace("\r", "")
    for title, (suffixes, signature, parser) in _FORMATS.items():
        if file.suffix in suffixes or re.match(signature, head):
            from spikeloom.graphs.readers import graph_parsers  # NetworkX is slow to load

            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # of attribute types and ports
                    return getattr(graph_parsers, parser)(file, reading)
            except InputError:
                raise
            except Exception as error:  # NetworkX's parsers let any error through
                cause = str(error) or "it ends too soon"
                raise InputError(f"{file.origin}: cannot be read as {title}: {cause}") from None
    return None


# Each format's suffixes, how its text starts, and its parser's name.
_FORMATS: dict[str, tuple[tuple[str, ...], str, str]] = {
    "GraphML": ((".graphml",), r"(?s)\s*(<.*)?<graphml", "graphml"),
    "GEXF": ((".gexf",), r"(?s)\s*(<.*)?<gexf", "gexf"),
    "GML": ((".gml",), r"((#|Creator|Version).*\n|\n)*[ \t]*graph\s*\[", "gml"),
    "Pajek": ((".paj", ".pajek"), r"(?i)(%.*\n|\n)*[ \t]*\*(vertices|network)\b", "pajek"),
    "an adjacency list": ((".adjlist", ".adj"), r"#.*\n# GMT \w{3} \w{3} ", "adjacency_list"),
    "node-link JSON": (
        (),
        r'\s*\{\s*"(directed|multigraph|graph|nodes|links)":\s*(\[|\{|\w+,\s*"multigraph)',
        "node_link",
    ),
}
