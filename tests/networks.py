"""Generated integer networks, and ways to run their spiking stage."""

import numpy as np

from spikeloom.base.settings import NeuronSettings
from spikeloom.conversion.calibration import calibrate
from spikeloom.conversion.checkpoint import IF_FLOOR, Checkpoint, FloatLayer, FloatNeuron
from spikeloom.conversion.network import Input, Network, Population, Projection, Readout, SpikingStage, TreeGather
from spikeloom.conversion.quantizer import quantize
from spikeloom.graphs.store import edgeless_graph
from spikeloom.sim.backends import open_backends
from spikeloom.sim.executor import classify
from spikeloom.sim.host import Source, gather, sample


def random_source(seed=0, nodes=60, events=200, snapshots=6, dimensions=7, window=None, directed=False):
    """Nodes have zero features until their first event, as with diffusion."""
    random = np.random.default_rng(seed)
    ids = tuple(f"n{node}" for node in range(nodes))
    ends = random.integers(nodes - 2, size=(2, events))
    steps = np.maximum(random.integers(snapshots, size=events), ends.max(0) * snapshots // nodes)
    graph = edgeless_graph(ids, snapshots, window, directed).with_events(ids, *ends, steps)
    features = np.clip(random.normal(0, 40, (snapshots, nodes, dimensions)), -127, 127).astype(np.int8)
    return Source(graph, features * (graph.first_step <= np.arange(snapshots)[:, None])[:, :, None])


def tree_network(
    source, widths=(20, 6), fanouts=(3, 2), aggregator="mean", seed=0, input_threshold=0, **neuron_options
):
    random, settings = np.random.default_rng(seed), NeuronSettings(**neuron_options)
    integrates = settings.neuron == "if"
    neuron = FloatNeuron(
        1.0 if integrates else 1 - 1 / settings.tau,
        1 / settings.tau,
        settings.threshold,
        settings.threshold_decay,
        settings.threshold_gain,
        settings.v_reset,
        IF_FLOOR if integrates else None,
        settings.strict_threshold,
    )
    sizes, layers = (source.features.shape[2] * (2 if input_threshold else 1), *widths), []
    for inputs, outputs in zip(sizes, widths, strict=False):
        weights = random.normal(0, (2 * settings.tau / inputs) ** 0.5, (2, outputs, inputs))
        layers.append(FloatLayer(tuple(weights), random.normal(0.3, 0.4, outputs), neuron, 1024))
    steps = source.graph.snapshots
    tree = TreeGather(steps, fanouts, 0.5, False, seed, aggregator == "max", input_threshold)
    readout = random.normal(size=(steps, widths[-1], 3)), random.normal(size=3)
    checkpoint = Checkpoint(
        tree, aggregator, 1 if input_threshold else 32, not input_threshold, tuple(layers), *readout
    )
    everyone = np.arange(len(source.graph.ids))
    return quantize(calibrate(checkpoint, lambda network: classify(network, source, everyone)[1]))


def tree_inputs(network, source, nodes):
    tree = network.stages[0]
    return gather(tree, source, sample(tree, source.graph, nodes))


def direct_stage(neurons, steps, channels=8):
    """One population for each neuron, whose current is simply the input `x`."""
    identity, bias = (Projection("x", np.eye(channels, dtype=np.int8), 0),), np.zeros(channels, np.int32)
    populations = (Population(f"p{n}", 1, 1, neuron, bias, identity, 1024) for n, neuron in enumerate(neurons))
    return SpikingStage(steps, (Input("x", 1, channels, 32_767),), tuple(populations))


def as_network(stage):
    last = stage.populations[-1]
    return Network((stage, Readout(last.name, np.ones((1, last.channels, 2), np.int8), np.zeros(2, np.int64), 1.0)))


def run_stage(backend, stage, inputs, **options):
    samples = next(iter(inputs.values())).shape[1]
    with open_backends(backend, as_network(stage), samples, **options) as backends:
        return backends[stage].run(inputs)


def count_differences(first, second):
    assert first.spikes.keys() == second.spikes.keys()
    return sum(int((spikes != second.spikes[name]).sum()) for name, spikes in first.spikes.items())
