"""Exports a spiking stage as a NIR graph of only Affine, Linear and LIF nodes, which other libraries load.

The network is unrolled in time into stateless neurons, so one call runs a whole sample. The threshold schedule goes
into each step's bias, and the adaptation kernel into weights between the steps.

Norse runs the nodes depth first, whether or not their other inputs are ready. So one path leads through all the nodes,
by weights of zero where need be. Potentials are whole and every threshold is 0.5, so a longer step, such as Norse's
default, fires the same spikes.

An adaptation trace is linear here, where the chip rounds it to at most one integer unit. That can move a rare spike.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import CURRENT_MAX
from spikeloom.conversion.network import Chain, Network
from spikeloom.conversion.nir.exporters import SNNTORCH_DT
from spikeloom.conversion.nir.stepped import MAX_WEIGHTS, dense_weights, memory_refusal
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stock_neuron import DECAY_ONE, STATE_BITS, StockNeuron
from spikeloom.conversion.trace_neuron import TraceNeuron

_INPUT, _OUTPUT = "input", "output"
_MAX_RESIDUE = CURRENT_MAX // DECAY_ONE + 1
_TRACE_MATRICES = 7


def portable_refusal(network: Network) -> str | None:
    """Return why a chain has no portable form and what would give it one, or None if it has one."""
    (stage,) = network.spiking_stages
    if refusal := memory_refusal(stage):
        return refusal
    weights = _count_weights(stage)
    if weights > MAX_WEIGHTS:
        return (
            f"the portable form has neurons for each of the {stage.steps} steps, and its dense matrices would hold "
            f"{weights:,} weights, above the limit {MAX_WEIGHTS:,}; use --preset sparse, or fewer --recent-snapshots "
            "or --static-steps, or smaller --widths or --fanouts"
        )
    return None


def portable_graph(nir: Any, chain: Chain) -> Any:
    """Build the NIR graph. It takes all steps' signals side by side, and gives all steps' spikes for the readout."""
    stage = chain.neurons
    graph = _Unrolled(nir, stage)
    for step in range(stage.steps):
        for population in stage.populations:
            graph.add_neurons(population, step)
    graph.add_output(chain.readout.source)
    signals = ",".join(signal.name for signal in stage.inputs)
    metadata = {"dt": SNNTORCH_DT, "steps": stage.steps, "inputs": signals, "readout_source": _OUTPUT}
    # A file lists its nodes by name, and snnTorch takes very long to load them out of order.
    names = {name: f"node{place:05}_{name}" for place, name in enumerate(graph.nodes)} | {
        _INPUT: _INPUT,
        _OUTPUT: _OUTPUT,
    }
    nodes = {names[name]: node for name, node in graph.nodes.items()}
    return nir.NIRGraph(nodes, [(names[source], names[target]) for source, target in graph.edges], metadata)


def portable_inputs(chain: Chain, source: Any, samples: Array) -> Array:
    """Return the portable graph's input for these samples, as float32 `[samples, values]`."""
    names = [signal.name for signal in chain.neurons.inputs]
    signals = chain.gather.signals(source, samples, names)
    by_step = np.concatenate([signals[name].reshape(chain.neurons.steps, len(samples), -1) for name in names], 2)
    return _real(by_step.swapaxes(0, 1).reshape(len(samples), -1))


def _size(stage: SpikingStage, name: str) -> int:
    return stage.signals[name].slots * stage.signals[name].channels


def _count_weights(stage: SpikingStage) -> int:
    inputs = {signal.name: _size(stage, signal.name) for signal in stage.inputs}
    count = 0
    for population in stage.populations:
        neuron = population.neuron
        own = len(neuron.taps) + 2 * (not stage.is_unrolled) if isinstance(neuron, StockNeuron) else _TRACE_MATRICES
        sources = {projection.source for projection in population.projections}
        size = _size(stage, population.name)
        read = sum(_size(stage, source) for source in sources - inputs.keys())
        if sources & inputs.keys():
            read += stage.steps * sum(inputs.values())
        count += stage.steps * size * (read + size * own)
    return count


