"""Running a whole network, batch after batch, with a back end for its spiking stages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array, keep_freed_memory
from spikeloom.base.threads import parallel_map
from spikeloom.conversion.graph_stages import FEATURES, Aggregate, Encode, Project
from spikeloom.conversion.network import Network, Readout, SpikingStage, TreeGather
from spikeloom.conversion.ranges import Extent
from spikeloom.sim import graph_host, host
from spikeloom.sim.native import Native
from spikeloom.sim.record import Backend

_BATCH_BYTES = 6_000_000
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
    """Logits and extents from the native engine. It keeps no spikes, and so is faster than `execute`."""
    if network.reads_whole_graph:
        (batch,) = execute(network, source, covering(network, source, nodes)[0])
        return batch.logits[nodes], batch.extents
    tree, stage, readout = network.stages
    assert isinstance(tree, TreeGather)
    assert isinstance(stage, SpikingStage)
    assert isinstance(readout, Readout)
    order, engine, size = by_arrival(source, nodes), Native(stage), _batch_size({stage: 1})

    def score(part: Array) -> tuple[Array, dict[str, Extent]]:
        quiet = min(int(source.arrival[part[0]]), tree.steps)
        record = engine.run(host.gather(tree, source, host.sample(tree, source.graph, part), quiet), quiet)
        return host.read_out(readout, record.spikes[readout.source]), record.extents

    def parts(rest: Array) -> Iterator[Array]:
        while len(rest):
            live_steps = max(tree.steps - int(source.arrival[rest[0]]), tree.steps // 4, 1)
            part, rest = np.split(rest, [size * tree.steps // live_steps])
            yield part

    keep_freed_memory()
    logits: list[Array] = []
    extents: dict[str, Extent] = {}
    for some_logits, some_extents in parallel_map(score, parts(nodes[order])):
        logits.append(some_logits)
        add_extents(extents, some_extents)
    return np.concatenate(logits)[np.argsort(order)], extents


def by_arrival(source: host.Source, nodes: Array) -> Array:
    """The order in which `nodes` run fastest: a batch skips the steps before its first node exists."""
    return np.argsort(source.arrival[nodes], kind="stable")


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
