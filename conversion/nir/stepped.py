"""A network's spiking stage as a NIR graph that is stepped as the network is, and fires the same spikes.

NIR computes in real numbers, and has no adaptive threshold. The threshold becomes loops through delays of one step.
Where the chip rounds, a row of thresholds finds the binary digits of the result.
"""

from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.network import Chain, Network
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import DECAY_ONE, DRIVE_MAX, STATE_BITS, StockNeuron
from spikeloom.conversion.trace_neuron import TraceNeuron

MAX_WEIGHTS = 50_000_000


def stepped_graph(nir: Any, chain: Chain) -> Any:
    _, stage, readout = chain
    builder = _NirGraph(nir, stage)
    for population in stage.populations:
        builder.add_population(population)
    metadata = {"dt": 1.0, "steps": stage.steps, "readout_source": f"{readout.source}.out"}
    return nir.NIRGraph(builder.nodes, builder.edges, metadata)


def stepped_refusal(network: Network) -> str | None:
    """Return why a chain has no stepped form, or None if it has one."""
    (stage,) = network.spiking_stages
    weights = 0
    for population in stage.populations:
        sources = (stage.signals[projection.source] for projection in population.projections)
        weights += population.slots * population.channels * sum(s.slots * s.channels for s in sources)
    if weights > MAX_WEIGHTS:
        return (
            f"NIR has only dense matrices, and these would hold {weights:,} weights, above the limit "
            f"{MAX_WEIGHTS:,}; use smaller --widths or --fanouts"
        )
    return memory_refusal(stage)


def memory_refusal(stage: SpikingStage) -> str | None:
    for population in stage.populations:
        if carries_state(population):
            return (
                f"NIR cannot express {population.name} exactly: it carries a potential or a current from step to step, "
                "and NIR has no neuron that rounds its leak. Only lif neurons with tau = 1 have the exact forms: train "
                "with --neuron lif --tau 1. A sequence model with fixed thresholds has --nir-form standard"
            )
    return None


def carries_state(population: Population) -> bool:
    neuron = population.neuron
    return neuron.has_memory or (isinstance(neuron, TraceNeuron) and bool((neuron.synapse_loss < DECAY_ONE).any()))


def dense_weights(stage: SpikingStage, population: Population, projection: Projection) -> Array:
    """Return a projection as one dense matrix, from all slots of the source to all slots of the population."""
    weights = projection.weights.toarray() if scipy.sparse.issparse(projection.weights) else projection.weights
    one_slot = np.tile(weights * 2.0**projection.exponent, stage.fan_in(population, projection))
    return np.kron(np.eye(population.slots), one_slot)


