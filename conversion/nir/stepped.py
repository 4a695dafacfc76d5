"""A network's spiking stage as a NIR graph that is stepped as the network is, and fires the same spikes.

NIR computes in real numbers, and has no adaptive threshold. The threshold becomes loops through delays of one step.
"""

from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Chain, Network
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import DECAY_ONE, DRIVE_MAX, StockNeuron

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
        if population.neuron.has_memory:
            return (
                f"NIR cannot express {population.name} exactly: it carries a potential from step to step, and NIR "
                "has no neuron that rounds its leak and is reset by a threshold that adapts. Only lif neurons "
                "with tau = 1 export: train with --neuron lif --tau 1"
            )
    return None


def dense_weights(stage: SpikingStage, population: Population, projection: Projection) -> Array:
    """Return a projection as one dense matrix, from all slots of the source to all slots of the population."""
    one_slot = np.tile(projection.weights * 2.0**projection.exponent, stage.fan_in(population, projection))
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
            terms.append(self._add(f"{name}.weights{number}", linear, projection.source))
        bias = np.tile(population.bias.astype(np.float64), population.slots)
        always = self._add(f"{name}.always", self._nir.Threshold(self._full(-(2.0**32))), terms[0])
        assert isinstance(population.neuron, StockNeuron)
        self._add_neurons(name, population.neuron, terms, bias, always)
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
