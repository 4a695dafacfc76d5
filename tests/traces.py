"""Random stages of neurons with traces, which use every part of them within the chip's ranges."""

import numpy as np
import scipy.sparse

from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage

RESETS = "zero", "subtract", "subtract-now"


def random_neuron(random, channels, reset=None, groups=2):
    def some(*choices):
        low, high = choices[random.integers(len(choices))]
        return random.uniform(low, high, channels)

    threshold = some((1, 1), (0.7, 1.5))
    leak, synapse = some((0, 0), (0.5, 0.99), (1, 1)), some((0, 0), (0.2, 0.8))
    gain, decay = some((0, 0), (0.05, 0.5)), 1 - 1 / some((1.5, 10), (20, 200))
    baseline = threshold * some((1, 1), (0, 1))
    arrays = synapse, leak, np.ones(channels), threshold, baseline, decay, gain, threshold * 1.2
    return FloatTraceNeuron(*arrays, 0.0, None, bool(random.integers(2)), reset or random.choice(RESETS), groups)


def random_stage(seed, steps=9, layers=2):
    """A stage with recurrence, a sparse projection and a skip connection, and inputs for 5 samples."""
    random = np.random.default_rng(seed)
    graded = bool(seed % 2)
    signals = [Input("x", 1, 6, 3 if graded else 1, graded)]

    def weights(source, channels, size):
        return random.integers(-size, size + size // 2, (channels, source.channels)).astype(np.int8)

    for layer in range(1, layers + 1):
        name, channels = f"p{layer}", int(random.integers(3, 9))
        first = weights(signals[-1], channels, 40 if graded and layer == 1 else 80)
        projections = [Projection(signals[-1].name, scipy.sparse.csr_matrix(first) if seed % 3 else first, 1)]
        if random.integers(2):
            projections.append(Projection(name, random.integers(-60, 60, (channels, channels)).astype(np.int8), 1))
        if layer > 1 and random.integers(2):
            projections.append(Projection(signals[-2].name, weights(signals[-2], channels, 30), 0))
        neuron = random_neuron(random, channels).as_stock(300, steps)
        bias = random.integers(-20, 120, channels).astype(np.int32)
        signals.append(Population(name, layer, 1, neuron, bias, tuple(projections), 300))
    stage = SpikingStage(steps, (signals[0],), tuple(signals[1:]))
    return stage, random_inputs(stage, steps, 5, seed)


def random_inputs(stage, steps, samples, seed=0):
    (signal,) = stage.inputs
    shape = steps, samples, 1, signal.channels
    return {signal.name: np.random.default_rng(seed).integers(-signal.graded, signal.peak + 1, shape).astype(np.int16)}
