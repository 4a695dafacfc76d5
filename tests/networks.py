"""Generated integer networks, and ways to run their spiking stage."""

import numpy as np

from spikeloom.conversion import proxies
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.calibration import calibrate, with_finest_units
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.known_rows import KnownRows
from spikeloom.graphs.provenance import Provenance
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.source import Source
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import TemporalGraph
from spikeloom.nn import Neurons
from spikeloom.sim.backends import BACKENDS
from spikeloom.sim.executor import classify
from spikeloom.sim.reference import Reference


def edgeless_graph(ids, snapshots, window, directed):
    none = np.zeros(0, np.int32)
    return TemporalGraph(ids, none, none, none.astype(np.int16), snapshots, window, directed)


def random_source(seed=0, nodes=60, events=200, snapshots=6, dimensions=7, window=None, directed=False):
    """Nodes have zero features until their first event, as with diffusion."""
    random = np.random.default_rng(seed)
    ids = tuple(f"n{node}" for node in range(nodes))
    ends = random.integers(nodes - 2, size=(2, events))
    steps = np.maximum(random.integers(snapshots, size=events), ends.max(0) * snapshots // nodes)
    graph = edgeless_graph(ids, snapshots, window, directed).with_events(ids, *ends, steps)
    features = np.clip(random.normal(0, 40, (snapshots, nodes, dimensions)), -127, 127).astype(np.int8)
    return Source(graph, features * (graph.first_step <= np.arange(snapshots)[:, None])[:, :, None])


def random_graph(source=None):
    """Every node is in every part of the split, and node n is in class n % 3."""
    source = source or random_source()
    events, everyone = source.graph, np.arange(len(source.ids))
    count, steps = len(events.source), events.snapshots
    history = EdgeHistory(events, np.ones(count, np.int32), np.zeros((count, 0), np.int64))
    timeline = Timeline("number", tuple(range(steps)), steps - 1, "one per step")
    no_rows = KnownRows(np.zeros(0, np.uint64))
    provenance = Provenance(history, timeline, EdgeCoding(), None, None, source.features, steps, steps, no_rows)
    return Graph(
        labels=everyone % 3,
        classes=("a", "b", "c"),
        split=Split(everyone, everyone, everyone),
        provenance=provenance,
        training_source=provenance.latest,
    )


def tree_checkpoint(source, layers, readout, fanouts, aggregator="mean", seed=0, input_threshold=0, **neuron_options):
    """Each of `layers` is a node's weights, its neighbours' and the bias."""
    builder = Builder(TreeGather(source.graph.snapshots, fanouts, 0.5, False, seed))
    if input_threshold:
        values = builder.features(2 * source.channels, 1, False, input_threshold)
    else:
        values = builder.features(source.channels, 32)
    for own, neighbours, bias in layers:
        pooled = builder.weigh_children(None, values, neighbours, aggregator)
        currents = proxies.add(builder.weigh(None, values, own, bias).first_hops(pooled.depth), pooled)
        values = builder.fire(None, currents, Neurons(**neuron_options).constants())
    builder.read_out(None, values, *readout)
    return with_finest_units(Checkpoint(tuple(builder.parts)), len(layers))


def tree_network(source, widths=(20, 6), fanouts=(3, 2), seed=0, **options):
    random = np.random.default_rng(seed)
    sizes = source.channels * (2 if options.get("input_threshold") else 1), *widths
    layers = []
    for inputs, outputs in zip(sizes, widths, strict=False):
        weights = random.normal(0, (2 * options.get("tau", 1) / inputs) ** 0.5, (2, outputs, inputs))
        layers.append((*weights, random.normal(0.3, 0.4, outputs)))
    readout = random.normal(size=(source.graph.snapshots, widths[-1], 3)), random.normal(size=3)
    checkpoint = tree_checkpoint(source, layers, readout, fanouts, seed=seed, **options)
    everyone = np.arange(len(source.graph.ids))
    return calibrate(checkpoint, lambda network: classify(network, source, everyone)[1]).quantize()


def tree_inputs(network, source, nodes):
    gather, neurons, _ = network.chain
    return gather.gather(source, gather.sample(source.graph, nodes), neurons.signals)


def direct_stage(neurons, steps, channels=8):
    """One population for each neuron, whose current is simply the input `x`."""
    identity, bias = (Projection("x", np.eye(channels, dtype=np.int8), 0),), np.zeros(channels, np.int32)
    populations = (Population(f"p{n}", 1, 1, neuron, bias, identity, 1024) for n, neuron in enumerate(neurons))
    return SpikingStage(steps, (Input("x", 1, channels, 32_767),), tuple(populations))


def as_network(stage):
    last = stage.populations[-1]
    return Network((stage, Readout(last.name, np.ones((1, last.channels, 2), np.int8), np.zeros(2, np.int64), 1.0)))


def run_stage(backend, stage, inputs):
    if backend == "reference":
        return Reference(stage).run(inputs)
    samples = next(iter(inputs.values())).shape[1]
    with BACKENDS[backend].start(stage, samples, None) as runner:
        return runner.run(inputs)


def count_differences(first, second):
    assert first.spikes.keys() == second.spikes.keys()
    return sum(int((spikes != second.spikes[name]).sum()) for name, spikes in first.spikes.items())
