"""Wires a spiking stage as stock LIF neurons that a ring of clock neurons drives. No synapse rounds.

The clock supplies the threshold schedule, and silences everything for one tick (a Lava time step) between samples: the
gap. The first tap of a neuron's adaptation kernel is a synapse onto itself, and each later one passes one more relay.
"""

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stock_neuron import BIAS_MAX, DECAY_ONE, MEMORYLESS_THRESHOLD, StockNeuron
from spikeloom.conversion.wiring.circuit import Circuit, Place, projection_link
from spikeloom.conversion.wiring.parts import CLOCK, COMPARATOR, Dynamics, Group, Wiring, ring, whole_links
from spikeloom.conversion.wiring.wirer import Wirer

_FIRST_INPUT_TICK = 1  # so that the first sample has a gap before it too
_PULSE_GRAIN = 128  # any multiple of this within 14 bits is a single weight


def wire(stage: SpikingStage, overlaps: bool) -> Circuit:
    """Return the stage's circuit. If it `overlaps` samples, one enters the first layer before the last has left."""
    return _ClockedWirer(stage, overlaps).circuit()


class _ClockedWirer(Wirer):
    def __init__(self, stage: SpikingStage, overlaps: bool) -> None:
        resets = any(population.neuron.has_memory for population in stage.populations)
        super().__init__(stage, _FIRST_INPUT_TICK, overlaps, resets)

    def circuit(self) -> Circuit:
        outputs = []
        for population in self.stage.populations:
            assert isinstance(population.neuron, StockNeuron)
            self._add(population, population.neuron)
            rows = np.arange(population.slots * population.channels)
            outputs.append(Place(population.name, population.name, rows, self.ticks[population.name]))
        if any(link.source == CLOCK for link in self.links):
            self.groups[CLOCK], clock_links = ring(CLOCK, self.cycle)
            self.links += clock_links
        wiring = Wiring(tuple(self.ports.values()), tuple(self.groups.values()), tuple(self.links), self.cycle)
        return Circuit(self.stage, wiring, tuple(self.inputs), tuple(outputs))

    def _add(self, population: Population, neuron: StockNeuron) -> None:
        name = population.name
        steps = self.stage.steps
        wanted = np.tile(population.bias, population.slots) - neuron.whole_schedule(steps)[:, None]
        bound = 0 if neuron.current_kept else BIAS_MAX  # a LIF's bias bypasses its current, so the clock must bring it
        bias = wanted[-1].clip(-bound, bound)
        self.groups[name] = Group(name, self._dynamics(population, neuron), bias, 0, name, population.channels)
        for projection in population.projections:
            delay = self.ticks[name] - 1 - self.ticks[projection.source]
            source = self.delayed(projection.source, delay)
            self.links.append(projection_link(self.stage, population, projection, source, name))
        for relay in self.add_relayed_taps(population, neuron.taps[: steps - 1]):
            self._from_clock(relay, self.ticks[name] - 1, np.full((1, len(bias)), -MEMORYLESS_THRESHOLD))
        gap = self._silencing_pulses(population, neuron, bias)
        pulses = [gap, *(wanted - bias)]
        if neuron.current_kept and len(pulses) < self.cycle:  # or it would fire on, and drive the next layer too far
            pulses.append(gap)
        self._from_clock(name, self.ticks[name] - 1, np.vstack(pulses))

    def _dynamics(self, population: Population, neuron: StockNeuron) -> Dynamics:
        if not neuron.has_memory:
            return COMPARATOR
        du = DECAY_ONE - 1 - neuron.current_kept
        dv = DECAY_ONE - neuron.potential_kept
        return Dynamics("LIFReset", du, dv, neuron.threshold - 1, self.ticks[population.name] % self.cycle)

    def _silencing_pulses(self, population: Population, neuron: StockNeuron, bias: Array) -> Array:
        """Return the inhibition that keeps each neuron from firing in the gap."""
        if neuron.has_memory:
            excitation = bias + sum(-tap for tap in neuron.taps if tap < 0)
            if neuron.current_kept:
                excitation = excitation + self.stage.limit(population)
            return -_rounded_up(excitation.clip(0))
        # No reset follows, so it must also end near enough to zero to leave no residual voltage.
        rests_anyway = (bias <= 0) & (bias - sum(neuron.taps) > _PULSE_GRAIN - DECAY_ONE)
        return np.where(rests_anyway, 0, -_rounded_up(bias))

    def _from_clock(self, target: str, first_tick: int, pulses: Array) -> None:
        """Connect the clock so that the target gets one row of `pulses` at each tick from `first_tick` on."""
        rows, neurons = np.nonzero(pulses)
        senders = (first_tick - 1 + rows) % self.cycle
        weights = scipy.sparse.csr_matrix((pulses[rows, neurons], (neurons, senders)), (pulses.shape[1], self.cycle))
        self.links += whole_links(CLOCK, target, weights)


def _rounded_up(values: Array) -> Array:
    multiples: Array = -(-values // _PULSE_GRAIN) * _PULSE_GRAIN
    return multiples
