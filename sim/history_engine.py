"""The native engine for event streams, by masked summation: it adds the weight rows of the inputs that fired.

So its work follows the number of spikes. Its plain twin is `reference.trace`, on the spikes as a dense array.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.network import Chain, Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.removal import with_zeros_for
from spikeloom.conversion.stages.histories import HISTORY_SPIKES, HistoryGather
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.graphs.events.queries import Queries
from spikeloom.kernels.compiling import specialised, subroutine, thorough_kernel
from spikeloom.kernels.lanes import LANES, add_up, as_mask, convert, load, padded, store, where
from spikeloom.kernels.records import Records, as_records, recall
from spikeloom.sim.firing import (
    AFTER,
    BEFORE,
    STANDS_FOR,
    EngineConstants,
    EngineState,
    engine_constants,
    fire,
    new_state,
)
from spikeloom.sim.native import native_runner
from spikeloom.sim.projection import STEP


class EngineLayer(NamedTuple):
    """A layer's int32 `weights` `[in, out]`, its neurons, and working memory for one query."""

    weights: Array
    bias: Array
    neuron: EngineConstants
    state: EngineState
    currents: Array
    bits: Array
    violations: Array


class HistoryEngine:
    """Scores queries on one thread. Any network but a plain stack of stock neurons takes a slower, general runner."""

    def __init__(self, network: Network) -> None:
        assert network.chain
        assert isinstance(network.chain.gather, HistoryGather)
        self._chain = network.chain
        self._gather = network.chain.gather
        stage = self._chain.neurons
        self._general = None if stage.is_stock and _is_stack(self._chain) else native_runner(stage)
        self._extents = {population.name: Extent() for population in stage.populations}
        if not self._general:
            self._prepare_kernel(stage)

    def _prepare_kernel(self, stage: SpikingStage) -> None:
        self._layers = tuple(
            _engine_layer(stage, population, () if depth else self._gather.removed)
            for depth, population in enumerate(stage.populations)
        )
        readout = self._chain.readout
        planes = np.broadcast_to(readout.weights, (stage.steps, *readout.weights.shape[1:]))
        places = np.arange(stage.steps, dtype=np.int32).reshape(1, -1, 1)
        self._network = (
            as_records(self._layers),
            _visits(stage.steps),
            places,
            np.pad(planes.swapaxes(1, 2), ((0, 0), (0, 0), (0, -planes.shape[1] % LANES))).astype(np.int32, "C"),
            readout.bias,
        )
        self._run = specialised(_run_queries, np.zeros((1, 1, 1), np.int16), *self._network, np.zeros((1, 1), np.int64))

    def logits(self, spikes: Array) -> Array:
        """Return int64 logits `[queries, outputs]`, for spikes as `Histories.advance` gives them."""
        readout = self._chain.readout
        logits = np.empty((len(spikes), len(readout.bias)), np.int64)
        if not self._general:
            self._run(np.ascontiguousarray(spikes, np.int16), *self._network, logits)
        elif len(spikes):
            record = self._general.run({HISTORY_SPIKES: self._gather.dense(spikes)})
            self._extents = {name: extent + record.extents[name] for name, extent in self._extents.items()}
            logits = readout.read(record.spikes[readout.source])
        return logits

    @property
    def violations(self) -> int:
        """The number of currents so far that were out of range."""
        if self._general:
            return sum(extent.violations for extent in self._extents.values())
        total = 0
        for layer in self._layers:
            total += layer.violations.item()
        return total

    def extents(self) -> dict[str, Extent]:
        """Return each population's range over all queries so far."""
        if self._general:
            return self._extents
        return {
            name: Extent(int(layer.state.lowest.min()), int(layer.state.highest.max()), int(layer.violations[0]))
            for name, layer in zip(self._extents, self._layers, strict=True)
        }


def query_logits(network: Network, queries: Queries) -> Array:
    """Return real logits `[queries, outputs]`, holding the spikes of only a few queries at a time."""
    return queries.map(lambda spikes: HistoryEngine(network).logits(spikes)) * network.scale


def _is_stack(chain: Chain) -> bool:
    names = [HISTORY_SPIKES, *(population.name for population in chain.neurons.populations)]
    read = [projection.source for population in chain.neurons.populations for projection in population.projections]
    return [*read, chain.readout.source] == names


