"""Runs a whole network, batch after batch, with a runner for each of its spiking stages."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array, keep_freed_memory
from spikeloom.base.threads import parallel_map, thread_count
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.removal import with_zeros_for
from spikeloom.conversion.stages.histories import HistoryGather
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import FEATURES, LOGITS, Batch, Runner, SparseProduct
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.source import NetworkInputs
from spikeloom.sim.history_engine import HistoryEngine
from spikeloom.sim.native import NativeTrees, native_runner

_BATCH_BYTES = 6_000_000
_STREAMED_BATCHES = 48

Scorer = Callable[[Array], Batch]


def native_runners(network: Network) -> dict[SpikingStage, Runner]:
    return {stage: native_runner(stage) for stage in network.spiking_stages}


def covering(network: Network, source: NetworkInputs, nodes: Array) -> tuple[Array, Array]:
    """Return the nodes that must run for `nodes` to be scored, and the positions of `nodes` among them."""
    if network.reads_whole_graph:
        return np.arange(len(source.ids)), nodes
    return nodes, np.arange(len(nodes))


def run_batch(
    network: Network,
    source: NetworkInputs,
    runners: Mapping[SpikingStage, Runner],
    nodes: Array,
    sparse_product: SparseProduct | None = None,
) -> Batch:
    batch = Batch(source, nodes, runners, sparse_product, {FEATURES: source.features})
    for stage in network.stages:
        stage.run(batch)
    return batch


def execute(
    network: Network,
    source: NetworkInputs,
    nodes: Array,
    runners: Mapping[SpikingStage, Runner] | None = None,
    sparse_product: SparseProduct | None = None,
) -> Iterator[Batch]:
    """Run `nodes`, as `covering` gave them, and keep every signal. The runners are native unless given."""
    runners = runners or native_runners(network)
    run = partial(run_batch, network, source, runners, sparse_product=sparse_product)
    parts = in_batches(network, nodes, runners)
    if len(parts) > 1 and all(runner.is_thread_safe for runner in runners.values()):
        return parallel_map(run, parts)
    return map(run, parts)


def in_batches(network: Network, nodes: Array, runners: Mapping[SpikingStage, Runner]) -> list[Array]:
    """Split `nodes` into batches whose size suits the runners, and whose signals take little memory."""
    if network.reads_whole_graph:
        return [nodes]
    size = _batch_size(network, max(runner.width for runner in runners.values()))
    return [nodes[start : start + size] for start in range(0, len(nodes), size)]


def stream(network: Network, source: NetworkInputs, nodes: Array) -> Iterator[Batch]:
    """Run any `nodes` on the fastest native path, in order. Batches have logits, and for trees the last spikes."""
    if network.chain is None:
        samples, places = covering(network, source, nodes)
        logits, extents = joined(execute(network, source, samples))
        yield Batch(source, nodes, signals={LOGITS: logits[places]}, extents=extents)
    elif network.chain.neurons.is_stock:
        score = _CHAIN_SCORERS[type(network.chain.gather)](network, source)
        keep_freed_memory()
        yield from parallel_map(score, _shrinking_parts(nodes, _batch_size(network, 1)))
    else:
        yield from execute(network, source, nodes)


def classify(network: Network, source: NetworkInputs, nodes: Array) -> tuple[Array, dict[str, Extent]]:
    """Return the integer logits of `nodes` and each population's range, from the native engine."""
    distinct, places = np.unique(nodes, return_inverse=True)  # in this order they lie in memory
    logits, extents = joined(stream(network, source, distinct))
    return logits[places], extents


def layer_spikes(network: Network, source: NetworkInputs, nodes: Array) -> dict[int, Array]:
    """Return each layer's spikes by its number, as uint8 `[steps, nodes, slots, channels]` over all its hops.

    A neuron that was removed shows as silent.
    """
    return _by_layer(network, source, nodes, lambda spikes: spikes)


def spike_counts(network: Network, source: NetworkInputs, nodes: Array) -> dict[int, Array]:
    """Return the `layer_spikes` summed over the steps, in little memory."""
    counts = _by_layer(network, source, nodes, lambda spikes: spikes.sum(0, np.int32)[None])
    return {layer: found[0] for layer, found in counts.items()}


def _by_layer(
    network: Network, source: NetworkInputs, nodes: Array, reduced: Callable[[Array], Array]
) -> dict[int, Array]:
    hops = defaultdict(list)
    for _, population in network.populations():
        if not population.is_gate:
            hops[population.layer].append(population)
    samples, places = covering(network, source, nodes)
    batches = defaultdict(list)
    for batch in execute(network, source, samples):
        for layer, populations in hops.items():
            spikes = [with_zeros_for(reduced(batch.signals[p.name]), p.removed) for p in populations]
            batches[layer].append(np.concatenate(spikes, 2))
    return {layer: np.concatenate(parts, 1)[:, places] for layer, parts in batches.items()}


def add_extents(totals: dict[str, Extent], more: Mapping[str, Extent]) -> None:
    for name, extent in more.items():
        totals[name] = totals.get(name, Extent()) + extent


def joined(batches: Iterator[Batch]) -> tuple[Array, dict[str, Extent]]:
    """Return the logits of all batches, and their summed extents."""
    logits = []
    extents: dict[str, Extent] = {}
    for batch in batches:
        logits.append(batch.logits)
        add_extents(extents, batch.extents)
    return np.concatenate(logits), extents


def tree_scorer(network: Network, source: Any, keep_all: bool = False) -> Scorer:
    """Return a function that scores a batch of trees. It keeps the last layer's spikes, or with `keep_all` all."""
    assert network.chain
    engine, readout = NativeTrees(network.chain), network.chain.readout

    def score(part: Array) -> Batch:
        record = engine.run(source, part, keep_all)
        batch = Batch(source, part, signals=record.spikes, extents=record.extents)
        readout.run(batch)
        return batch

    return score


def _query_scorer(network: Network, source: Any) -> Scorer:
    def score(part: Array) -> Batch:
        engine = HistoryEngine(network)
        logits = engine.logits(source.spikes(part))
        return Batch(source, part, signals={LOGITS: logits}, extents=engine.extents())

    return score


_CHAIN_SCORERS: dict[type, Callable[[Network, Any], Scorer]] = {TreeGather: tree_scorer, HistoryGather: _query_scorer}


def _shrinking_parts(nodes: Array, batch_size: int) -> Iterator[Array]:
    """Yield ever smaller parts: large ones save Python calls, and small last ones balance the threads."""
    while len(nodes):
        size = min(max(len(nodes) // (2 * thread_count()), 4 * batch_size), _STREAMED_BATCHES * batch_size)
        yield nodes[:size]
        nodes = nodes[size:]


def _batch_size(network: Network, width: int) -> int:
    values = 0
    for stage in network.spiking_stages:
        values += stage.steps * sum(signal.slots * signal.channels for signal in stage.signals.values())
    return max(_BATCH_BYTES // (2 * values * width), 1) * width
