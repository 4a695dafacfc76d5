"""Wires a spiking stage as stock LIF neurons that a ring of clock neurons drives. No synapse rounds.

The clock supplies the threshold schedule, and silences everything for one tick (a Lava time step) between samples: the
gap. The first tap of a neuron's adaptation kernel is a synapse onto itself, and each later one passes one more relay.
"""

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.spiking import Input, Population, SpikingStage
from spikeloom.conversion.stock_neuron import BIAS_MAX, DECAY_ONE, MEMORYLESS_THRESHOLD, StockNeuron
from spikeloom.conversion.wiring.circuit import Circuit, Place, projection_link
from spikeloom.conversion.wiring.parts import CLOCK, COMPARATOR, Dynamics, Group, Link, Port, Wiring, ring, whole_links

_FIRST_INPUT_TICK = 1  # so that the first sample has a gap before it too
_PULSE_GRAIN = 128  # any multiple of this within 14 bits is a single weight


def wire(stage: SpikingStage, overlaps: bool) -> Circuit:
    """Return the stage's circuit. If it `overlaps` samples, one enters the first layer before the last has left."""
    return _Wirer(stage, overlaps).circuit()


class _Wirer:
    def __init__(self, stage: SpikingStage, overlaps: bool) -> None:
        self._stage = stage
        self._ticks = _first_ticks(stage)
        self._cycle = stage.steps + (1 if overlaps else max(self._ticks.values()))
        if any(population.neuron.has_memory for population in stage.populations):
            self._cycle = 1 << (self._cycle - 1).bit_length()  # the chip resets only at such intervals
        self._groups: dict[str, Group] = {}
        self._links: list[Link] = []
        self._ports: dict[str, Port] = {}
        self._inputs: list[Place] = []

    def circuit(self) -> Circuit:
        outputs = []
        for population in self._stage.populations:
            assert isinstance(population.neuron, StockNeuron)
            self._add(population, population.neuron)
            rows = np.arange(population.slots * population.channels)
            outputs.append(Place(population.name, population.name, rows, self._ticks[population.name]))
        if any(link.source == CLOCK for link in self._links):
            self._groups[CLOCK], clock_links = ring(CLOCK, self._cycle)
            self._links += clock_links
        wiring = Wiring(tuple(self._ports.values()), tuple(self._groups.values()), tuple(self._links), self._cycle)
        return Circuit(self._stage, wiring, tuple(self._inputs), tuple(outputs))

    def _add(self, population: Population, neuron: StockNeuron) -> None:
        name = population.name
        steps = self._stage.steps
        wanted = np.tile(population.bias, population.slots) - neuron.whole_schedule(steps)[:, None]
        bound = 0 if neuron.current_kept else BIAS_MAX  # a LIF's bias bypasses its current, so the clock must bring it
        bias = wanted[-1].clip(-bound, bound)
        self._groups[name] = Group(name, self._dynamics(population, neuron), bias, 0, name, population.channels)
        for projection in population.projections:
            delay = self._ticks[name] - 1 - self._ticks[projection.source]
            source = self._delayed(projection.source, delay)
            self._links.append(projection_link(self._stage, population, projection, source, name))
        self._add_taps(population, neuron.taps[: steps - 1])
        gap = self._silencing_pulses(population, neuron, bias)
        pulses = [gap, *(wanted - bias)]
        if neuron.current_kept and len(pulses) < self._cycle:  # or it would fire on, and drive the next layer too far
            pulses.append(gap)
        self._from_clock(name, self._ticks[name] - 1, np.vstack(pulses))

    def _add_taps(self, population: Population, taps: tuple[int, ...]) -> None:
        name = source = population.name
        for age, tap in enumerate(taps, 1):
            if age > 1:
                source = self._relay(f"{name}.tap{age}", population, source)
                forget = np.full((1, self._groups[source].size), -MEMORYLESS_THRESHOLD)
                self._from_clock(source, self._ticks[name] - 1, forget)
            self._one_to_one(source, name, -tap)

    def _dynamics(self, population: Population, neuron: StockNeuron) -> Dynamics:
        if not neuron.has_memory:
            return COMPARATOR
        du = DECAY_ONE - 1 - neuron.current_kept
        dv = DECAY_ONE - neuron.potential_kept
        return Dynamics("LIFReset", du, dv, neuron.threshold - 1, self._ticks[population.name] % self._cycle)

    def _silencing_pulses(self, population: Population, neuron: StockNeuron, bias: Array) -> Array:
        """Return the inhibition that keeps each neuron from firing in the gap."""
        if neuron.has_memory:
            excitation = bias + sum(-tap for tap in neuron.taps if tap < 0)
            if neuron.current_kept:
                excitation = excitation + self._stage.limit(population)
            return -_rounded_up(excitation.clip(0))
        # No reset follows, so it must also end near enough to zero to leave no residual voltage.
        rests_anyway = (bias <= 0) & (bias - sum(neuron.taps) > _PULSE_GRAIN - DECAY_ONE)
        return np.where(rests_anyway, 0, -_rounded_up(bias))

    def _delayed(self, source: str, delay: int) -> str:
        """Return a port or group that repeats `source` so many ticks later. The host simply sends an input again."""
        name = f"{source}.later{delay}" if delay else source
        signal = self._stage.signals[source]
        size = signal.slots * signal.channels
        if name in self._ports or name in self._groups:
            return name
        if isinstance(signal, Input):
            self._ports[name] = Port(name, size, signal.graded)
            self._inputs.append(Place(source, name, np.arange(size), self._ticks[source] + delay))
            return name
        return self._relay(name, signal, self._delayed(source, delay - 1))

    def _relay(self, name: str, owner: Population, source: str) -> str:
        size = owner.slots * owner.channels
        self._groups[name] = Group(name, COMPARATOR, np.zeros(size, np.int32), size, owner.name, owner.channels)
        self._one_to_one(source, name, MEMORYLESS_THRESHOLD)
        return name

    def _one_to_one(self, source: str, target: str, weight: int) -> None:
        identity = scipy.sparse.identity(self._groups[target].size, np.int64)
        self._links += whole_links(source, target, weight * identity)

    def _from_clock(self, target: str, first_tick: int, pulses: Array) -> None:
        """Connect the clock so that the target gets one row of `pulses` at each tick from `first_tick` on."""
        rows, neurons = np.nonzero(pulses)
        senders = (first_tick - 1 + rows) % self._cycle
        weights = scipy.sparse.csr_matrix((pulses[rows, neurons], (neurons, senders)), (pulses.shape[1], self._cycle))
        self._links += whole_links(CLOCK, target, weights)


def _first_ticks(stage: SpikingStage) -> dict[str, int]:
    """Return the tick at which each signal carries the first step of the first sample."""
    ticks = {signal.name: _FIRST_INPUT_TICK for signal in stage.inputs}
    for population in stage.populations:
        ticks[population.name] = 1 + max(ticks[projection.source] for projection in population.projections)
    return ticks


def _rounded_up(values: Array) -> Array:
    multiples: Array = -(-values // _PULSE_GRAIN) * _PULSE_GRAIN
    return multiples
