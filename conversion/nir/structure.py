"""The structure of a NIR graph: its nested graphs flattened, and its nodes in an order in which they can be run."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from spikeloom.base.errors import InputError

WEIGHTS = "Linear", "Affine", "Scale", "Conv1d", "Conv2d", "SumPool2d", "AvgPool2d", "Flatten"
NEURONS = "LIF", "CubaLIF", "IF"
INTEGRATORS = "LI", "CubaLI", "I"
_PORTS = "Input", "Output"


class Structure(NamedTuple):
    """A graph with no nested one.

    Attributes:
        nodes: By name, in an order in which each reads only earlier ones. A nested graph's are named `outer.inner`.
        sources: The nodes whose sum each node takes. A neuron's loop onto itself is left out.
        loops: For such a neuron, the nodes whose sum it takes from the step before.
    """

    nodes: Mapping[str, Any]
    sources: Mapping[str, list[str]]
    loops: Mapping[str, list[str]]
    input: str
    output: str


def kind_of(node: Any) -> str:
    return type(node).__name__


def leaves(graph: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the node of everything that is not itself a graph."""
    for name, node in graph.nodes.items():
        yield from leaves(node, f"{prefix}{name}.") if kind_of(node) == "NIRGraph" else [(prefix + name, node)]


def read_structure(graph: Any) -> Structure:
    nodes: dict[str, Any] = {}
    for name, node in leaves(graph):
        if nodes.setdefault(name, node) is not node:
            raise InputError(f"two nodes are named {name}, once nested graphs are flattened; rename one")
    kinds = *WEIGHTS, *NEURONS, *INTEGRATORS
    if others := [f"{name} ({kind_of(node)})" for name, node in nodes.items() if kind_of(node) not in kinds + _PORTS]:
        raise InputError(f"these nodes cannot be imported: {', '.join(others)}; only {', '.join(kinds)} can")
    sources: dict[str, list[str]] = {name: [] for name in nodes}
    for source, target in dict.fromkeys(_edges(graph, "")):
        if source not in nodes or target not in nodes:
            raise InputError(f"the edge from {source} to {target} names a node that the graph lacks")
        sources[target].append(source)
    first, last = (_port(graph, kind, "the graph") for kind in _PORTS)
    loops = {}
    for name in (name for name, node in nodes.items() if kind_of(node) in NEURONS):
        loops[name] = [source for source in sources[name] if _origins(source, nodes, sources) == {name}]
        sources[name] = [source for source in sources[name] if source not in loops[name]]
    try:
        order = list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise InputError(
            f"the graph has a loop: {' to '.join(error.args[1])}. Only a layer's loop onto itself imports, through "
            "weights that take nothing else"
        ) from None
    needed = _ancestors(last, {name: sources[name] + loops.get(name, []) for name in nodes}) | {first}
    if unused := [name for name in order if name not in needed and kind_of(nodes[name]) not in _PORTS]:
        raise InputError(f"these nodes do not lead to the Output: {', '.join(unused)}; connect or remove them")
    return Structure({name: nodes[name] for name in order if name in needed}, sources, loops, first, last)


def _edges(graph: Any, prefix: str) -> Iterator[tuple[str, str]]:
    def end(name: str, port: str) -> str:
        is_graph = kind_of(graph.nodes.get(name)) == "NIRGraph"
        return prefix + (f"{name}.{_port(graph.nodes[name], port, f'the graph {prefix}{name}')}" if is_graph else name)

    yield from ((end(source, "Output"), end(target, "Input")) for source, target in graph.edges)
    for name, node in graph.nodes.items():
        if kind_of(node) == "NIRGraph":
            yield from _edges(node, f"{prefix}{name}.")


def _port(graph: Any, kind: str, subject: str) -> str:
    names: list[str] = [name for name, node in graph.nodes.items() if kind_of(node) == kind]
    if len(names) != 1:
        raise InputError(f"{subject} must have one {kind} node, and it has {', '.join(names) or 'none'}")
    return names[0]


def _origins(name: str, nodes: Mapping[str, Any], sources: Mapping[str, list[str]]) -> set[str]:
    """Return the neurons and the input that reach a node through weights alone."""
    passing = {own: found for own, found in sources.items() if kind_of(nodes[own]) in WEIGHTS + _PORTS and found}
    return _ancestors(name, passing) - passing.keys()


def _ancestors(name: str, sources: Mapping[str, list[str]]) -> set[str]:
    found, waiting = {name}, [name]
    while waiting:
        new = set(sources.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found
