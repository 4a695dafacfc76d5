"""The first layer for many trees at once. Each (snapshot, node) is projected once, into a table.

A slot then adds up rows. The table and the neurons are int16, which a bound on the table's values proves to be enough.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.base.threads import in_ranges
from spikeloom.conversion.network import Chain
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stages.trees import Span, TreeGather
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.sampler import hop_starts
from spikeloom.graphs.source import Source
from spikeloom.kernels.integer_product import NARROW_ROWS, pack_weights, pad_weights
from spikeloom.kernels.lanes import WIDE
from spikeloom.sim.table_kernels import MOST_TAPS, TILE_ROWS, SlotReads, TableNeurons, fire_from_table, project_rows

_MOST_BYTES = 400_000_000
_FEWEST_VISITS = 20_000  # a smaller job is too short to gain
_DISTINCT_SHARE = 0.4  # about that of a tree's slots which need a product of their own, without a table
_ROWS_IN_A_TASK = 16_384


class FirstSpikes(NamedTuple):
    """`words` are as a `Signal`'s bits."""

    words: Array
    extent: Extent


def is_worthwhile(chain: Chain, source: Source, nodes: Array) -> bool:
    """Whether the first layer can be read from a table, and these nodes' trees read each of its rows often enough."""
    assert isinstance(chain.gather, TreeGather)
    stage = chain.neurons
    populations = _first_layer(stage)
    if chain.gather.takes_max or not all(_suits_a_table(stage, population) for population in populations):
        return False
    source = chain.gather.read(source)
    visits = int(np.maximum(stage.steps - source.arrival[nodes].astype(np.int64), 0).sum())
    if visits < _FEWEST_VISITS:
        return False
    matrices = _distinct_matrices(populations)
    rows = int(np.count_nonzero(source.is_live))
    fits = 2 * rows * sum(_width(len(matrix.weights)) for matrix in matrices) <= _MOST_BYTES
    return fits and _DISTINCT_SHARE * visits * hop_starts(chain.gather.fanouts)[-1] > rows * len(matrices)


