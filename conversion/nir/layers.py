"""Another library's feed-forward NIR graph, as layers of neurons that read weighted spikes.

In a step of `dt`, a LIF's potential moves by `dt / tau · (v_leak - v + r · input)`, and an IF's by `r · input`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import MAX_CHANNELS
from spikeloom.conversion.nir.exporters import USUAL_STEPS_TEXT

INSTANT = 1e-30  # a step that suits any tau, to look at a graph whose step is not known
_KINDS = "Input", "Linear", "Affine", "Flatten", "LIF", "IF", "LI", "Output"
_CLOSE = 1e-3  # files hold float32, in which tau = dt may not divide to 1
_BATCH_VALUES = 2**22


class Weighted(NamedTuple):
    """An affine map, `bias + Σ weights[source] · source`, where a source is the input or a layer of neurons."""

    weights: Mapping[str, Array]
    bias: Array

    def of(self, signals: Mapping[str, Array]) -> Array:
        terms = (np.tensordot(signals[source], weights.T, 1) for source, weights in self.weights.items())
        total: Array = self.bias + sum(terms)
        return total

    def scaled(self, factors: Array) -> "Weighted":
        return Weighted({name: factors[:, None] * w for name, w in self.weights.items()}, factors * self.bias)


class NirNeurons(NamedTuple):
    """A layer with `v = leak · v + current`, from `v = first`. It resets to 0, and its threshold is 1."""

    current: Weighted
    leak: float
    first: Array


@dataclass(frozen=True)
class NirLayers:
    """A feed-forward NIR graph, reduced to layers of neurons and a linear output.

    Attributes:
        input: The name of the input, which has `channels` values at each step.
        neurons: By name, in an order in which each reads only earlier ones.
        output: Its result, before any last leaky integrator. The sum over all steps is the logits.
        output_leak: That of such an integrator, or 0.
    """

    input: str
    channels: int
    neurons: Mapping[str, NirNeurons]
    output: Weighted
    output_leak: float

    def step_shares(self, steps: int) -> Array:
        """Return the factor with which each step's `output` enters the logits."""
        return np.cumsum(self.output_leak ** np.arange(steps))[::-1]

    def batches(self, samples: Array) -> Iterator[slice]:
        """Split `[steps, samples, channels]` into slices of samples whose spikes take little memory."""
        width = self.channels + sum(len(layer.first) for layer in self.neurons.values())
        size = max(_BATCH_VALUES // (len(samples) * width), 1)
        return (slice(start, start + size) for start in range(0, samples.shape[1], size))

    def spikes(self, samples: Array, subtracts: bool) -> dict[str, Array]:
        """Simulate each layer in float64, as `[steps, samples, neurons]`. As in snnTorch, subtraction follows leak."""
        signals = {self.input: samples.astype(np.float64)}
        for name, layer in self.neurons.items():
            currents = layer.current.of(signals)
            signals[name] = np.empty_like(currents)
            potential, fired = layer.first, np.zeros(())
            for step, current in enumerate(currents):
                kept = layer.leak * potential
                potential = (kept - fired if subtracts else kept * (1 - fired)) + current
                fired = signals[name][step] = (potential > 1).astype(np.float64)
        return {name: signals[name] for name in self.neurons}

    def logits(self, spikes: Mapping[str, Array]) -> Array:
        outputs = self.output.of(spikes)
        return np.tensordot(self.step_shares(len(outputs)), outputs, 1)


def read_layers(graph: Any, dt: float) -> NirLayers:
    kinds = {name: type(node).__name__ for name, node in graph.nodes.items()}
    if others := [f"{name} ({kind})" for name, kind in kinds.items() if kind not in _KINDS]:
        raise InputError(f"these nodes cannot be imported: {', '.join(others)}; only {', '.join(_KINDS[1:-1])} can")
    sources = _sources(graph, kinds)
    first, last = (_only(kind, kinds) for kind in ("Input", "Output"))
    # An exporter may leave its example's batch or step axes in the input's shape; the first weights show which.
    sizes = np.cumprod([1, *map(int, graph.nodes[first].input_type["input"][::-1])], dtype=object).tolist()
    widths = [graph.nodes[name].weight.shape[-1] for name in sources if kinds[name] in ("Linear", "Affine")]
    channels = widths[0] if widths and widths[0] in sizes[1:] else sizes[-1]
    results = {first: _signal(first, channels)}
    neurons = {}
    output_leak = 0.0
    for name, its_sources in sources.items():
        if name == first:
            continue
        node = graph.nodes[name]
        try:
            given = results[name] = _summed([results[source] for source in its_sources])
            if kinds[name] in ("Linear", "Affine"):
                results[name] = _through_weights(node, given)
            elif kinds[name] in ("LIF", "IF"):
                neurons[name] = _neurons(node, given, dt)
                results[name] = _signal(name, len(given.bias))
            elif kinds[name] == "LI":
                if sources[last] != [name]:
                    raise ValueError("it can only be the last node, which alone feeds the Output")
                output_leak, results[name] = _charging(node, given, dt, np.zeros_like(given.bias))
        except ValueError as error:
            raise InputError(f"the node {name} ({kinds[name]}) cannot be imported: {error}") from error
    if first in results[last].weights:
        raise InputError("the input reaches the Output through no LIF or IF node, so no spikes would carry it")
    return NirLayers(first, channels, neurons, results[last], output_leak)


def _sources(graph: Any, kinds: Mapping[str, str]) -> dict[str, list[str]]:
    """Return each node's sources, with the nodes in topological order."""
    sources: dict[str, list[str]] = {name: [] for name in kinds}
    for source, target in dict.fromkeys(map(tuple, graph.edges)):
        if source not in kinds or target not in kinds:
            raise InputError(f"the edge from {source} to {target} names a node that the graph lacks")
        sources[target].append(source)
    try:
        return {name: sources[name] for name in TopologicalSorter(sources).static_order()}
    except CycleError as error:
        raise InputError(
            f"only a feed-forward graph imports, and this has a loop: {' to '.join(error.args[1])}"
        ) from None


def _only(kind: str, kinds: Mapping[str, str]) -> str:
    names = [name for name in kinds if kinds[name] == kind]
    if len(names) != 1:
        raise InputError(f"the graph must have one {kind} node, and it has {', '.join(names) or 'none'}")
    return names[0]


def _signal(name: str, channels: int) -> Weighted:
    if channels > MAX_CHANNELS:
        raise InputError(f"the node {name} has {channels:,} channels, above the limit {MAX_CHANNELS:,}")
    return Weighted({name: np.eye(channels)}, np.zeros(channels))


def _summed(terms: list[Weighted]) -> Weighted:
    if len({len(term.bias) for term in terms}) != 1:
        raise ValueError("its inputs differ in size" if terms else "it has no input")
    if len(terms) == 1:
        return terms[0]
    weights: dict[str, Array] = {}
    for term in terms:
        weights |= {source: matrix + weights.get(source, 0) for source, matrix in term.weights.items()}
    return Weighted(weights, np.sum([term.bias for term in terms], 0))


def _through_weights(node: Any, given: Weighted) -> Weighted:
    matrix = np.asarray(node.weight, np.float64)
    if matrix.ndim != 2 or matrix.shape[1] != len(given.bias):
        raise ValueError(f"its weights are {list(matrix.shape)}, and it is given {len(given.bias):,} values")
    own_bias = _for_each(node, "bias", len(matrix))
    if not (np.isfinite(matrix).all() and np.isfinite(own_bias).all()):
        raise ValueError("it has weights that are not finite")
    bias = matrix @ given.bias + own_bias
    return Weighted({source: matrix @ weights for source, weights in given.weights.items()}, bias)


def _neurons(node: Any, given: Weighted, dt: float) -> NirNeurons:
    size = len(given.bias)
    reset = _for_each(node, "v_reset", size)
    distance = _for_each(node, "v_threshold", size) - reset
    if not (distance > 0).all():
        raise ValueError("a threshold is not above its reset value")
    leak, current = _charging(node, given, dt, reset)
    return NirNeurons(current.scaled(1 / distance), leak, (_for_each(node, "v_leak", size) - reset) / distance)


def _charging(node: Any, given: Weighted, dt: float, origin: Array) -> tuple[float, Weighted]:
    """Return the leak, and what a step adds to a potential that is measured from `origin`."""
    size = len(given.bias)
    resistance = _for_each(node, "r", size)
    if not hasattr(node, "tau"):
        return 1.0, given.scaled(resistance)
    taus = _for_each(node, "tau", size)
    if np.isinf(taus).all():  # snnTorch's way to write beta = 1
        return 1.0, given
    if not (taus > 0).all():
        raise ValueError("a tau is not above zero")
    if not np.allclose(taus, taus[0], rtol=_CLOSE, atol=0):
        raise ValueError("its neurons differ in tau, and a layer has only one")
    if dt > taus[0] * (1 + _CLOSE):
        raise ValueError(f"its tau, {taus[0]:.3g}, is shorter than a step of {dt:.3g}; give --dt. {USUAL_STEPS_TEXT}")
    share = 1.0 if dt > taus[0] * (1 - _CLOSE) else dt / taus[0]
    current = given.scaled(share * resistance)
    return 1 - share, current._replace(bias=current.bias + share * (_for_each(node, "v_leak", size) - origin))


def _for_each(node: Any, parameter: str, size: int) -> Array:
    """Return a node's parameter for each channel. A parameter that the node lacks is zero."""
    values = np.asarray(getattr(node, parameter, 0), np.float64).ravel()
    if len(values) not in (1, size):
        raise ValueError(f"it has {len(values):,} values of {parameter} for {size:,} channels")
    return np.broadcast_to(values, size)
