"""The usual first layer for many trees, all in int16. A matrix multiplies each node of a tree once at each step.

Sums in int16 may wrap around, by a multiple of 2^16. So a result is right if its size, and a bound on the size of the
right one, add up to less than that. What cannot be proved right in this way is left to the general engine.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.network import Chain
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stages.trees import Span, TreeGather
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.source import Source
from spikeloom.kernels.integer_product import HAS_BYTE_PRODUCT
from spikeloom.kernels.lanes import WIDE
from spikeloom.kernels.records import as_records
from spikeloom.kernels.short_product import SPARE_ROWS, can_pack, pack_short
from spikeloom.sim.first_layer_kernel import MOST_TAPS, Matrix, ShortNeurons, TreeMemory, fire_first_layer

_FEWEST_VISITS = 100_000  # a smaller job would not repay compiling the kernel
_MOST_VALUES_IN_A_TREE = 2_000_000  # or its products would not stay in the cache
_WRAP = 2**16


class FirstSpikes(NamedTuple):
    """`words` are as a `Signal`'s bits."""

    words: Array
    extent: Extent


def is_worthwhile(chain: Chain, source: Source, nodes: Array) -> bool:
    """Whether the network can use it, and these nodes are many enough."""
    visits = int(np.maximum(chain.neurons.steps - source.arrival[nodes].astype(np.int64), 0).sum())
    return visits >= _FEWEST_VISITS and is_usable(chain)


def is_usable(chain: Chain) -> bool:
    """Whether the network's first layer has this form, and the processor has the instructions."""
    assert isinstance(chain.gather, TreeGather)
    stage = chain.neurons
    if chain.gather.takes_max or not HAS_BYTE_PRODUCT:
        return False
    populations = _first_layer(stage)
    slots = max(span.first + span.slots * span.group for span in chain.gather.layout().values())
    return (
        len({population.channels for population in populations}) == 1
        and stage.steps * slots * populations[0].channels <= _MOST_VALUES_IN_A_TREE
        and all(_is_usual(stage, population) for population in populations)
    )


