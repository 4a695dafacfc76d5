"""Wires a stage of `TraceNeuron`s, or any stage that is to run freely and never be reset.

A trace is one graded helper that feeds itself through a weight below one. Lava's simulator rounds a connection's sum
down, and a chip rounds each synapse's product to the nearest. So each such product has a connection to itself, in which
constants just below a half make the simulator round as the chip does, while the chip rounds them away.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import EXPONENT_MAX, WEIGHT_MAX
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stock_neuron import DECAY_BITS, DECAY_ONE, StockNeuron
from spikeloom.conversion.trace_neuron import FACTOR_BITS, SILENCING, SYNAPSE_OFFSET, TraceNeuron
from spikeloom.conversion.wiring.circuit import Circuit, Place, projection_link
from spikeloom.conversion.wiring.parts import RECTIFIER, Dynamics, Group, Link, Wiring, padded, whole_links
from spikeloom.conversion.wiring.timing import Timing
from spikeloom.conversion.wiring.wirer import Wirer

_FIRST_INPUT_TICK = 2  # the neurons that mark a sample's start need these ticks
_CLEARING = WEIGHT_MAX << EXPONENT_MAX  # times 255, this is more than a helper within its limit holds
_CLEARING_WEIGHT = -254


def wire(stage: SpikingStage, overlaps: bool) -> Circuit:
    """Return the stage's circuit. If it `overlaps` samples, one enters the first layer before the last has left."""
    return _TraceWirer(stage, overlaps, runs_freely=False).circuit()


def wire_freely(stage: SpikingStage) -> Circuit:
    """Return a circuit that takes input from the first tick on, for one sample that never ends."""
    return _TraceWirer(stage, overlaps=True, runs_freely=True).circuit()


