"""The native back end: the fast integer engine, which needs nothing beyond the package."""

from collections.abc import Mapping, Sequence

import numpy as np

from spikeloom.base.arrays import Array, read_only
from spikeloom.base.lanes import LANES
from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.network import Population, Projection, SpikingStage, TreeGather
from spikeloom.conversion.ranges import Extent
from spikeloom.sim import host
from spikeloom.sim.kernels import Constants, new_state, plan_visits, run_population, unpack
from spikeloom.sim.product import HAS_BYTE_PRODUCT, pack_weights, pad_weights
from spikeloom.sim.projection import BITS, FEATURES, VALUES, Signal, Synapses, new_tile
from spikeloom.sim.record import Record

_UNREAD = Signal(
    kind=VALUES,
    values=read_only(np.zeros((1, 1, 1, 1), np.int16)),
    bits=np.zeros((1, 1, 1, 1), np.uint16),
    features=read_only(np.zeros((1, 1, 1), np.int8)),
    trees=np.zeros((1, 1, 1), np.int32),
    first=0,
    group=1,
    takes_max=False,
)


def masked_summation_limit(inputs: int, outputs: int) -> int:
    """The most non-zero inputs at which adding weight rows beats the product (see benchmarks/summation.py).

    Finding the inputs that fired costs as much as a product with 64 outputs, and a weight row costs about
    eleven times its share of the product.
    """
    limit = inputs * (outputs - 64) // (11 * outputs)
    return limit if limit >= 8 else -1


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

    def run(self, inputs: Mapping[str, Array]) -> Record:
        signals, samples = {}, inputs[self._stage.inputs[0].name].shape[1]
        for signal in self._stage.inputs:
            shape = self._stage.steps, samples, signal.slots, signal.channels
            values = np.ascontiguousarray(inputs[signal.name], np.int16).reshape(shape)
            signals[signal.name] = _UNREAD._replace(values=read_only(values))
        return self._run(signals, np.zeros(samples, np.int64), self._stage.populations)

    def run_trees(self, gather: TreeGather, source: host.Source, nodes: Array) -> Record:
        """Sample, gather and run in one pass, from each node's arrival on. Keeps only the last population's spikes."""
        read = _UNREAD._replace(kind=FEATURES, features=source.features, trees=host.sample(gather, source.graph, nodes))
        signals = {
            name: read._replace(first=first, group=group, takes_max=gather.takes_max)
            for name, (first, group, _) in host.tree_layout(gather).items()
        }
        quiet = np.minimum(source.arrival[nodes], gather.steps).astype(np.int64)
        return self._run(signals, quiet, self._stage.populations[-1:])

    def _run(self, signals: dict[str, Signal], quiet: Array, kept: Sequence[Population]) -> Record:
        steps, record = self._stage.steps, Record({})
        visits = plan_visits(quiet, steps)
        for population, synapses, bias, constants in self._plans:
            sources = tuple(self._pooled(signals[p.source], population, p) for p in population.projections)
            bits = np.empty((len(quiet) + 1, steps, population.slots, len(bias) // LANES), np.uint16)
            tile = new_tile(len(sources), population.slots, max(len(s.padded) for s in synapses), len(bias))
            for counts_violations in False, True:  # they are rare, and counting them is slow
                state = new_state(steps, population.slots, len(bias))
                beyond = run_population(
                    sources, synapses, bias, constants, visits, counts_violations, tile, state, bits
                )
                low, high = min(state.lowest.tolist()), max(state.highest.tolist())
                if beyond or max(-low, high) <= constants.limit:
                    break
            signals[population.name] = _UNREAD._replace(kind=BITS, bits=bits)
            record.extents[population.name] = Extent(max(low, -POTENTIAL_MAX), min(high, POTENTIAL_MAX), beyond)
        for population in kept:
            spikes = np.empty((steps, len(quiet), population.slots, population.channels), np.uint8)
            unpack(signals[population.name].bits, quiet, spikes)
            record.spikes[population.name] = spikes
        return record

    def _pooled(self, signal: Signal, population: Population, projection: Projection) -> Signal:
        return signal if signal.kind == FEATURES else signal._replace(group=self._stage.fan_in(population, projection))

    def _synapses(self, population: Population, projection: Projection) -> Synapses:
        padded = pad_weights(projection.weights)
        rounds = self._chip_rounding and projection.exponent < 0
        masked_up_to = len(padded) if rounds else masked_summation_limit(*padded.shape)
        fits_bytes = self._stage.peak(population, projection) <= np.iinfo(np.int8).max
        return Synapses(
            padded=padded,
            packed=pack_weights(padded, HAS_BYTE_PRODUCT and fits_bytes and masked_up_to < 0),
            exponent=projection.exponent,
            masked_up_to=masked_up_to,
            is_graded=self._stage.is_graded(projection.source),
            rounds_each_synapse=rounds,
        )

    def _constants(self, population: Population) -> Constants:
        neuron = population.neuron
        floor = -POTENTIAL_MAX if neuron.floor is None else neuron.floor
        dynamics = neuron.leak, neuron.threshold, neuron.decay, neuron.gain, neuron.rest, floor, neuron.subtracts
        return Constants(*dynamics, self._stage.limit(population), self._chip_rounding)
