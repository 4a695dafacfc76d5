"""Running a whole network, batch after batch, with a back end for its spiking stages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array, keep_freed_memory
from spikeloom.base.threads import parallel_map, thread_count
from spikeloom.conversion.graph_stages import FEATURES, Aggregate, Encode, Project
from spikeloom.conversion.network import Network, Readout, SpikingStage, TreeGather
from spikeloom.conversion.ranges import Extent
from spikeloom.sim import graph_host, host
from spikeloom.sim.native import Native, NativeTrees
from spikeloom.sim.record import Backend

_BATCH_BYTES = 6_000_000
_STREAMED_BATCHES = 48
TREES = "trees"


@dataclass(frozen=True)
class Batch:
    """Every signal of some nodes, their int64 logits, and the extents that the back end could see."""

    nodes: Array
    signals: dict[str, Array]
    extents: dict[str, Extent]
    logits: Array


def native_backends(network: Network, chip_rounding: bool = False) -> dict[SpikingStage, Backend]:
    return {stage: Native(stage, chip_rounding) for stage in network.spiking_stages}


def covering(network: Network, source: host.Source, nodes: Array) -> tuple[Array, Array]:
    """The nodes that must run for `nodes` to be scored, and the places of `nodes` among them."""
    return (np.arange(len(source.graph.ids)), nodes) if network.reads_whole_graph else (nodes, np.arange(len(nodes)))


def execute(
    network: Network,
    source: host.Source,
    nodes: Array,
    backends: Mapping[SpikingStage, Backend] | None = None,
    synapses: graph_host.Synapses | None = None,
) -> Iterator[Batch]:
    """Stream `nodes`, as `covering` gave them, through the network: natively, unless `backends` names others."""
    backends = backends or native_backends(network)
    if network.reads_whole_graph:
        return iter([run_batch(network, source, backends, nodes, synapses)])
    size = _batch_size({stage: backend.width for stage, backend in backends.items()})
    parts = (nodes[start : start + size] for start in range(0, len(nodes), size))
    run = partial(run_batch, network, source, backends)
    is_native = all(isinstance(backend, Native) for backend in backends.values())
    return parallel_map(run, parts) if is_native else map(run, parts)


def classify(network: Network, source: host.Source, nodes: Array) -> tuple[Array, dict[str, Extent]]:
    """Logits and extents from the native engine."""
    if network.reads_whole_graph:
        (batch,) = execute(network, source, covering(network, source, nodes)[0])
        return batch.logits[nodes], batch.extents
    logits: list[Array] = []
    extents: dict[str, Extent] = {}
    distinct, places = np.unique(nodes, return_inverse=True)  # in this order they lie in memory
    for batch in stream(network, source, distinct):
        logits.append(batch.logits)
        add_extents(extents, batch.extents)
    return np.concatenate(logits)[places], extents


def stream(network: Network, source: host.Source, nodes: Array) -> Iterator[Batch]:
    """Trees through the native engine. Only the readout's signal is kept, so this is faster than `execute`."""
    tree, stage, readout = network.stages
    assert isinstance(tree, TreeGather)
    assert isinstance(stage, SpikingStage)
    assert isinstance(readout, Readout)
    engine = NativeTrees(tree, stage)

    def score(part: Array) -> Batch:
        record = engine.run(source, part)
        return Batch(part, record.spikes, record.extents, host.read_out(readout, record.spikes[readout.source]))

    keep_freed_memory()
    return parallel_map(score, _shrinking_parts(nodes, _batch_size({stage: 1})))


def _shrinking_parts(nodes: Array, least: int) -> Iterator[Array]:
    """Large parts spare calls from Python, and small last ones let the threads finish together."""
    while len(nodes):
        size = min(max(len(nodes) // (2 * thread_count()), 4 * least), _STREAMED_BATCHES * least)
        yield nodes[:size]
        nodes = nodes[size:]


def add_extents(totals: dict[str, Extent], more: Mapping[str, Extent]) -> None:
    for name, extent in more.items():
        totals[name] = totals.get(name, Extent()) + extent


def _batch_size(widths: Mapping[SpikingStage, int]) -> int:
    width = max(widths.values())
    values = sum(stage.steps * s.slots * s.channels for stage in widths for s in stage.signals.values())
    return max(_BATCH_BYTES // (2 * values * width), 1) * width


def run_batch(
    network: Network,
    source: host.Source,
    backends: Mapping[SpikingStage, Backend],
    nodes: Array,
    synapses: graph_host.Synapses | None = None,
) -> Batch:
    signals: dict[str, Any] = {FEATURES: source.features}
    extents: dict[str, Extent] = {}
    for stage in network.stages:
        match stage:
            case TreeGather():
                signals[TREES] = host.sample(stage, source.graph, nodes)
                signals |= host.gather(stage, source, signals[TREES])
            case SpikingStage():
                record = backends[stage].run(signals)
                signals |= record.spikes
                extents |= record.extents
            case Readout():
                logits = host.read_out(stage, signals[stage.source])
            case Project():
                signals[stage.name] = graph_host.project(stage, signals[stage.source])
            case Encode():
                signals[stage.name] = graph_host.encode(stage, signals[stage.source], source.graph.keys)
            case Aggregate():
                attention = graph_host.Attention(signals[stage.spikes], source.graph.links)
                logits = signals[stage.name] = graph_host.aggregate(stage, signals[stage.source], attention, synapses)
    return Batch(nodes, signals, extents, logits)