class _NirGraph:
    """Builds the nodes and edges of the stepped graph. A node's input is the sum of its edges."""

    def __init__(self, nir: Any, stage: SpikingStage) -> None:
        self._nir, self._stage, self._size = nir, stage, 0
        self.nodes = {s.name: nir.Input(np.array([s.slots * s.channels])) for s in stage.inputs}
        self.edges: list[tuple[str, str]] = []

    def add_population(self, population: Population) -> None:
        name = population.name
        self._size = population.slots * population.channels
        terms = []
        for number, projection in enumerate(population.projections):
            linear = self._nir.Linear(dense_weights(self._stage, population, projection))
            source = self._delay(f"{name}.last{number}", name) if projection.source == name else projection.source
            terms.append(self._add(f"{name}.weights{number}", linear, source))
        bias = np.tile(population.bias.astype(np.float64), population.slots)
        always = self._add(f"{name}.always", self._nir.Threshold(self._full(-(2.0**32))), terms[0])
        if isinstance(population.neuron, StockNeuron):
            self._add_neurons(name, population.neuron, terms, bias, always)
        else:
            assert isinstance(population.neuron, TraceNeuron)
            self._add_traced(name, population.neuron, terms, bias, always)
        self._add(f"{name}.out", self._nir.Output(np.array([self._size])), name)

    def _add_neurons(self, name: str, neuron: StockNeuron, terms: list[str], bias: Array, always: str) -> None:
        """Add adaptive neurons. The node `always` is 1 at every step, so after k delays it is 1 from step k on."""
        terms = [*terms, self._add(f"{name}.bias", self._nir.Scale(bias - neuron.schedule[0]), always)]
        since = always
        for step, change in enumerate(np.diff(neuron.schedule).tolist(), 1):
            since = self._delay(f"{name}.since{step}", since)
            terms.append(self._scale(f"{name}.schedule{step}", -change, since))
        fired = name
        for age, tap in enumerate(neuron.taps, 1):
            fired = self._delay(f"{name}.fired{age}", fired)
            terms.append(self._scale(f"{name}.tap{age}", -tap, fired))
        potential = self._scale(f"{name}.potential", 1, *terms, f"{name}.kept")
        # The chip's LIF retains 1/4096 of a negative voltage, of which only the integer part matters.
        depth = self._scale(f"{name}.depth", -1 / DECAY_ONE, potential)
        units = [
            self._add(f"{name}.below{unit}", self._nir.Threshold(self._full(unit - 0.5 / DECAY_ONE)), depth)
            for unit in range(1, DRIVE_MAX // DECAY_ONE + 1)
        ]
        self._delay(f"{name}.kept", self._scale(f"{name}.to_keep", -1, *units))
        self._add(name, self._nir.Threshold(self._full(neuron.threshold - 0.5)), potential)

    def _add_traced(self, name: str, neuron: TraceNeuron, terms: list[str], bias: Array, always: str) -> None:
        """Add neurons that follow `TraceNeuron.step`."""
        later = self._scale(f"{name}.later", -1, self._delay(f"{name}.since", always))
        fired, trace = self._delay(f"{name}.fired", name), f"{name}.trace"
        terms = [
            *terms,
            self._scale(f"{name}.bias", bias + neuron.offset, always),
            self._scale(f"{name}.start", neuron.start, always, later),
            self._scale(f"{name}.tap", -neuron.tap, fired),
        ]
        if neuron.trace_weight.any():
            half = self._scale(f"{name}.half", 0.5, always)
            lost, taken = (
                self._negated_floor(
                    f"{name}.{use}", self._scale(f"{name}.{use}", np.abs(share) / DECAY_ONE, trace), half
                )
                for use, share in (("lost", neuron.trace_loss), ("taken", neuron.trace_weight))
            )
            gained = self._scale(f"{name}.gained", neuron.trace_gain, fired)
            first = self._scale(f"{name}.trace_start", neuron.trace_start, always, later)
            self._delay(trace, self._scale(f"{name}.held", 1, trace), *lost, gained, first)
            terms.append(self._scale(f"{name}.adaptation", np.sign(neuron.trace_weight), *taken))
        potential = self._scale(f"{name}.potential", 2**STATE_BITS, *terms, f"{name}.kept")
        self._add(name, self._nir.Threshold(self._full(((neuron.threshold - 1) << STATE_BITS) + 0.5)), potential)
        # The chip's LIF retains 1/4096 of its voltage, rounded toward zero, unless a spike clears it.
        cleared = self._scale(f"{name}.cleared", -POTENTIAL_MAX, name)
        above = self._negated_floor(f"{name}.above", self._scale(f"{name}.height", 1 / DECAY_ONE, potential), cleared)
        below = self._negated_floor(f"{name}.below", self._scale(f"{name}.depth", -1 / DECAY_ONE, potential))
        kept = self._scale(f"{name}.to_keep", 2**-STATE_BITS, self._scale(f"{name}.height_kept", -1, *above), *below)
        self._delay(f"{name}.kept", kept)

    def _negated_floor(self, name: str, *sources: str) -> list[str]:
        """Add nodes whose sum is minus the whole part of that of the sources, or zero if that is negative."""
        digits: list[str] = []
        for power in reversed(range(POTENTIAL_MAX.bit_length())):
            threshold = self._nir.Threshold(self._full(2**power - 0.5 / DECAY_ONE))
            is_set = self._add(f"{name}.has{power}", threshold, *sources, *digits)
            digits.append(self._scale(f"{name}.digit{power}", -(2**power), is_set))
        return digits

    def _scale(self, name: str, factor: Array | float, *sources: str) -> str:
        return self._add(name, self._nir.Scale(self._full(factor)), *sources)

    def _delay(self, name: str, *sources: str) -> str:
        return self._add(name, self._nir.Delay(self._full(1)), *sources)

    def _full(self, value: Array | float) -> Any:
        return np.full(self._size, value, np.float64)

    def _add(self, name: str, node: Any, *sources: str) -> str:
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name
