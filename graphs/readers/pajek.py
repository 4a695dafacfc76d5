"""Parses Pajek's files. NetworkX's reader takes only one section of edges, and drops their times."""

import re
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.graph_parsers import Edge, Values, build_graph, by_names, decoded, number_or_text
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.unpacking import Unpacked, require_room

_WORD = re.compile(r'"[^"]*"|\[[^\]]*\]|\S+')
_SHAPES = ("ellipse", "box", "diamond", "triangle", "cross", "empty", "house", "man", "woman")


def pajek(file: Unpacked, reading: Reading) -> Any:
    """Parse a Pajek network or project. A partition or a vector becomes an attribute of the nodes."""
    nodes: dict[str, Values] = {}
    edges: list[Edge] = []
    section, title, count, row = "", "", 0, 0
    for number, line in enumerate(decoded(file, reading).split("\n"), 1):
        place = f"{file.origin}, line {number}"
        words = [word for word in _WORD.findall(line) if word[0] != "["]
        if not words or words[0].startswith("%"):
            continue
        first, *rest = (word.strip('"') for word in words)
        if first.lower() == "*vertices":
            if section in ("partition", "vector"):
                continue
            if count or not re.fullmatch(r"\d{1,18}", "".join(rest[:1])):
                raise InputError(f"{place}: a file takes one network, whose *Vertices is followed by their number")
            count = int(rest[0])
            require_room(file.origin, 100 * count)
        if first.startswith("*"):
            section, title, row = first[1:].lower(), " ".join(rest), 0
            continue
        row += 1
        if section in ("", "network"):
            reading.note(place, "skipped as a title")
        elif section == "vertices":
            extras = rest[1:]
            while extras and (extras[0] in _SHAPES or isinstance(number_or_text(extras[0]), float)):
                extras.pop(0)  # where and how to draw it
            nodes[first] = {**_pairs(extras), "label": rest[0] if rest else first, **_periods(line)[0]}
        elif section in ("partition", "vector"):
            nodes.setdefault(str(row), {"label": str(row)})[title or section] = first
        elif section in ("edges", "arcs"):
            if not rest:
                raise InputError(f"{place}: an edge needs two vertices; the file may be cut short")
            has_weight = len(rest) > 1 and isinstance(number_or_text(rest[1]), float)
            values = ({"weight": float(rest[1])} if has_weight else {}) | _pairs(rest[1 + has_weight :])
            edges += [(first, rest[0], values | times, section == "edges") for times in _periods(line)]
        elif section in ("edgeslist", "arcslist"):
            edges += [(first, target, {}, section == "edgeslist") for target in rest]
        elif section == "matrix":
            if len(words) != count:
                raise InputError(f"{place}: each row of *Matrix needs {count} numbers; or list the edges under *Arcs")
            edges += [
                (str(row), str(n), {"weight": w}, False) for n, w in enumerate(map(number_or_text, words), 1) if w
            ]
        else:
            raise InputError(f"{place}: not read under *{section}; list the edges under *Edges or *Arcs")
    lowest = 0 if "0" in nodes else 1
    listed = {str(n): {"label": str(n)} for n in range(lowest, lowest + count)}
    known = {values["label"]: node for node, values in nodes.items()} | {node: node for node in listed}
    for node in (*(nodes.keys() - listed.keys()), *(end for edge in edges for end in edge[:2] if end not in known)):
        raise InputError(
            f"{file.origin}: names the vertex {node!r}, but *Vertices counts {lowest} to {count - 1 + lowest}"
        )
    edges = [(known[source], known[target], values, both_ways) for source, target, values, both_ways in edges]
    return by_names(build_graph(listed | nodes, edges, True, file, reading), file, reading)


def _pairs(words: list[str]) -> Values:
    return dict(zip(words[::2], words[1::2], strict=False))


def _periods(line: str) -> list[Values]:
    """Return each period of a time set such as [1-3,5,7-*], or one empty period if the line has none."""
    sets = "".join(word for word in _WORD.findall(line) if word[0] == "[")
    periods = re.findall(r"(\d+)(?:\s*-\s*(\d+))?", sets)
    return [{"start": start} | ({"end": end} if end else {}) for start, end in periods] or [{}]