class FeatureTable:
    """Attributes:
    is_exact: No tree's current can pass 16 bits. Otherwise the table must not be used.
    """

    def __init__(self, chain: Chain, source: Source) -> None:
        assert isinstance(chain.gather, TreeGather)
        source = chain.gather.read(source)
        self._stage = chain.neurons
        self._layout = chain.gather.layout()
        self._populations = _first_layer(self._stage)
        matrices = _distinct_matrices(self._populations)
        starts = np.cumsum([0, *(_width(len(matrix.weights)) for matrix in matrices)])
        self._columns = {_key(matrix): int(start) for matrix, start in zip(matrices, starts, strict=False)}
        # Row 0 is that of a node with no features.
        self._rows = (source.is_live.cumsum(dtype=np.uint32) * source.is_live.ravel()).reshape(source.is_live.shape)
        self._table, peaks = _project(source, matrices, is_signed=self._stage.inputs[0].graded)
        self._neurons = {population: self._table_neurons(population) for population in self._populations}
        steps = self._stage.steps
        self.is_exact = all(self._bound(p, peaks) <= p.neuron.limit(steps, p.largest_bias) for p in self._populations)

    def fire(self, trees: Array, quiet: Array) -> Mapping[str, FirstSpikes]:
        """By population, for `trees` `[samples, steps, slots]` with so many `quiet` steps each.

        A population that passes its limit is left out, for the general engine to count how often.
        """
        fired = {}
        for population, (reads, neurons) in self._neurons.items():
            width = len(neurons.bias)
            words = np.empty((len(quiet) + 1, self._stage.steps, population.slots, width // WIDE), np.uint32)
            currents = aligned_zeros((self._stage.steps, width), np.int16)
            states = aligned_zeros((self._stage.steps, MOST_TAPS, width), np.int16)
            places = np.empty((2, self._stage.steps, reads.members.shape[1]), np.uint32)
            extremes = np.zeros((2, WIDE), np.int16)
            fire_from_table(
                self._table, self._rows, trees, quiet, reads, neurons, places, currents, states, extremes, words
            )
            seen = np.append(extremes, neurons.bias) if quiet.any() else extremes
            extent = Extent(int(seen.min()), int(seen.max()))
            if extent.peak <= self._stage.limit(population):
                fired[population.name] = FirstSpikes(words, extent)
        return fired

    def _span(self, population: Population, projection: Projection) -> Span:
        span = self._layout[projection.source]
        return span._replace(group=span.group * self._stage.fan_in(population, projection), slots=population.slots)

    def _table_neurons(self, population: Population) -> tuple[SlotReads, TableNeurons]:
        members = []
        columns = []
        for projection in population.projections:
            first, group, slots = self._span(population, projection)
            members.append(first + np.arange(slots * group).reshape(slots, group))
            columns += [self._columns[_key(projection)]] * group
        neuron = population.neuron
        assert isinstance(neuron, StockNeuron)
        width = _width(population.channels)
        neurons = TableNeurons(
            bias=np.pad(population.bias, (0, width - population.channels)).astype(np.int16),
            schedule=neuron.whole_schedule(self._stage.steps).astype(np.int16),
            taps=np.pad(np.array(neuron.taps, np.int16), (0, MOST_TAPS - len(neuron.taps))),
        )
        return SlotReads(np.hstack(members).astype(np.uint32), np.array(columns, np.uint32)), neurons

    def _bound(self, population: Population, peaks: Array) -> int:
        sizes = np.abs(population.bias.astype(np.int64))
        for projection in population.projections:
            first = self._columns[_key(projection)]
            sizes += self._span(population, projection).group * peaks[first : first + population.channels]
        return int(sizes.max())


def _first_layer(stage: SpikingStage) -> list[Population]:
    inputs = {signal.name for signal in stage.inputs}
    return [p for p in stage.populations if any(projection.source in inputs for projection in p.projections)]


def _suits_a_table(stage: SpikingStage, population: Population) -> bool:
    neuron = population.neuron
    reads_only_inputs = {p.source for p in population.projections} <= {signal.name for signal in stage.inputs}
    return (
        reads_only_inputs
        and isinstance(neuron, StockNeuron)
        and not neuron.has_memory
        and len(neuron.taps) <= MOST_TAPS
    )


def _key(projection: Projection) -> tuple[bytes, int]:
    return projection.weights.tobytes(), projection.exponent


def _distinct_matrices(populations: Sequence[Population]) -> list[Projection]:
    return list({_key(p): p for population in populations for p in population.projections}.values())


def _width(channels: int) -> int:
    return channels + -channels % WIDE


def _project(source: Source, matrices: Sequence[Projection], is_signed: bool) -> tuple[Array, Array]:
    """The table, with the matrices side by side, and the largest size in each of its columns."""
    padded = [np.pad(matrix.weights, ((0, -len(matrix.weights) % WIDE), (0, 0))) for matrix in matrices]
    exponents = np.repeat([matrix.exponent for matrix in matrices], [*map(len, padded)]).astype(np.int32)
    packed = pack_weights(pad_weights(np.vstack(padded)), FEATURE_PEAK if is_signed else 1, is_signed)
    listed = np.flatnonzero(source.is_live)
    features = source.features.reshape(-1, source.channels)
    table = aligned_zeros((len(listed) + 1, len(exponents)), np.int16)

    def project(first: int, last: int) -> Array:
        rows = TILE_ROWS + NARROW_ROWS
        inputs = aligned_zeros((rows, _width(source.channels)), np.int8 if packed.takes_bytes else np.int16)
        sums = aligned_zeros((rows, len(exponents)), np.int32)
        peaks = np.zeros(len(exponents), np.int32)
        project_rows(features, listed[first:last], packed, exponents, inputs, sums, peaks, table[first + 1 :])
        return peaks

    return table, np.max(in_ranges(project, len(listed), _ROWS_IN_A_TASK), 0).astype(np.int64)