class FirstLayer:
    def __init__(self, chain: Chain, source: Source) -> None:
        assert isinstance(chain.gather, TreeGather)
        self._source = chain.gather.read(source)
        self._stage = chain.neurons
        self._layout = chain.gather.layout()
        self._populations = _first_layer(self._stage)
        self._width = _padded(self._populations[0].channels)
        self._matrices: dict[bytes, Matrix] = {}
        self._bounds: dict[bytes, float] = {}
        readers: dict[bytes, list[tuple[Population, Projection]]] = {}
        for population in self._populations:
            for projection in population.projections:
                readers.setdefault(_key(projection), []).append((population, projection))
        for alike in readers.values():
            self._add_matrix(alike[0][1], [self._span(*reader) for reader in alike])
        self._neurons = [self._short_neurons(population) for population in self._populations]

    def fire(self, trees: Array, quiet: Array) -> Mapping[str, FirstSpikes]:
        """By population, for `trees` `[samples, steps, slots]` with so many `quiet` steps each.

        One that may have wrapped around is left out. So is one that passes its limit, as that must be counted.
        """
        steps = self._stage.steps
        matrices = {key: matrix._replace(extremes=_no_extremes()) for key, matrix in self._matrices.items()}
        neurons = [
            blank._replace(
                states=aligned_zeros((steps, MOST_TAPS, self._width), np.int16),
                extremes=_no_extremes(),
                words=np.empty((len(quiet) + 1, steps, len(blank.columns), self._width // WIDE), np.uint32),
            )
            for blank in self._neurons
        ]
        source = self._source
        rows = source.features.reshape(-1, source.channels)
        records = as_records(list(matrices.values())), as_records(neurons)
        fire_first_layer(rows, len(source.ids), trees, quiet, *records, self._new_memory())

        peaks = {key: _extent(matrix.extremes).peak for key, matrix in matrices.items()}
        if any(peaks[key] + self._bounds[key] >= _WRAP for key in peaks):
            return {}
        fired = {}
        for population, own in zip(self._populations, neurons, strict=True):
            extent = _extent(np.append(own.extremes, own.bias) if quiet.any() else own.extremes)
            terms = (self._span(population, each).group * peaks[_key(each)] for each in population.projections)
            is_right = extent.peak + population.largest_bias + sum(terms) < _WRAP
            if is_right and extent.peak <= self._stage.limit(population):
                fired[population.name] = FirstSpikes(own.words, extent)
        return fired

    def _span(self, population: Population, projection: Projection) -> Span:
        span = self._layout[projection.source]
        return span._replace(group=span.group * self._stage.fan_in(population, projection), slots=population.slots)

    def _add_matrix(self, projection: Projection, spans: Sequence[Span]) -> None:
        first = min(span.first for span in spans)
        slots = max(span.first + span.slots * span.group for span in spans) - first
        packed = pack_short(projection.weights, projection.exponent, self._stage.is_graded(projection.source))
        self._matrices[_key(projection)] = Matrix(packed, first, slots, self._columns(), _no_extremes())
        # No product of two vectors is larger than that of their lengths.
        length = float(np.linalg.norm(projection.weights.astype(np.float64), axis=1).max())
        self._bounds[_key(projection)] = length * 2**projection.exponent * self._source.longest_row

    def _columns(self) -> int:
        return sum(matrix.slots for matrix in self._matrices.values())

    def _short_neurons(self, population: Population) -> ShortNeurons:
        """Its memory is still to be set."""
        columns = []
        for projection in population.projections:
            first, group, slots = self._span(population, projection)
            matrix = self._matrices[_key(projection)]
            columns.append(matrix.column + first - matrix.first + np.arange(slots * group).reshape(slots, group))
        neuron = population.neuron
        assert isinstance(neuron, StockNeuron)
        unset = np.zeros(0)
        return ShortNeurons(
            bias=np.pad(population.bias, (0, self._width - population.channels)).astype(np.int16),
            schedule=neuron.whole_schedule(self._stage.steps).astype(np.int16),
            taps=np.pad(np.array(neuron.taps, np.int16), (0, MOST_TAPS - len(neuron.taps))),
            columns=np.hstack(columns).astype(np.uint32),
            states=unset,
            extremes=unset,
            words=unset,
        )

    def _new_memory(self) -> TreeMemory:
        steps = self._stage.steps
        rows = steps * self._columns() + SPARE_ROWS
        inputs = aligned_zeros((rows, _padded(self._source.channels) // 2), np.int32)
        inputs.view(np.int8).fill(next(iter(self._matrices.values())).weights.zero)  # so that spare rows give zero
        return TreeMemory(
            listed=np.zeros(rows, np.int64),
            seen=np.zeros((256, 2), np.int64),
            inputs=inputs,
            products=aligned_zeros((rows, self._width), np.int16),
            places=np.empty((steps, self._columns()), np.uint32),
            currents=aligned_zeros((steps, self._width), np.int16),
        )


def _first_layer(stage: SpikingStage) -> list[Population]:
    inputs = {signal.name for signal in stage.inputs}
    return [p for p in stage.populations if any(projection.source in inputs for projection in p.projections)]


def _is_usual(stage: SpikingStage, population: Population) -> bool:
    neuron = population.neuron
    if not isinstance(neuron, StockNeuron) or neuron.has_memory or len(neuron.taps) > MOST_TAPS:
        return False
    inputs = {signal.name for signal in stage.inputs}
    is_graded = stage.inputs[0].graded
    return population.largest_bias <= stage.limit(population) and all(
        each.source in inputs and can_pack(each.weights, FEATURE_PEAK if is_graded else 1, is_graded)
        for each in population.projections
    )


def _key(projection: Projection) -> bytes:
    return projection.weights.tobytes() + bytes([projection.exponent])


def _padded(channels: int) -> int:
    return channels + -channels % WIDE


def _no_extremes() -> Array:
    return np.zeros((2, WIDE), np.int16)


def _extent(values: Array) -> Extent:
    return Extent(int(values.min()), int(values.max()))
