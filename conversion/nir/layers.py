"""Another library's NIR graph, as layers of neurons that read weighted spikes, and its simulation in float."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.float_trace_neuron import AnyReset
from spikeloom.conversion.nir.dynamics import FloatStepper, NodeDynamics, read_dynamics
from spikeloom.conversion.nir.paths import Conv, Path, Shape, start
from spikeloom.conversion.nir.structure import INTEGRATORS, NEURONS, WEIGHTS, Structure, kind_of, read_structure
from spikeloom.conversion.proxies import MAX_CHANNELS, NotConvertibleError

INSTANT = 1e-30  # a step that suits any tau, to look at a graph whose step is not known
_BATCH_VALUES = 2**17  # of one step, so that the potentials stay in the cache
_BATCH_SPIKES = 2**25
_MAX_PATHS = 256


class NirLayer(NamedTuple):
    """Neurons or integrators that take the sum of their `paths`, and of the `loops` from their own last spikes."""

    dynamics: NodeDynamics
    paths: Sequence[Path]
    loops: Sequence[Path] = ()

    @property
    def shape(self) -> Shape:
        return self.paths[0].shape

    @property
    def size(self) -> int:
        return len(self.dynamics.gain)


@dataclass(frozen=True)
class NirLayers:
    """A NIR graph, reduced to layers of neurons and a linear output.

    Attributes:
        input: The name of the input, which has values in the `shape` at each step.
        neurons: By name, in an order in which each reads only earlier ones and itself.
        output: The last integrator, or one with no memory. Its sum over all steps is the logits.
    """

    input: str
    shape: Shape
    neurons: Mapping[str, NirLayer]
    output: NirLayer

    @property
    def channels(self) -> int:
        return math.prod(self.shape)

    def batches(self, samples: Array) -> Iterator[slice]:
        """Split `[steps, samples, channels]` into slices of samples whose spikes take little memory."""
        width = self.channels + sum(layer.size for layer in self.neurons.values())
        size = max(min(_BATCH_VALUES, _BATCH_SPIKES // len(samples)) // width, 1)
        return (slice(first, first + size) for first in range(0, samples.shape[1], size))

    def run(self, samples: Array, resets: Sequence[AnyReset], holds_back: bool) -> Iterator[dict[str, Array]]:
        """Yield each step's spikes by layer, as `[samples, neurons]`. `FloatStepper` explains the last argument."""
        layers = {
            name: FloatStepper(layer.dynamics, samples.shape[1], reset, holds_back)
            for (name, layer), reset in zip(self.neurons.items(), resets, strict=True)
        }
        for values in samples:
            signals = {self.input: values}
            for name, firing in layers.items():
                layer = self.neurons[name]
                firing.step(_summed([*layer.paths, *layer.loops], signals | {name: firing.spikes}))
                signals[name] = firing.spikes
            yield {name: firing.spikes for name, firing in layers.items()}

    def outputs(self, spikes: Iterable[Mapping[str, Array]]) -> Array:
        """Return the graph's output `[steps, samples, outputs]` for each step's spikes."""
        return self.output.dynamics.integrated(_summed(self.output.paths, step) for step in spikes)

    def silent_logits(self, steps: int) -> Array:
        """Return the logits of a network that never fires."""
        bias = np.sum([path.bias for path in self.output.paths], 0)
        logits: Array = self.output.dynamics.integrated([bias] * steps).sum(0)
        return logits


class _NodeError(InputError):
    """A refusal of the node at a `place` in the graph's order."""

    place = 0


def read_layers(graph: Any, dt: float, jumps: bool = False) -> NirLayers:
    """Reduce a graph to layers. `read_dynamics` explains the last argument."""
    structure = read_structure(graph)
    declared = tuple(map(int, structure.nodes[structure.input].input_type["input"])) or (1,)
    errors = []
    # An exporter may leave its example's batch or step axes in the input's shape; the nodes that follow show which.
    for skipped in range(len(declared)):
        try:
            return _reduced(structure, declared[skipped:], dt, jumps)
        except _NodeError as error:
            errors.append(error)
    raise InputError(str(max(errors, key=lambda error: error.place)))


