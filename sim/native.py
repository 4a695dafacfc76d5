"""The native back end: the fast integer engine, which needs nothing beyond the package."""

from collections.abc import Mapping

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.network import Population, Projection, SpikingStage
from spikeloom.conversion.ranges import Extent
from spikeloom.sim.kernels import Constants, Signal, Synapses, count_quiet_steps, new_scratch, run_population
from spikeloom.sim.lanes import LANES
from spikeloom.sim.product import pack_weights, pad_weights
from spikeloom.sim.record import Record

_NO_VALUES, _NO_SPIKES = np.zeros((1, 1, 1), np.int16), np.zeros((1, 1, 1), np.uint8)


def masked_summation_limit(inputs: int, outputs: int) -> int:
    """The most non-zero inputs at which adding weight rows beats the product (see benchmarks/summation.py).

    Finding the inputs that fired costs as much as a product with 64 outputs, and a weight row costs about
    eleven times its share of the product.
    """
    return max(inputs * (outputs - 64), 0) // (11 * outputs)


class Native:
    """Threads may call `run` at once, which is how it uses all cores.

    With `chip_rounding`, each synapse's product is rounded half away from zero, as Loihi 2 appears to.
    """

    width = 1

    def __init__(self, stage: SpikingStage, chip_rounding: bool = False) -> None:
        self._stage, self._chip_rounding = stage, chip_rounding
        self._plans = [
            (
                population,
                tuple(self._synapses(population, projection) for projection in population.projections),
                np.pad(population.bias, (0, -population.channels % LANES)),
                self._constants(population),
            )
            for population in stage.populations
        ]

    def run(self, inputs: Mapping[str, Array], known_quiet: int | None = None) -> Record:
        """`known_quiet` promises that many steps of zeros, in which the first sample stands for all the others:
        theirs are not read, and only the last population's are written.
        """
        steps, batch = inputs[self._stage.inputs[0].name].shape[:2]
        signals, quiet = {}, steps if known_quiet is None else known_quiet
        for signal in self._stage.inputs:
            values = np.require(inputs[signal.name], np.int16 if signal.graded else np.uint8, ["C", "W"])
            values = values.reshape(self._stage.steps, batch * signal.slots, signal.channels)
            signals[signal.name] = Signal(values, _NO_SPIKES) if signal.graded else Signal(_NO_VALUES, values)
            if known_quiet is None:
                quiet = count_quiet_steps(values.reshape(steps, -1).view(np.uint8), quiet)
        record = Record({})
        for population, synapses, bias, constants in self._plans:
            sources = tuple(signals[projection.source] for projection in population.projections)
            spikes = np.empty((steps, batch * population.slots, population.channels), np.uint8)
            scratch = new_scratch(max(len(s.padded) for s in synapses), len(bias))
            is_whole = known_quiet is None or population is self._stage.populations[-1]
            copies = spikes.shape[1] if is_whole else population.slots
            violations = run_population(sources, synapses, bias, constants, quiet, copies, scratch, spikes)
            signals[population.name] = Signal(_NO_VALUES, spikes)
            record.spikes[population.name] = spikes.reshape(steps, batch, population.slots, -1)
            low, high = min(scratch.lowest.tolist()), max(scratch.highest.tolist())
            record.extents[population.name] = Extent(max(low, -POTENTIAL_MAX), min(high, POTENTIAL_MAX), violations)
        return record

    def _synapses(self, population: Population, projection: Projection) -> Synapses:
        padded = pad_weights(projection.weights)
        rounds = self._chip_rounding and projection.exponent < 0
        return Synapses(
            padded=padded,
            packed=pack_weights(padded),
            exponent=projection.exponent,
            fan_in=self._stage.fan_in(population, projection),
            masked_up_to=len(padded) if rounds else masked_summation_limit(*padded.shape),
            is_graded=self._stage.is_graded(projection.source),
            rounds_each_synapse=rounds,
        )

    def _constants(self, population: Population) -> Constants:
        neuron = population.neuron
        floor = -POTENTIAL_MAX if neuron.floor is None else neuron.floor
        dynamics = neuron.leak, neuron.threshold, neuron.decay, neuron.gain, neuron.rest, floor, neuron.subtracts
        return Constants(*dynamics, self._stage.limit(population), self._chip_rounding)
