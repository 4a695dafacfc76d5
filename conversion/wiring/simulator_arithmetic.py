"""Wiring a stage of the simulator's arithmetic. It is exact in Lava's simulator, but a chip rounds its links otherwise.

A comparator with no memory fires when current + bias + rest + 1 - threshold > 0. Helper groups hold the
threshold and the potential. After a sample's last step comes a gap, in which the clock clears them.
The potential's loop takes two ticks, so a stage with any leak interleaves two samples.
A neuron that resets by subtraction needs no helper: it keeps its potential in a LIFReset's current.
"""

from collections.abc import Iterable

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.formats import FRACTION_BITS, ONE, as_mantissa
from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stock_neuron import ALL_KEPT
from spikeloom.conversion.wiring.circuit import Circuit, Place, projection_link
from spikeloom.conversion.wiring.parts import CLOCK, VALUE, Dynamics, Group, Link, Port, Wiring

_COMPARATOR = Dynamics("LIF", du=ALL_KEPT - 1, dv=ALL_KEPT)  # it fires on a positive current
_RECTIFIER = Dynamics("GradedReluVec")
# Keeps a trace silent between samples: more than its rounding can drift in 1,024 steps.
_TRACE_HOLD = 64


def wire(stage: SpikingStage, fallback: bool) -> Circuit:
    """With `fallback`, LIFReset holds the threshold: not exact, but it needs no GradedReluVec."""
    if _has_loops(stage) and fallback:
        raise InputError("the LIFReset fallback cannot carry a potential over; it needs lif neurons with tau = 1")
    if _has_loops(stage) and any(_neuron(population).subtracts for population in stage.populations):
        raise InputError("neurons that reset by subtraction cannot share a stage with other neurons that have memory")
    wirer = _HelperWirer(stage, fallback)
    for population in stage.populations:
        wirer.add(population)
    return wirer.finish()


def _neuron(population: Population) -> Neuron:
    assert isinstance(population.neuron, Neuron)
    return population.neuron