def _reduced(structure: Structure, shape: Shape, dt: float, jumps: bool) -> NirLayers:
    nodes, sources, loops, first, last = structure
    results: dict[str, list[Path]] = {}
    layers: dict[str, NirLayer] = {}
    steps = [*((name, sources[name]) for name in nodes), *loops.items()]
    for place, (name, its_sources) in enumerate(steps):
        node, kind = nodes[name], kind_of(nodes[name])
        given = [path for source in its_sources for path in results.get(source, ())]
        try:
            if name == first:
                results[name] = [start(name, shape)]
            elif name in layers:
                layers[name] = _with_loops(layers[name], given)
            elif len({len(path.factors) for path in given}) != 1:
                raise ValueError("its inputs differ in size" if given else "it has no input")
            elif len(given) > _MAX_PATHS:
                raise ValueError(f"over {_MAX_PATHS} paths lead to it with no neurons on them")
            elif kind in WEIGHTS:
                results[name] = _merged([path.through(node, not number) for number, path in enumerate(given)])
            elif kind in NEURONS + INTEGRATORS:
                if kind in INTEGRATORS and not _is_last(name, structure):
                    raise ValueError("it can only be the last node, which alone feeds the Output")
                layers[name] = NirLayer(read_dynamics(node, given[0].shape, dt, jumps), given)
                results[name] = [start(name, given[0].shape)]
            else:
                results[name] = given
            if given and (not given[0].is_sparse or name == last or loops.get(name)):
                _require_few(len(given[0].factors))
        except (ValueError, NotConvertibleError) as cause:
            subject = "it " if isinstance(cause, NotConvertibleError) else ""
            error = _NodeError(f"the node {name} ({kind}) cannot be imported: {subject}{cause}")
            error.place = place
            raise error from cause
    neurons = {name: layer for name, layer in layers.items() if kind_of(nodes[name]) in NEURONS}
    zeros = np.zeros(len(results[last][0].factors))
    plain = NirLayer(NodeDynamics(zeros, zeros, zeros + 1, zeros), results[last])
    output = next((layer for name, layer in layers.items() if name not in neurons), plain)
    if any(path.source == first for path in output.paths):
        raise InputError("the input reaches the Output through no LIF or IF node, so no spikes would carry it")
    return NirLayers(first, shape, neurons, output)


def _require_few(channels: int) -> None:
    if channels > MAX_CHANNELS:
        raise ValueError(f"it has {channels:,} channels, above the limit {MAX_CHANNELS:,} of a dense layer")


def _is_last(name: str, structure: Structure) -> bool:
    """Return whether only the ends of nested graphs lie between a node and the Output."""
    current = structure.output
    while kind_of(structure.nodes[current]) == "Output" and len(structure.sources[current]) == 1:
        (current,) = structure.sources[current]
    return current == name


def _merged(paths: list[Path]) -> list[Path]:
    """Add up the dense paths from one source, whose number could otherwise double at each branch of the graph."""
    merged: dict[Any, Path] = {}
    for path in paths:
        key = path if path.is_sparse or path.before else path.source
        merged[key] = merged[key].plus(path) if key in merged else path
    return list(merged.values())


def _with_loops(layer: NirLayer, loops: list[Path]) -> NirLayer:
    if any(isinstance(path.weights, Conv) or path.before for path in loops):
        raise ValueError("its loop onto itself has a convolution or a pooling, and only a Linear or a Scale imports")
    if any(len(path.factors) != layer.size for path in loops):
        raise ValueError("its inputs differ in size")
    return layer._replace(loops=loops)


def _summed(paths: Sequence[Path], signals: Mapping[str, Array]) -> Array:
    terms = (path.of(signals[path.source]) for path in paths)
    total: Array = sum(terms, next(terms))
    return total
