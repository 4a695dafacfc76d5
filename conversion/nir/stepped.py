"""A network's spiking stage as a NIR graph that is stepped as the network is, and fires the same spikes.

NIR computes in real numbers and has neither an adaptive threshold nor rounding. The threshold becomes loops
through delays of one step. Each floor becomes a ladder of Threshold nodes that takes off one bit after another.
"""

from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import FRACTION_BITS, ONE
from spikeloom.conversion.network import Chain, Network
from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import ALL_KEPT, DRIVE_MAX, StockNeuron

MOST_WEIGHTS = 50_000_000
# Values are multiples of 2^-8, so `x > bound - _NEARLY` means `x >= bound`.
_NEARLY = 2.0 ** -(FRACTION_BITS + 1)


def stepped_graph(nir: Any, chain: Chain) -> Any:
    _, stage, readout = chain
    builder = _NirGraph(nir, stage)
    for population in stage.populations:
        builder.add_population(population)
    metadata = {"dt": 1.0, "steps": stage.steps, "readout_source": f"{readout.source}.out"}
    return nir.NIRGraph(builder.nodes, builder.edges, metadata)


def stepped_refusal(network: Network) -> str | None:
    """Why a chain has no such form."""
    (stage,) = network.spiking_stages
    weights = 0
    for population in stage.populations:
        sources = (stage.signals[projection.source] for projection in population.projections)
        weights += population.slots * population.channels * sum(s.slots * s.channels for s in sources)
    if weights > MOST_WEIGHTS:
        return (
            f"NIR has only dense matrices, and these would hold {weights:,} weights, above the limit "
            f"{MOST_WEIGHTS:,}; use smaller --widths or --fanouts"
        )
    return memory_refusal(stage)


def memory_refusal(stage: SpikingStage) -> str | None:
    for population in stage.populations:
        if population.neuron.has_memory:
            return (
                f"NIR cannot express {population.name} exactly: it carries a potential from step to step, and NIR "
                "has no neuron that rounds its leak and is reset by a threshold that adapts. Only lif neurons "
                "with tau = 1 export: train with --neuron lif --tau 1"
            )
    return None


def dense_weights(stage: SpikingStage, population: Population, projection: Projection) -> Array:
    """From all slots of the source to all of the population's."""
    one_slot = np.tile(projection.weights * 2.0**projection.exponent, stage.fan_in(population, projection))
    return np.kron(np.eye(population.slots), one_slot)


class _NirGraph:
    """A node's input is the sum of its edges."""

    def __init__(self, nir: Any, stage: SpikingStage) -> None:
        self._nir, self._stage, self._size = nir, stage, 0
        self.nodes = {s.name: nir.Input(np.array([s.slots * s.channels])) for s in stage.inputs}
        self.edges: list[tuple[str, str]] = []

    def add_population(self, population: Population) -> None:
        name = population.name
        self._size = population.slots * population.channels
        terms, surplus = [], 0
        for number, projection in enumerate(population.projections):
            linear = self._nir.Linear(dense_weights(self._stage, population, projection))
            current = self._add(f"{name}.weights{number}", linear, projection.source)
            if projection.exponent < 0:
                bits = (self._stage.largest_sum(population, projection) >> -projection.exponent).bit_length()
                current = self._floor(f"{name}.floor{number}", current, -(1 << bits), bits + 1)
                surplus += 1 << bits
            terms.append(current)
        bias = np.tile(population.bias.astype(np.float64), population.slots) - surplus
        always = self._add(f"{name}.always", self._nir.Threshold(self._full(-(2.0**32))), terms[0])
        if isinstance(population.neuron, StockNeuron):
            self._add_stock_neurons(name, population.neuron, terms, bias, always)
        else:
            self._add_neurons(name, population.neuron, terms, bias, always)
        self._add(f"{name}.out", self._nir.Output(np.array([self._size])), name)

    def _add_stock_neurons(self, name: str, neuron: StockNeuron, terms: list[str], bias: Array, always: str) -> None:
        """`always` is 1 at every step, so after k delays it is 1 from step k on."""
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
        # The LIF keeps one whole unit of each 4,096 by which its potential is below zero.
        depth = self._scale(f"{name}.depth", -1 / ALL_KEPT, potential)
        units = [
            self._add(f"{name}.below{unit}", self._nir.Threshold(self._full(unit - 0.5 / ALL_KEPT)), depth)
            for unit in range(1, DRIVE_MAX // ALL_KEPT + 1)
        ]
        self._delay(f"{name}.kept", self._scale(f"{name}.to_keep", -1, *units))
        self._add(name, self._nir.Threshold(self._full(neuron.threshold - 0.5)), potential)

    def _add_neurons(self, name: str, neuron: Neuron, terms: list[str], bias: Array, always: str) -> None:
        """NIR has no initial state, so the first threshold is a constant less its own delayed copy."""
        first = self._scale(f"{name}.first_threshold", neuron.threshold, always)
        threshold = self._scale(f"{name}.threshold", 1, first, f"{name}.delay")
        whole = self._floor(f"{name}.floor", threshold, 0, neuron.highest_threshold(self._stage.steps).bit_length())
        following = (
            self._scale(f"{name}.decay", neuron.decay / ONE, whole),
            self._scale(f"{name}.gain", neuron.gain, name),
            self._scale(f"{name}.only_once", -1, first),
        )
        self._delay(f"{name}.delay", *following)
        bound = -_NEARLY - neuron.rest - bias
        self._add(name, self._nir.Threshold(bound), *terms, self._scale(f"{name}.inhibition", -1, threshold))

    def _floor(self, name: str, value: str, lowest: int, bits: int) -> str:
        """A node that gives `floor(value) - lowest`, for values from `lowest` to below `lowest + 2^bits`."""
        rest, taken = value, []
        for bit in reversed(range(bits)):
            is_set = self._add(f"{name}.bit{bit}", self._nir.Threshold(self._full(lowest + 2**bit - _NEARLY)), rest)
            taken.append(self._scale(f"{name}.take{bit}", -(2**bit), is_set))
            if bit:
                rest = self._scale(f"{name}.rest{bit}", 1, rest, taken[-1])
        return self._scale(name, -1, *taken)

    def _scale(self, name: str, factor: float, *sources: str) -> str:
        return self._add(name, self._nir.Scale(self._full(factor)), *sources)

    def _delay(self, name: str, *sources: str) -> str:
        return self._add(name, self._nir.Delay(self._full(1)), *sources)

    def _full(self, value: float) -> Any:
        return np.full(self._size, value, np.float64)

    def _add(self, name: str, node: Any, *sources: str) -> str:
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name