class _TraceWirer(Wirer):
    def __init__(self, stage: SpikingStage, overlaps: bool, runs_freely: bool) -> None:
        super().__init__(stage, 0 if runs_freely else _FIRST_INPUT_TICK, overlaps, resets=not runs_freely)
        self._resets = not runs_freely
        self._timing = Timing(self.groups, self.links, self.cycle if self._resets else None)

    def circuit(self) -> Circuit:
        for population in self.stage.populations:
            self._add(population)
        outputs = [place for population in self.stage.populations for place in self._places(population)]
        wiring = Wiring(tuple(self.ports.values()), tuple(self.groups.values()), tuple(self.links), self.cycle)
        for population in self.stage.populations:
            wiring = self._split(wiring, population)
        return Circuit(self.stage, wiring, tuple(self.inputs), tuple(outputs))

    def _add(self, population: Population) -> None:
        name, neuron = population.name, population.neuron
        size = population.slots * population.channels
        dynamics = next(iter(self._alike(population)))
        self.groups[name] = Group(name, dynamics, np.zeros(size, np.int32), 0, name, population.channels)
        self._add_input(population, name, np.ones(size, bool))
        if isinstance(neuron, StockNeuron):
            self.add_relayed_taps(population, neuron.taps)
            self._at_every_step(population, name, np.full(size, -neuron.schedule[-1]))
            for step, scheduled in enumerate(neuron.schedule):
                self._at_step(population, step, name, np.full(size, neuron.schedule[-1] - scheduled))
            return
        assert isinstance(neuron, TraceNeuron)
        own = neuron.of_channels(np.tile(np.arange(population.channels), population.slots))
        self._connect(name, name, scipy.sparse.diags(-own.tap, dtype=np.int64))
        self._at_every_step(population, name, own.offset)
        self._at_step(population, 0, name, own.start)
        if self._resets:
            self._at_step(population, self.stage.steps, name, np.full(size, -SILENCING))
        if own.trace_weight.any():
            self._add_trace(population, own)
        if (own.synapse_loss < DECAY_ONE).any():
            self._add_synapse(population, own)

    def _add_input(self, population: Population, target: str, rows: Array) -> None:
        """Give the `target` the projections and the bias of these `rows` of the population."""
        for projection in population.projections:
            source = projection.source
            if source != population.name:
                source = self.delayed(source, self.ticks[population.name] - 1 - self.ticks[source])
            link = projection_link(self.stage, population, projection, source, target)
            weights = padded(link.weights[rows], self.groups[target].size, link.weights.shape[1])
            self.links.append(replace(link, weights=weights, is_projection=target == population.name))
        self._at_every_step(population, target, np.tile(population.bias, population.slots)[rows])

    def _add_trace(self, population: Population, own: TraceNeuron) -> None:
        rows = own.trace_weight != 0
        name = self._helper(population, "trace", rows, own.trace_loss, -own.trace_weight)
        self._connect(population.name, name, scipy.sparse.diags(own.trace_gain, dtype=np.int64).tocsr()[rows])
        self._at_step(population, 0, name, own.trace_start[rows])

    def _add_synapse(self, population: Population, own: TraceNeuron) -> None:
        """Hold the synaptic current in a helper. The neurons get each input directly too, which saves a tick."""
        rows = own.synapse_loss < DECAY_ONE
        name = self._helper(population, "synapse", rows, own.synapse_loss, -own.synapse_loss)
        self._connect(name, population.name, scipy.sparse.identity(len(rows), np.int64, "csc")[:, rows])
        self._add_input(population, name, rows)
        lost = SYNAPSE_OFFSET * own.synapse_loss // DECAY_ONE
        kept = SYNAPSE_OFFSET - lost
        self._at_every_step(population, name, lost[rows])
        self._at_step(population, 0, name, kept[rows])
        self._at_every_step(population, population.name, -kept)
        self._at_step(population, 0, population.name, kept)
        if self._resets:
            self._at_step(population, self.stage.steps, population.name, -kept)

    def _helper(self, population: Population, job: str, rows: Array, loss: Array, factors: Array) -> str:
        """Add a graded neuron for each of these `rows` of the population, and after them the constants for rounding.

        Each loses a share of its value at every step, and all of it after a sample. It sends its own neuron the
        value times one of the `factors`. Both are in 4096ths.
        """
        name, count, steps = f"{population.name}.{job}", int(rows.sum()), self.stage.steps
        exponents = np.unique(_fraction_bits(np.r_[loss[rows], factors[rows]])).tolist()
        constants = [1, *(2 ** (bits - 2) - 1 for bits in exponents if bits)]
        size = count + len(constants)
        self.groups[name] = Group(name, RECTIFIER, np.zeros(size, np.int32), size, population.name, size, sends=steps)
        self._timing.send(self._timing.always(), name, np.r_[np.zeros(count, int), constants])
        self._connect(name, name, scipy.sparse.identity(count, np.int64))
        self._multiply(name, name, np.arange(count), -loss[rows], constants)
        self._multiply(name, population.name, np.flatnonzero(rows), factors[rows], constants)
        if self._resets:
            clearing = self._timing.value(_CLEARING, self.ticks[population.name] + steps - 1)
            self._timing.send(clearing, name, np.full(count, _CLEARING_WEIGHT))
        return name

    def _connect(self, source: str, target: str, weights: scipy.sparse.spmatrix) -> None:
        self.links += whole_links(source, target, padded(weights, self.groups[target].size, self.groups[source].size))

    def _at_step(self, population: Population, step: int, target: str, weights: Array) -> None:
        if weights.any():
            self._timing.send(self._timing.at(self.ticks[population.name] - 1 + step), target, weights)

    def _at_every_step(self, population: Population, target: str, weights: Array) -> None:
        """Send a constant. A LIF's own bias would bypass its current, and go on between samples."""
        if weights.any():
            self._timing.send(self._timing.during(self.ticks[population.name] - 1, self.stage.steps), target, weights)

    def _multiply(self, source: str, target: str, rows: Array, factors: Array, constants: list[int]) -> None:
        """Add each of a helper's values to one of the target's `rows`, times a factor in 4096ths."""
        shape = self.groups[target].size, self.groups[source].size
        exponents = _fraction_bits(factors)
        for bits in np.unique(exponents).tolist():
            own = np.flatnonzero(exponents == bits)
            mantissas = factors[own].astype(np.int64) * 2**bits // DECAY_ONE
            weights = scipy.sparse.lil_matrix(shape, dtype=np.int32)
            weights[rows[own], own] = mantissas
            if not bits:
                self._connect(source, target, weights)
                continue
            # The constants add up to a half, or to just under it for a negative product.
            weights[rows[own], len(rows) + constants.index(2 ** (bits - 2) - 1)] = 2
            weights[rows[own[mantissas > 0]], len(rows)] = 2
            self.links.append(Link(source, target, weights.tocsr(), -bits))

    def _alike(self, population: Population) -> dict[Dynamics, Array]:
        """Return the population's neurons by their decays, of which a Lava process has one pair."""
        neuron, size = population.neuron, population.slots * population.channels
        assert isinstance(neuron, StockNeuron | TraceNeuron)
        kept = np.stack([np.resize(decay, size) for decay in (neuron.current_kept, neuron.potential_kept)], 1)
        distinct, places = np.unique(kept, axis=0, return_inverse=True)
        shared = Dynamics("LIF", vth=neuron.threshold - 1)
        if self._resets:
            shared = shared._replace(process="LIFReset", first_tick=self.ticks[population.name] % self.cycle)
        return {
            shared._replace(du=DECAY_ONE - 1 - current, dv=DECAY_ONE - potential): np.flatnonzero(places == number)
            for number, (current, potential) in enumerate(distinct.tolist())
        }

    def _places(self, population: Population) -> list[Place]:
        name, tick = population.name, self.ticks[population.name]
        alike = list(self._alike(population).values())
        if len(alike) > 1 and name not in self.stage.results:
            return [Place(name, _piece(name, n), np.arange(len(rows)), tick, rows) for n, rows in enumerate(alike)]
        delay = int(len(alike) > 1)  # an adapter reads one process, so relays gather the results of several
        return [Place(name, self.delayed(name, delay), np.arange(self.groups[name].size), tick + delay)]

    def _split(self, wiring: Wiring, population: Population) -> Wiring:
        alike = self._alike(population)
        if len(alike) == 1:
            return wiring
        names = [_piece(population.name, number) for number in range(len(alike))]
        wiring = wiring.split(population.name, dict(zip(names, alike.values(), strict=True)))
        dynamics = dict(zip(names, alike, strict=True))
        return replace(
            wiring,
            groups=tuple(
                replace(g, dynamics=dynamics[g.name], channels=g.size) if g.name in dynamics else g
                for g in wiring.groups
            ),
            links=tuple(link for link in wiring.links if link.weights.nnz or link.is_projection),
        )


def _piece(name: str, number: int) -> str:
    return f"{name}.group{number + 1}"


def _fraction_bits(factors: Array) -> Array:
    """Return the negated exponent at which each factor in 4096ths is an even 8-bit weight, or 0 for a whole one."""
    dropped = np.maximum(np.frexp(factors)[1] - FACTOR_BITS, 0)
    dropped[factors % (DECAY_ONE >> FACTOR_BITS) == 0] = DECAY_BITS - FACTOR_BITS  # the usual exponent, if it will do
    return np.where(factors % DECAY_ONE, DECAY_BITS + 1 - dropped, 0)
