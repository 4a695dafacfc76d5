"""Parses GraphML and GEXF. NetworkX's readers refuse many sound files, drop times and defaults, and name no line."""

from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.readers.graph_parsers import CUT_SHORT, Edge, Values, build_graph, decoded, number_or_text
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.unpacking import Unpacked

_CAUSES = {  # by expat's codes
    **dict.fromkeys((3, 5, 6, 20), CUT_SHORT),
    4: "a character that XML does not allow here; write & as &amp; and < as &lt;, and put values in quotes",
    7: "this closing tag is not that of the last open element; close that one first",
    9: "more follows the end of the document; keep one graph in a file",
    11: "a name such as &nbsp; that XML does not know; write the character itself",
}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def xml(file: Unpacked, reading: Reading) -> Any:
    """Parse GraphML or GEXF of any version. Nested graphs are flattened."""
    root = _parse_xml(file, reading)
    graphs = root.findall("graph")
    if len(graphs) != 1:
        raise InputError(f"{file.origin}: holds {counted(len(graphs), '<graph> element')}; GraphML and GEXF need one")
    if root.find(".//hyperedge") is not None:
        raise InputError(f"{file.origin}: hyperedges are not read; write an <edge> for each pair of their nodes")

    def need(element: Element, name: str) -> str:
        if name not in element.attrib:
            raise InputError(f"{file.origin}, line {element.get('line')}: this <{element.tag}> has no {name}")
        return element.attrib[name]

    keys = {kind: _keys(root, kind) for kind in ("node", "edge")}
    nodes = {need(node, "id"): _values(node, keys["node"]) for node in root.iter("node")}
    usual = graphs[0].get("edgedefault") or graphs[0].get("defaultedgetype")
    edges: list[Edge] = []
    for edge in root.iter("edge"):
        values = _values(edge, keys["edge"])
        is_directed = edge.get("directed", edge.get("type", usual)) in ("true", "directed")
        periods = [period for tag in ("spell", "slice", "timestamp", "interval") for period in edge.iter(tag)]
        for times in map(_times, periods or [edge]):
            edges.append((need(edge, "source"), need(edge, "target"), values | times, not is_directed))
    return build_graph(nodes, edges, usual == "directed", file, reading)


def _parse_xml(file: Unpacked, reading: Reading, text: str | None = None) -> Element:
    """Parse XML without its namespaces, which writers spell in many ways. Each element gets its `line`."""

    def refuse_entity(*_: Any) -> None:
        raise InputError(f"{file.origin}: it defines XML entities, which can expand without limit")

    parser, tree = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler = lambda tag, named: tree.start(
        tag.rpartition(":")[2], named | {"line": str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = lambda tag: tree.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler, parser.EntityDeclHandler = tree.data, refuse_entity
    try:
        parser.Parse(file.data.lstrip() if text is None else text, True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        code = getattr(error, "code", 0)
        if text is None and code in (0, 4, 18, 19):  # it may not be in the encoding that it names
            return _parse_xml(file, reading, decoded(file, reading).lstrip())
        cause = _CAUSES.get(code, f"not the XML that GraphML and GEXF are written in ({expat.ErrorString(code)})")
        raise InputError(f"{file.origin}, line {parser.ErrorLineNumber}: {cause}") from None
    return tree.close()


def _keys(root: Element, kind: str) -> dict[str | None, tuple[str, str, str | None]]:
    """Return the name, the type and any default of each attribute that is declared for nodes or for edges."""
    keys = [*root.findall("key"), *root.findall(f"graph/attributes[@class='{kind}']/attribute")]
    return {
        key.get("id"): (
            key.get("attr.name") or key.get("title") or key.get("id", ""),
            key.get("attr.type") or key.get("type", ""),
            key.findtext("default") if key.get("for", "all") in (kind, "all") else None,
        )
        for key in keys
    }


def _values(element: Element, keys: dict[str | None, tuple[str, str, str | None]]) -> Values:
    values: Values = {
        name: number_or_text(text) if name == "weight" else text
        for name in ("label", "weight")
        if (text := element.get(name))
    }
    texts = {key: [default] for key, (_, _, default) in keys.items() if default and keys[key][0] not in values}
    given: dict[str | None, list[str]] = {}
    for item in (*element.findall("data"), *element.findall("attvalues/attvalue")):
        if not len(item):
            given.setdefault(item.get("key") or item.get("for") or item.get("id"), []).append(
                item.get("value", item.text or "")
            )
        elif caption := (item.findtext(".//NodeLabel") or item.findtext(".//EdgeLabel") or "").strip():  # yEd's drawing
            values.setdefault("label", caption)
    for key, (text, *later) in (texts | given).items():
        name, kind, _ = keys.get(key, (str(key), "", None))
        value = number_or_text(text) if kind in ("float", "double") or name == "weight" else text.strip()
        values[f"{name} over time" if set(later) - {text} else name] = (
            _BOOLEANS.get(text.strip().lower(), value) if kind == "boolean" else value
        )
    return values | (_times(element) if element.tag == "node" else {})


def _times(element: Element) -> Values:
    names = {"start": "start", "startopen": "start", "timestamp": "start", "value": "start", "end": "end"}
    return {names[name]: text for name, text in element.items() if name in names and "inf" not in text.lower()}
