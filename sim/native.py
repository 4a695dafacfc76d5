"""The native engine, which runs a spiking stage in compiled integer kernels. Its plain twin is `reference.py`."""

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array, read_only
from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.network import Chain
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.source import FeatureTable
from spikeloom.kernels.integer_product import pack_weights, pad_weights
from spikeloom.kernels.lanes import LANES, WIDE
from spikeloom.kernels.records import as_records
from spikeloom.sim.firing import EngineState, engine_constants, new_state
from spikeloom.sim.kernels import plan_visits, run_population, unpack
from spikeloom.sim.native_traces import NativeTraces
from spikeloom.sim.projection import BITS, FEATURES, VALUES, Signal, Synapses, Tile, new_tile
from spikeloom.sim.reference import Reference

_UNREAD = Signal(
    kind=VALUES,
    values=read_only(np.zeros((1, 1, 1, 1), np.int16)),
    bits=np.zeros((1, 1, 1, 1), np.uint32),
    features=read_only(np.zeros((1, 1, 1), np.int8)),
    rows=read_only(np.zeros((1, 1), np.int8)),
    trees=np.zeros((1, 1, 1), np.int32),
    first=0,
    group=1,
    takes_max=False,
)


class _Engine:
    """The packed weights of a stage. Several threads may run it at once, each with its own working memory."""

    def __init__(self, stage: SpikingStage, read_in_pairs: Collection[str] = ()) -> None:
        self._stage = stage
        self._threads = threading.local()
        self._plans = [
            (
                population,
                as_records([self._synapses(population, p, p.source in read_in_pairs) for p in population.projections]),
                np.pad(population.bias, (0, -population.channels % LANES)),
                engine_constants(stage, population),
            )
            for population in stage.populations
        ]

    def _run(self, signals: dict[str, Signal], quiet: Array, kept: Sequence[Population]) -> Record:
        """Run all populations, and record those `kept`. `quiet` has each sample's steps before its first input."""
        steps = self._stage.steps
        record = Record({})
        visits = plan_visits(quiet, steps)
        for (population, synapses, bias, constants), (tile, state) in zip(self._plans, self._memory(), strict=True):
            sources = as_records([self._pooled(signals[p.source], population, p) for p in population.projections])
            words = np.empty((len(quiet) + 1, steps, population.slots, -(-len(bias) // WIDE)), np.uint32)
            bits = words.view(np.uint16)
            for counts_violations in False, True:  # they are rare, and counting them is slow
                beyond = run_population(
                    sources, synapses, bias, constants, visits, counts_violations, tile, state, bits
                )
                low, high = min(state.lowest.tolist()), max(state.highest.tolist())
                if beyond or max(-low, high) <= constants.limit:
                    break
            signals[population.name] = _UNREAD._replace(kind=BITS, bits=words)
            record.extents[population.name] = Extent(max(low, -POTENTIAL_MAX), min(high, POTENTIAL_MAX), beyond)
        for population in kept:
            spikes = np.empty((steps, len(quiet), population.slots, population.channels), np.uint8)
            unpack(signals[population.name].bits.view(np.uint16), quiet, spikes)
            record.spikes[population.name] = spikes
        return record

    def _memory(self) -> list[tuple[Tile, EngineState]]:
        """Return this thread's working memory for each population."""
        if not hasattr(self._threads, "memory"):
            self._threads.memory = [
                (new_tile(population), new_state(self._stage.steps, population.slots, len(bias)))
                for population, _, bias, _ in self._plans
            ]
        memory: list[tuple[Tile, EngineState]] = self._threads.memory
        return memory

    def _pooled(self, signal: Signal, population: Population, projection: Projection) -> Signal:
        return signal._replace(group=signal.group * self._stage.fan_in(population, projection))

    def _synapses(self, population: Population, projection: Projection, is_read_in_pairs: bool) -> Synapses:
        peak = FEATURE_PEAK if is_read_in_pairs else self._stage.peak(population, projection)
        packed = pack_weights(pad_weights(projection.weights), peak, self._stage.is_graded(projection.source))
        return Synapses(packed, projection.exponent)


class Native(_Engine, Runner):
    """Runs a stage of stock neurons on dense inputs, and keeps every population's spikes."""

    is_thread_safe = True

    def run(self, inputs: Mapping[str, Array]) -> Record:
        signals, samples = {}, inputs[self._stage.inputs[0].name].shape[1]
        for signal in self._stage.inputs:
            shape = self._stage.steps, samples, signal.slots, signal.channels
            values = np.ascontiguousarray(inputs[signal.name], np.int16).reshape(shape)
            signals[signal.name] = _UNREAD._replace(values=read_only(values))
        return self._run(signals, np.zeros(samples, np.int64), self._stage.populations)

    def resume(self, inputs: Mapping[str, Array], states: Mapping[str, Any]) -> Record:
        return Reference(self._stage).resume(inputs, states)  # the kernels keep no state


def native_runner(stage: SpikingStage) -> Runner:
    """Return the compiled runner, or the NumPy one for neurons that have no kernel."""
    if stage.has_traces:
        return NativeTraces(stage)
    return Native(stage) if stage.is_stock else Reference(stage)


class NativeTrees(_Engine):
    """Runs sampled trees, gathering features on the fly and skipping the steps before each node appears."""

    def __init__(self, chain: Chain) -> None:
        assert isinstance(chain.gather, TreeGather)
        self._gather = chain.gather
        self._layout = chain.gather.layout()
        self._kept = [population for population in chain.neurons.populations if population.name == chain.readout.source]
        read_in_pairs = [name for name, span in self._layout.items() if span.group == 2]
        super().__init__(chain.neurons, read_in_pairs)

    def run(self, source: FeatureTable, nodes: Array, keep_all: bool = False) -> Record:
        """Run the trees of `nodes`. With `keep_all`, keep every population's spikes, for verification."""
        gather = self._gather
        trees = gather.rows(source, nodes).swapaxes(0, 1)
        source = gather.read(source)
        read = _UNREAD._replace(
            kind=FEATURES,
            features=source.slot_features,
            rows=source.slot_features.reshape(-1, source.channels),
            trees=trees,
            takes_max=gather.takes_max,
        )
        signals = {name: read._replace(first=span.first, group=span.group) for name, span in self._layout.items()}
        quiet = np.minimum(source.arrival[nodes], gather.steps).astype(np.int64)
        kept = self._stage.populations if keep_all else self._kept
        return self._run(signals, quiet, kept)