def _visits(steps: int) -> Array:
    """List one query's steps as `fire` takes them. It starts from the resting state in row 0, then uses row 1."""
    visits = np.zeros((steps, 5), np.uint32)
    visits[:, STEP] = np.arange(steps)
    visits[1:, BEFORE] = 1
    visits[:, [AFTER, STANDS_FOR]] = 1
    return visits


def _engine_layer(stage: SpikingStage, population: Population, removed_inputs: tuple[int, ...]) -> EngineLayer:
    projection = population.projections[0]
    channels = padded(population.channels)
    whole = with_zeros_for(projection.weights, removed_inputs).T.astype(np.int32) << projection.exponent
    weights = aligned_zeros((padded(len(whole)), channels), np.int32)
    weights[: len(whole), : population.channels] = whole
    return EngineLayer(
        weights=weights,
        bias=np.pad(population.bias, (0, channels - population.channels)),
        neuron=engine_constants(stage, population),
        state=new_state(0, 1, channels),
        currents=aligned_zeros((1, stage.steps, channels), np.int32),
        bits=np.zeros((1, stage.steps, 1, channels // LANES), np.uint16),
        violations=np.zeros(1, np.int64),
    )


@thorough_kernel
def _run_queries(
    spikes: Array, layers: Records[EngineLayer], visits: Array, places: Array, planes: Array, bias: Array, logits: Array
) -> None:
    for query in range(len(spikes)):
        bits = recall(layers, 0).bits
        for depth in range(len(layers.memory)):
            layer = recall(layers, depth)
            for step in range(len(visits)):
                if depth:
                    _add_fired_rows(bits[0, step, 0], layer, step)
                else:
                    _add_listed_rows(spikes[query, step], layer, step)
            beyond = fire(layer.bias, layer.neuron, visits, layer.currents, places, layer.state, layer.bits)
            layer.violations[0] += beyond
            bits = layer.bits
        _read_out(bits, planes, bias, logits[query])


@subroutine
def _add_listed_rows(channels: Array, layer: EngineLayer, step: int) -> None:
    """Sum the weight rows of the listed input channels, two vectors at a time to halve the passes."""
    width = len(layer.bias)
    for at in range(0, width, 2 * LANES):
        second = min(at + LANES, width - LANES)
        total = convert(0, np.int32)
        second_total = total
        for channel in channels:
            if channel < 0:
                break
            total = total + load(layer.weights, (channel, at))
            second_total = second_total + load(layer.weights, (channel, second))
        store(layer.currents, (0, step, at), total)
        store(layer.currents, (0, step, second), second_total)


@subroutine
def _add_fired_rows(fired: Array, layer: EngineLayer, step: int) -> None:
    """Sum the weight rows of the inputs whose bits are set in `fired`."""
    width = len(layer.bias)
    for at in range(0, width, 2 * LANES):
        second = min(at + LANES, width - LANES)
        total = convert(0, np.int32)
        second_total = total
        for first in range(0, len(fired), 4):
            word = _word(fired, first)
            while word:
                channel = first * LANES + trailing_zeros(word)
                total = total + load(layer.weights, (channel, at))
                second_total = second_total + load(layer.weights, (channel, second))
                word &= word - 1
        store(layer.currents, (0, step, at), total)
        store(layer.currents, (0, step, second), second_total)


@subroutine
def _read_out(bits: Array, planes: Array, bias: Array, logits: Array) -> None:
    """Sum the weights `[steps, outputs, channels]` of the neurons that fired. A padding neuron's are zero."""
    for output in range(len(logits)):
        total = convert(0, np.int32)
        for step in range(len(planes)):
            for block in range(planes.shape[2] // LANES):
                weights = load(planes, (step, output, block * LANES))
                total = where(as_mask(bits[0, step, 0, block]), total + weights, total)
        logits[output] = bias[output] + add_up(total)


@subroutine
def _word(fired: Array, first: int) -> int:
    """Join the spike bits of up to four vectors into one 64-bit word."""
    word = 0
    for block in range(first, min(first + 4, len(fired))):
        word |= int(np.int64(fired[block]) << (block - first) * LANES)
    return word
