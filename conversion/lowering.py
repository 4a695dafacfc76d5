"""Wiring a spiking stage from stock neurons, so that it fires exactly the integer neuron's spikes.

A comparator with no memory fires when current + bias + rest + 1 - threshold > 0. Helper groups hold the
threshold and the potential. After a sample's last step comes a gap, in which the clock clears them.
The potential's loop takes two ticks, so a stage with any leak interleaves two samples.
A neuron that resets by subtraction needs no helper: it keeps its potential in a LIFReset's current.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.circuit import CLOCK, Circuit, Group, Kind, Link
from spikeloom.conversion.formats import FRACTION_BITS, ONE, as_mantissa
from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.ranges import highest_threshold
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage

MOST_SYNAPSES = 20_000_000  # three chips' worth; Lava takes minutes and gigabytes to build more

# Keeps a trace silent between samples: more than its rounding can drift in 1,024 steps.
_TRACE_HOLD = 64


def lower(stage: SpikingStage, fallback: bool = False, io_delay: int = 0) -> Circuit:
    """With `fallback`, LIFReset holds the threshold: not exact, but it needs no GradedReluVec.

    `io_delay` idle ticks end each cycle, for adapters that take time.
    """
    if _has_loops(stage) and fallback:
        raise InputError("the LIFReset fallback cannot carry a potential over; it needs lif neurons with tau = 1")
    if _has_loops(stage) and any(population.neuron.subtracts for population in stage.populations):
        raise InputError("neurons that reset by subtraction cannot share a stage with other neurons that have memory")
    if (synapses := count_synapses(stage)) > MOST_SYNAPSES:
        raise InputError(
            f"the chip's graph would have {synapses:,} synapses, above the limit {MOST_SYNAPSES:,}; "
            "use smaller --widths or --fanouts"
        )
    wiring = _Wiring(stage, fallback)
    for population in stage.populations:
        wiring.add(population)
    return wiring.finish(io_delay)


def count_synapses(stage: SpikingStage) -> int:
    """Those of the projections, in one copy."""
    return sum(
        stage.signals[projection.source].slots * int(np.count_nonzero(projection.weights))
        for population in stage.populations
        for projection in population.projections
    )


def helper_work(stage: SpikingStage, population: Population) -> tuple[int, int]:
    """What the wiring adds to a population for each sample, at most: neuron updates and synaptic operations."""

    # Helpers do not depend on the weights, and without them even a network too large to build can be wired.
    def unweighted(original: Population) -> Population:
        return replace(original, projections=tuple(replace(p, weights=p.weights * 0) for p in original.projections))

    circuit = lower(replace(stage, populations=tuple(map(unweighted, stage.populations))))
    groups = {group.name: group for group in circuit.groups if group.owner == population.name}
    ticks = -(-circuit.cycle // circuit.lanes)
    updates = ticks * sum(group.size for group in groups.values()) - stage.steps * groups[population.name].size
    synapses = sum(link.weights.nnz for link in circuit.links if link.target in groups)
    return updates, int(synapses) * (stage.steps + 1)


def _has_loops(stage: SpikingStage) -> bool:
    return any(population.neuron.leak and not population.neuron.subtracts for population in stage.populations)


def _adapts(neuron: Neuron) -> bool:
    return neuron.decay != ONE or neuron.gain != 0


def _share(in_256ths: int) -> tuple[int, int]:
    return (ONE // 2, 1 - FRACTION_BITS) if in_256ths == ONE else (in_256ths, -FRACTION_BITS)


class _Wiring:
    def __init__(self, stage: SpikingStage, fallback: bool) -> None:
        self._stage, self._fallback = stage, fallback
        self._lanes = 2 if _has_loops(stage) else 1
        self._groups: dict[str, Group] = {}
        self._links: list[Link] = []
        self._waves: list[tuple[str, int, Array]] = []
        self._latency = {signal.name: 0 for signal in stage.inputs}
        self._graded = {signal.name for signal in stage.inputs if signal.graded}

    def add(self, population: Population) -> None:
        neuron, name, steps = population.neuron, population.name, self._stage.steps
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
        self._group(population, "", "comparator", arrival)
        self._project(population, name)
        offset[: 1 if _adapts(neuron) else steps] -= neuron.threshold
        if _adapts(neuron):
            self._add_threshold(population, arrival)
        if neuron.leak:
            offset[steps] = -self._stage.limit(population)
            self._add_potential(population, arrival, bias)
        self._drive(name, offset)

    def finish(self, io_delay: int) -> Circuit:
        cycle = self._lanes * (self._stage.steps + 1) + max(self._latency.values()) + io_delay
        if self._fallback or any(group.kind == "trace" for group in self._groups.values()):
            # The chip resets only at intervals that are powers of two.
            cycle = 1 << (cycle - 1).bit_length()
        clock = np.zeros((cycle, sum(wave.shape[1] for _, _, wave in self._waves)), np.int32)
        first = 0
        for target, tick, wave in self._waves:
            size, rows = self._groups[target].size, wave.shape[1]
            clock[tick : tick + self._lanes * len(wave), first : first + rows] = wave.repeat(self._lanes, 0)
            places = np.arange(size), first + np.arange(size) % rows
            weights = scipy.sparse.csr_matrix((np.ones(size, np.int32), places), (size, clock.shape[1]))
            self._links.append(Link(CLOCK, target, weights, 0, is_graded=True))
            first += rows
        latency = {population.name: self._latency[population.name] for population in self._stage.populations}
        return Circuit(self._stage, tuple(self._groups.values()), tuple(self._links), clock, latency, self._lanes)

    def _add_threshold(self, population: Population, arrival: int) -> None:
        neuron, name = population.neuron, population.name
        threshold = self._group(population, ".threshold", "rectifier", arrival)
        before, fired = (self._delayed(population, source, arrival + self._lanes - 1) for source in (threshold, name))
        for source, amount in (before, _share(neuron.decay)), (fired, as_mantissa(neuron.gain)):
            self._copy(source, [threshold], amount)
            self._copy(source, [name], amount, sign=-1)
        pulses = np.zeros((self._stage.steps + 1, 1), np.int32)
        pulses[0], pulses[-1] = neuron.threshold, -highest_threshold(neuron, self._stage.steps)
        self._drive(threshold, pulses)

    def _add_potential(self, population: Population, arrival: int, bias: Array) -> None:
        """The carry is split by sign, as a spike can clear only a rectifier. A third part restores the floor."""
        neuron, limit = population.neuron, self._stage.limit(population)
        potential = self._group(population, ".potential", "value", arrival)
        self._project(population, potential)
        self._drive(potential, bias)
        parts = [(".above_zero", 1, 1, 0), (".below_zero", -1, -1, 0)]
        if neuron.floor is not None:
            parts.append((".below_floor", -1, 1, neuron.floor))
        for suffix, sign_in, sign_out, offset in parts:
            part = self._group(population, suffix, "rectifier", arrival + 1)
            self._copy(potential, [part], sign=sign_in)
            self._copy(part, [population.name, potential], _share(neuron.leak), sign_out)
            if not offset:  # a neuron that fires is above its floor
                self._copy(population.name, [part], as_mantissa(limit), sign=-1)
            pulses = np.full((self._stage.steps + 1, 1), offset, np.int32)
            pulses[-1] = -limit
            self._drive(part, pulses)

    def _add_integrator(self, population: Population, arrival: int, pulses: Array) -> None:
        """The trace's current is potential + 1 - threshold. A last pulse keeps it silent until its reset."""
        name, threshold = population.name, population.neuron.threshold
        self._groups[name] = Group(name, name, "trace", population.slots * population.channels, ONE, arrival)
        self._latency[name] = arrival
        self._project(population, name)
        self._copy(name, [name], as_mantissa(threshold), sign=-1)
        pulses[0] += 1 - threshold
        pulses[-1] = -self._stage.limit(population)
        self._drive(name, pulses)

    def _add_trace(self, population: Population, arrival: int, offset: Array) -> None:
        """The trace's current is input - threshold. A delayed copy of the input cancels its memory of that."""
        neuron, name = population.neuron, population.name
        current = self._group(population, ".current", "value", arrival)
        self._project(population, current)
        self._drive(current, offset)
        size = population.slots * population.channels
        self._groups[name] = Group(name, name, "trace", size, neuron.decay, arrival + 1)
        self._latency[name] = arrival + 1
        self._copy(current, [name])
        self._copy(self._delayed(population, current, arrival + 1), [name], _share(neuron.decay), sign=-1)
        self._copy(name, [name], as_mantissa(neuron.gain), sign=-1)
        pulses = np.zeros((self._stage.steps + 1, 1), np.int32)
        pulses[0], pulses[-1] = -neuron.threshold, -_TRACE_HOLD
        self._drive(name, pulses)

    def _group(self, population: Population, suffix: str, kind: Kind, latency: int) -> str:
        return self._new_group(
            population.name + suffix, population, kind, population.slots * population.channels, latency
        )

    def _new_group(self, name: str, owner: Population, kind: Kind, size: int, latency: int) -> str:
        self._groups[name], self._latency[name] = Group(name, owner.name, kind, size), latency
        if kind != "comparator":
            self._graded.add(name)
        return name

    def _delayed(self, owner: Population, source: str, latency: int) -> str:
        """A group that repeats `source` at `latency`."""
        while self._latency[source] < latency:
            relay = f"{source}.later"
            if relay not in self._groups:
                signal = self._stage.signals.get(source)
                size = signal.slots * signal.channels if signal else self._groups[source].size
                kind: Kind = "value" if source in self._graded else "comparator"
                self._copy(source, [self._new_group(relay, owner, kind, size, self._latency[source] + 1)])
            source = relay
        return source

    def _project(self, population: Population, target: str) -> None:
        for projection in population.projections:
            source = self._delayed(population, projection.source, self._latency[target] - 1)
            weights = self._synapses(population, projection)
            self._links.append(Link(source, target, weights, projection.exponent - 1, source in self._graded, True))

    def _synapses(self, population: Population, projection: Projection) -> scipy.sparse.csr_matrix:
        """Doubled, as the chip holds only even weights of mixed sign. A zero weight has no synapse."""
        one_source = scipy.sparse.csr_matrix(2 * projection.weights.astype(np.int32))
        one_slot = scipy.sparse.hstack([one_source] * self._stage.fan_in(population, projection))
        return scipy.sparse.block_diag([one_slot] * population.slots, "csr")

    def _copy(self, source: str, targets: Iterable[str], amount: tuple[int, int] = (1, 0), sign: int = 1) -> None:
        """Link one to one, with the weight `sign · mantissa · 2^exponent`."""
        mantissa, exponent = amount
        for target in targets if mantissa else ():
            weights = scipy.sparse.identity(self._groups[target].size, np.int32, "csr") * (sign * mantissa)
            self._links.append(Link(source, target, weights, exponent, source in self._graded))

    def _drive(self, target: str, wave: Array) -> None:
        """Have the clock add a row of `wave` to the target at each step, and the last row at the gap."""
        self._waves.append((target, self._latency[target] - 1, wave))