def _trace(decay: int, first_tick: int) -> Dynamics:
    """A comparator that keeps `decay` 256ths of its current."""
    return Dynamics("LIFReset", ALL_KEPT - 1 - decay * (ALL_KEPT // ONE), ALL_KEPT, 0, first_tick)


def _has_loops(stage: SpikingStage) -> bool:
    return any(population.neuron.leaks for population in stage.populations)


def _adapts(neuron: Neuron) -> bool:
    return neuron.decay != ONE or neuron.gain != 0


def _share(in_256ths: int) -> tuple[int, int]:
    return (ONE // 2, 1 - FRACTION_BITS) if in_256ths == ONE else (in_256ths, -FRACTION_BITS)


class _HelperWirer:
    def __init__(self, stage: SpikingStage, fallback: bool) -> None:
        self._stage, self._fallback = stage, fallback
        self._lanes = 2 if _has_loops(stage) else 1
        self._groups: dict[str, Group] = {}
        self._links: list[Link] = []
        self._waves: list[tuple[str, int, Array]] = []
        self._latency = {signal.name: 0 for signal in stage.inputs}
        self._graded = {signal.name for signal in stage.inputs if signal.graded}

    def add(self, population: Population) -> None:
        neuron, name, steps = _neuron(population), population.name, self._stage.steps
        arrival = 1 + max(self._latency[projection.source] for projection in population.projections)
        # Rows are the steps and then the gap.
        bias = np.zeros((steps + 1, population.channels), np.int32)
        bias[:steps] = population.bias
        if neuron.subtracts:
            self._add_integrator(population, arrival, bias)
            return
        offset = bias.copy()
        offset[:steps] += neuron.rest + 1
        if self._fallback and _adapts(neuron):
            self._add_trace(population, arrival, offset)
            return
        self._group(population, "", _COMPARATOR, arrival)
        self._project(population, name)
        offset[: 1 if _adapts(neuron) else steps] -= neuron.threshold
        if _adapts(neuron):
            self._add_threshold(population, arrival)
        if neuron.leak:
            offset[steps] = -self._stage.limit(population)
            self._add_potential(population, arrival, bias)
        self._drive(name, offset)

    def finish(self) -> Circuit:
        stage = self._stage
        cycle = self._lanes * (stage.steps + 1) + max(self._latency.values())
        if self._fallback or any(group.dynamics.process == "LIFReset" for group in self._groups.values()):
            # The chip resets only at intervals that are powers of two.
            cycle = 1 << (cycle - 1).bit_length()
        clock = np.zeros((cycle, sum(wave.shape[1] for _, _, wave in self._waves)), np.int32)
        first = 0
        for target, tick, wave in self._waves:
            size, rows = self._groups[target].size, wave.shape[1]
            clock[tick : tick + self._lanes * len(wave), first : first + rows] = wave.repeat(self._lanes, 0)
            places = np.arange(size), first + np.arange(size) % rows
            weights = scipy.sparse.csr_matrix((np.ones(size, np.int32), places), (size, clock.shape[1]))
            self._links.append(Link(CLOCK, target, weights, 0))
            first += rows
        ports = [Port(signal.name, signal.slots * signal.channels, signal.graded) for signal in stage.inputs]
        ports.append(Port(CLOCK, clock.shape[1], is_graded=True))
        inputs = tuple(Place(port.name, port.name, np.arange(port.size), 0) for port in ports)
        names = (population.name for population in stage.populations)
        outputs = tuple(Place(name, name, np.arange(self._groups[name].size), self._latency[name]) for name in names)
        wiring = Wiring(tuple(ports), tuple(self._groups.values()), tuple(self._links), cycle)
        return Circuit(stage, wiring, inputs, outputs, self._lanes, clock)

    def _add_threshold(self, population: Population, arrival: int) -> None:
        neuron, name = _neuron(population), population.name
        threshold = self._group(population, ".threshold", _RECTIFIER, arrival)
        before, fired = (self._delayed(population, source, arrival + self._lanes - 1) for source in (threshold, name))
        for source, amount in (before, _share(neuron.decay)), (fired, as_mantissa(neuron.gain)):
            self._copy(source, [threshold], amount)
            self._copy(source, [name], amount, sign=-1)
        pulses = np.zeros((self._stage.steps + 1, 1), np.int32)
        pulses[0], pulses[-1] = neuron.threshold, -neuron.highest_threshold(self._stage.steps)
        self._drive(threshold, pulses)

    def _add_potential(self, population: Population, arrival: int, bias: Array) -> None:
        """The carry is split by sign, as a spike can clear only a rectifier. A third part restores the floor."""
        neuron, limit = _neuron(population), self._stage.limit(population)
        potential = self._group(population, ".potential", VALUE, arrival)
        self._project(population, potential)
        self._drive(potential, bias)
        parts = [(".above_zero", 1, 1, 0), (".below_zero", -1, -1, 0)]
        if neuron.floor is not None:
            parts.append((".below_floor", -1, 1, neuron.floor))
        for suffix, sign_in, sign_out, offset in parts:
            part = self._group(population, suffix, _RECTIFIER, arrival + 1)
            self._copy(potential, [part], sign=sign_in)
            self._copy(part, [population.name, potential], _share(neuron.leak), sign_out)
            if not offset:  # a neuron that fires is above its floor
                self._copy(population.name, [part], as_mantissa(limit), sign=-1)
            pulses = np.full((self._stage.steps + 1, 1), offset, np.int32)
            pulses[-1] = -limit
            self._drive(part, pulses)

    def _add_integrator(self, population: Population, arrival: int, pulses: Array) -> None:
        """The trace's current is potential + 1 - threshold. A last pulse keeps it silent until its reset."""
        name, threshold = population.name, _neuron(population).threshold
        self._group(population, "", _trace(ONE, arrival), arrival)
        self._project(population, name)
        self._copy(name, [name], as_mantissa(threshold), sign=-1)
        pulses[0] += 1 - threshold
        pulses[-1] = -self._stage.limit(population)
        self._drive(name, pulses)

    def _add_trace(self, population: Population, arrival: int, offset: Array) -> None:
        """The trace's current is input - threshold. A delayed copy of the input cancels its memory of that."""
        neuron, name = _neuron(population), population.name
        current = self._group(population, ".current", VALUE, arrival)
        self._project(population, current)
        self._drive(current, offset)
        self._group(population, "", _trace(neuron.decay, arrival + 1), arrival + 1)
        self._copy(current, [name])
        self._copy(self._delayed(population, current, arrival + 1), [name], _share(neuron.decay), sign=-1)
        self._copy(name, [name], as_mantissa(neuron.gain), sign=-1)
        pulses = np.zeros((self._stage.steps + 1, 1), np.int32)
        pulses[0], pulses[-1] = -neuron.threshold, -_TRACE_HOLD
        self._drive(name, pulses)

    def _group(self, population: Population, suffix: str, dynamics: Dynamics, latency: int) -> str:
        size = population.slots * population.channels
        return self._new_group(population.name + suffix, population, dynamics, size, latency)

    def _new_group(self, name: str, owner: Population, dynamics: Dynamics, size: int, latency: int) -> str:
        helpers = 0 if name == owner.name else size
        self._groups[name] = Group(name, dynamics, np.zeros(size, np.int32), helpers, owner.name, owner.channels)
        self._latency[name] = latency
        if dynamics.is_graded:
            self._graded.add(name)
        return name

    def _delayed(self, owner: Population, source: str, latency: int) -> str:
        """A group that repeats `source` at `latency`."""
        while self._latency[source] < latency:
            relay = f"{source}.later"
            if relay not in self._groups:
                signal = self._stage.signals.get(source)
                size = signal.slots * signal.channels if signal else self._groups[source].size
                dynamics = VALUE if source in self._graded else _COMPARATOR
                self._copy(source, [self._new_group(relay, owner, dynamics, size, self._latency[source] + 1)])
            source = relay
        return source

    def _project(self, population: Population, target: str) -> None:
        for projection in population.projections:
            source = self._delayed(population, projection.source, self._latency[target] - 1)
            self._links.append(projection_link(self._stage, population, projection, source, target))

    def _copy(self, source: str, targets: Iterable[str], amount: tuple[int, int] = (1, 0), sign: int = 1) -> None:
        """Link one to one, with the weight `sign · mantissa · 2^exponent`."""
        mantissa, exponent = amount
        for target in targets if mantissa else ():
            weights = scipy.sparse.identity(self._groups[target].size, np.int32, "csr") * (sign * mantissa)
            self._links.append(Link(source, target, weights, exponent))

    def _drive(self, target: str, wave: Array) -> None:
        """Have the clock add a row of `wave` to the target at each step, and the last row at the gap."""
        self._waves.append((target, self._latency[target] - 1, wave))