class _Unrolled:
    """Builds the nodes and edges of the unrolled graph. A node's input is the sum of its edges."""

    def __init__(self, nir: Any, stage: SpikingStage) -> None:
        self._nir = nir
        self._stage = stage
        sizes = [_size(stage, signal.name) for signal in stage.inputs]
        self._step_size = sum(sizes)
        self._starts = {signal.name: sum(sizes[:place]) for place, signal in enumerate(stage.inputs)}
        self.nodes = {_INPUT: nir.Input(np.array([stage.steps * self._step_size]))}
        self.edges: list[tuple[str, str]] = []
        self._kept: dict[str, list[str]] = {}

    def add_neurons(self, population: Population, step: int) -> None:
        neuron = population.neuron
        assert isinstance(neuron, StockNeuron | TraceNeuron)
        name = _at(population.name, step)
        bias = np.tile(population.bias, population.slots) - _scheduled(neuron, step)
        identity = np.eye(len(bias))
        matrices = self._projections(population, step)
        taps: Any = neuron.taps if isinstance(neuron, StockNeuron) else [neuron.tap]
        for age, tap in enumerate(taps[:step], 1):
            earlier = _at(population.name, step - age)
            matrices[earlier] = matrices.get(earlier, 0) - tap * identity

        (first, weights), *others = matrices.items()
        terms = [self._add(f"{name}_from_{first}", self._nir.Affine(_real(weights), _real(bias)), first)]
        terms += [self._linear(f"{name}_from_{source}", weights, source) for source, weights in others]
        if step and not self._stage.is_unrolled:
            terms += self._kept[population.name]
        if isinstance(neuron, TraceNeuron) and neuron.trace_weight.any():
            terms += self._trace(population.name, neuron, step)
        self._lif(name, len(bias), neuron.threshold, *terms)
        if step + 1 < self._stage.steps and not self._stage.is_unrolled:
            # The chip's LIF retains 1/4096 of a negative voltage, of which only the integer part matters.
            depth = self._linear(f"{name}_depth", -identity, *terms)
            units = range(1, _MAX_RESIDUE + 1)
            levels = [self._lif(f"{name}_below{unit}", len(bias), unit * DECAY_ONE, depth) for unit in units]
            self._kept[population.name] = [self._linear(f"{name}_kept", -identity, *levels)]
            if isinstance(neuron, TraceNeuron):  # whose threshold is so high that a positive voltage leaves some too
                height = *terms, self._linear(f"{name}_cleared", -4 * CURRENT_MAX * identity, name)
                starts = range(DECAY_ONE >> STATE_BITS, neuron.threshold, DECAY_ONE)
                self._kept[population.name] += [self._lif(f"{name}_above{at}", len(bias), at, *height) for at in starts]

    def add_output(self, source: str) -> None:
        size = _size(self._stage, source)
        whole = np.eye(self._stage.steps * size)
        placed = [
            self._linear(f"place{step}", columns, _at(source, step))
            for step, columns in enumerate(np.hsplit(whole, self._stage.steps))
        ]
        joined = self._lif("joined", len(whole), 1, *placed)  # an importer sums no edges into an Output
        self._add(_OUTPUT, self._nir.Output(np.array([len(whole)])), joined)

    def _trace(self, population: str, neuron: TraceNeuron, step: int) -> list[str]:
        """Add what the adaptation trace takes off a step's input for the spikes of two or more steps before."""
        if step < 2:
            return []
        name, last = _at(population, step), _at(population, step - 1)
        gains = np.diag(-neuron.trace_gain * (neuron.trace_weight / DECAY_ONE))
        terms = [self._linear(f"{name}_gained", gains, _at(population, step - 2))]
        if earlier := [own for own in (f"{last}_gained", f"{last}_faded") if own in self.nodes]:
            terms.append(self._linear(f"{name}_faded", np.diag(1 - neuron.trace_loss / DECAY_ONE), *earlier))
        return terms

    def _projections(self, population: Population, step: int) -> dict[str, Array]:
        """Return the population's weight matrices at one step, by the node that each reads."""
        matrices: dict[str, Array] = {}
        for projection in population.projections:
            weights = dense_weights(self._stage, population, projection)
            if projection.source == population.name and not step:
                continue
            source = _at(projection.source, step - (projection.source == population.name))
            if projection.source in self._starts:
                source = _INPUT
                first = step * self._step_size + self._starts[projection.source]
                after = self._stage.steps * self._step_size - first - weights.shape[1]
                weights = np.pad(weights, ((0, 0), (first, after)))
            matrices[source] = weights + matrices.get(source, 0)
        return matrices

    def _linear(self, name: str, weights: Array, *sources: str) -> str:
        return self._add(name, self._nir.Linear(_real(weights)), *sources)

    def _lif(self, name: str, size: int, threshold: int, *sources: str) -> str:
        """Add neurons that fire on an input of at least `threshold`."""
        ones = np.ones(size, np.float32)
        neurons = self._nir.LIF(tau=SNNTORCH_DT * ones, r=ones, v_leak=0 * ones, v_threshold=ones / 2)
        return self._add(name, neurons, *sources, offset=1 - threshold)

    def _add(self, name: str, node: Any, *sources: str, offset: int = 0) -> str:
        """Add a node after the latest one, on the path through all nodes. `offset` is added to its input."""
        latest = next(reversed(self.nodes))
        if offset or latest not in sources:
            (given,), (taken,) = self.nodes[latest].output_type["output"], node.input_type["input"]
            link = {
                f"{name}_order": self._nir.Linear(_real(np.zeros((1, given)))),
                f"{name}_offset": self._nir.Affine(_real(np.zeros((taken, 1))), _real(np.full(taken, offset))),
            }
            self.nodes |= link
            self.edges += pairwise([latest, *link, name])
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name


def _scheduled(neuron: StockNeuron | TraceNeuron, step: int) -> Any:
    """Return what a step takes off the input of neurons that have not fired."""
    if isinstance(neuron, StockNeuron):
        return neuron.scheduled(step)
    if not step:
        return -neuron.offset - neuron.start
    trace = neuron.trace_start * (1 - neuron.trace_loss / DECAY_ONE) ** (step - 1)
    return trace * neuron.trace_weight / DECAY_ONE - neuron.offset


def _at(population: str, step: int) -> str:
    """Name a population's node at one step. Importers use the name as a Python identifier."""
    return "".join(letter if letter.isalnum() else "_" for letter in f"{population}_step{step}")


def _real(values: Array) -> Array:
    return values.astype(np.float32)
