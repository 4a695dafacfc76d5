"""A sequence model as NIR's own neurons, convolutions and poolings, with its weights and leaks as they were rounded.

It is written as snnTorch writes its networks: a step is 1e-4, each threshold is near 1, and an input adds its own size.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder, SpikingLayer
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.nir.exporters import SNNTORCH_DT
from spikeloom.conversion.nir.standard_nodes import neuron_node, pool_node, real, rounded_kernel, rounded_weights
from spikeloom.conversion.nir.stepped import carries_state
from spikeloom.conversion.proxies import Branch
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation, Gate, Part
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Population

_INPUT, _OUTPUT = "input", "output"
Shape = tuple[int, ...]


def standard_graph(nir: Any, checkpoint: Checkpoint, builder: Builder, shape: Shape) -> Any:
    """Build the graph of a model that the `builder` has traced, and whose input has the `shape` at each step."""
    (chain,) = checkpoint.parts
    assert isinstance(chain, FloatChain)
    graph = _Graph(nir, chain, shape)
    joined = {}
    resets = []
    for population in chain.populations:
        if isinstance(population, Gate):
            if population.windows is not None:
                raise InputError(f"NIR has no max pooling, as in {population.name}; AvgPool2d and SumPool2d export")
            joined[population.name] = population.parts
            continue
        integer = population.quantize(checkpoint.units[population.layer - 1], builder.steps, chain.graded)
        resets.append(graph.add_layer(builder.layers[population.layer - 1], population, integer))
    readout = checkpoint.quantize().stages[-1]
    assert isinstance(readout, Readout)
    whole = (Part(readout.source, 0, readout.weights.shape[1]),)
    graph.add_readout(readout, joined.get(readout.source, whole), builder.steps)
    reset = ",".join(resets) if len(set(resets)) > 1 else resets[0]
    metadata = {"dt": SNNTORCH_DT, "steps": builder.steps, "reset": reset, "readout_source": _OUTPUT}
    return nir.NIRGraph(graph.nodes, graph.edges, metadata, type_check=False)  # which fails on a grouped convolution


class _Graph:
    """Builds the nodes and edges. A node's input is the sum of its edges."""

    def __init__(self, nir: Any, chain: FloatChain, shape: Shape) -> None:
        self._nir, self._graded = nir, chain.graded
        self._signals = {chain.inputs[0].name: (_INPUT, shape)}
        self.nodes = {_INPUT: nir.Input(np.array(shape))}
        self.edges: list[tuple[str, str]] = []

    def add_layer(self, layer: SpikingLayer, population: FloatPopulation, integer: Population) -> str:
        """Add a layer's synapses and neurons, and return their reset."""
        name, neuron = f"layer{population.layer}", population.with_traces().neuron
        assert isinstance(neuron, FloatTraceNeuron)
        if neuron.adapts:
            forms = "" if carries_state(integer) else "; or use --nir-form stepped or portable, which hold it"
            raise InputError(
                f"NIR has no adaptive threshold, and that of layer {population.layer} moves. It would export with "
                f"threshold_gain=0 and threshold_decay=1{forms}"
            )
        gain = population.neuron.input_gain(integer.unit)
        gains = neuron.input_gain(1)
        threshold = float(np.mean(gain / gains))
        kernels = [branch.owner for branch in layer.branches if hasattr(branch.owner, "kernel_size")]
        # A channel's neurons share a kernel, so their own gains go into the neurons' node.
        channels = kernels[0].out_channels if kernels else len(gains)
        shared = gains.reshape(channels, -1)[:, 0].repeat(len(gains) // channels)
        bias = integer.bias / threshold * shared / gains
        terms: list[str] = []
        loop = None
        matrices = rounded_weights(layer, population, gain, self._graded)
        by_density = sorted(zip(layer.branches, matrices, strict=True), key=lambda pair: _sparseness(pair[0]))
        for number, (branch, matrix) in enumerate(by_density, 1):
            if branch.inputs.hops[0][0].source == population.name:
                loop = self._nir.Linear(real(shared[:, None] * matrix))
            else:
                terms += self._synapses(f"{name}_weights{number}", branch, matrix, shared, bias, layer.shape)
                bias = 0 * bias
        node = neuron_node(self._nir, neuron, integer, threshold, gains / shared, layer.shape)
        self._signals[population.name] = self._add(name, self._looped(node, loop), *terms), layer.shape
        return neuron.reset

    def add_readout(self, readout: Readout, parts: tuple[Part, ...], steps: int) -> None:
        """End the graph in the readout. One with weights for each step has no node, and the graph ends in spikes."""
        channels = readout.weights.shape[1]
        is_fixed = len(readout.weights) > 1
        weights = np.eye(channels) if is_fixed else readout.weights[0].T * readout.scale
        bias = np.zeros(channels) if is_fixed else readout.bias * readout.scale / steps
        terms = [self._flat("readout_flat", *self._signals[parts[0].source])] if len(parts) == 1 else []
        is_identity = weights.shape == (channels, channels) and np.allclose(weights, np.eye(channels))
        if not terms or not is_identity or bias.any():
            for number, part in enumerate(parts):
                source = (
                    terms.pop() if len(parts) == 1 else self._flat(f"readout_flat{number}", *self._signals[part.source])
                )
                node = self._nir.Affine(real(weights[:, part.columns]), real(bias * (number == 0)))
                terms.append(self._add(f"readout{number or ''}", node, source))
        if readout.leak is not None:
            with np.errstate(divide="ignore"):
                taus = 1 / (1 - readout.leak)
            leaky = self._nir.LI(real(taus * SNNTORCH_DT), real(taus), real(np.zeros_like(taus)))
            terms = [
                self._add("integrator", self._nir.I(real(readout.leak)) if np.isinf(taus).all() else leaky, *terms)
            ]
        self._add(_OUTPUT, self._nir.Output(np.array([len(bias)])), *terms)

    def _synapses(
        self, name: str, branch: Branch, matrix: Any, gains: Array, bias: Array, target: Shape
    ) -> Iterator[str]:
        """Add the nodes of a branch, from each signal that it reads, and yield the last of each."""
        parts = branch.inputs.hops[0]
        width = max(part.columns.stop for part in parts)
        for number, part in enumerate(parts):
            own = f"{name}_{number}" if number else name
            last, shape = self._pooled(own, branch.inputs.pools, *self._signals[part.source])
            first, size = part.first * matrix.shape[1] // width, math.prod(shape)
            if hasattr(branch.owner, "kernel_size"):
                rows = (values.reshape(branch.owner.out_channels, -1)[:, 0] for values in (gains, bias * (not number)))
                node, shape = rounded_kernel(self._nir, branch, matrix, shape, first, *rows)
                last, shape = self._pooled(f"{own}_after", branch.pools, self._add(own, node, last), shape)
            elif scipy.sparse.issparse(matrix):  # spikes that are added as they are
                if size != len(gains):
                    raise InputError(f"NIR cannot join the images that {name} adds; pass them through a convolution")
                last = self._add(own, self._nir.Scale(real(gains * matrix.diagonal()).reshape(shape)), last)
            else:
                weights = gains[:, None] * matrix[:, first : first + size]
                node = self._nir.Affine(real(weights), real(bias * (not number)))
                last, shape = self._add(own, node, self._flat(f"{own}_flat", last, shape)), (len(gains),)
            yield last if shape == target else self._flat(f"{own}_after_flat", last, shape)

    def _pooled(self, name: str, pools: tuple[Any, ...], last: str, shape: Shape) -> tuple[str, Shape]:
        for number, pool in enumerate(pools, 1):
            node, shape = pool_node(self._nir, pool, shape)
            last = self._add(f"{name}_pool{number}", node, last)
        return last, shape

    def _flat(self, name: str, last: str, shape: Shape) -> str:
        return last if len(shape) == 1 else self._add(name, self._nir.Flatten({"input": np.array(shape)}, 0), last)

    def _looped(self, neurons: Any, loop: Any) -> Any:
        if loop is None:
            return neurons
        size = np.array([len(loop.weight)])
        nodes = {_INPUT: self._nir.Input(size), "lif": neurons, "w_rec": loop, _OUTPUT: self._nir.Output(size)}
        return self._nir.NIRGraph(nodes, [(_INPUT, "lif"), ("lif", "w_rec"), ("w_rec", "lif"), ("lif", _OUTPUT)], {})

    def _add(self, name: str, node: Any, *sources: str) -> str:
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name


def _sparseness(branch: Branch) -> int:
    """Rank the branches by how well they hold a bias: dense weights, a convolution, and none."""
    return 2 if branch.owner is None else hasattr(branch.owner, "kernel_size")
