"""A trained attention network as plain float arrays, and its integer form."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import ONE, WEIGHT_MAX, as_mantissa, quantize_weights
from spikeloom.conversion.graph_stages import FEATURES, MULTIPLIER_BITS, Aggregate, Encode, Project
from spikeloom.conversion.network import Input, Network, Population, Projection, SpikingStage, Stage
from spikeloom.conversion.neuron import Neuron

VALUE_UNIT = 1 << 14
# Each row of features has length 1, so projected values are small. One that reaches this fires at every step.
FULL_VALUE = 1 / 4
# No input can take a potential or a threshold beyond these, which the chip's limit exceeds.
_MOST_POTENTIAL, _MOST_THRESHOLD = 12_000, 4_096


@dataclass(frozen=True, eq=False)
class AttentionLayer:
    """`weights` is `[in, heads · width]`, and `theta` `[heads, width, 2]`."""

    weights: Array
    theta: Array
    bias: Array


@dataclass(frozen=True, eq=False)
class AttentionCheckpoint:
    layers: tuple[AttentionLayer, ...]
    mu: float
    steps: int
    seed: int


def encoder(depth: int, steps: int, seed: int) -> Encode:
    name = f"layer{depth + 1}"
    return Encode(f"{name}.encoded", f"{name}.values", steps, round(FULL_VALUE * VALUE_UNIT), seed + (depth << 32))


def quantize_attention(checkpoint: AttentionCheckpoint) -> Network:
    stages: list[Stage] = []
    source = FEATURES
    for depth, layer in enumerate(checkpoint.layers):
        encode, is_hidden = encoder(depth, checkpoint.steps, checkpoint.seed), depth + 1 < len(checkpoint.layers)
        population, heads = _attention_neurons(checkpoint, depth, encode.name), len(layer.theta)
        unit = VALUE_UNIT * (1 if is_hidden else heads)
        bias = np.rint(layer.bias.astype(np.float64) * unit).astype(np.int64)
        stages += [
            _project(encode.source, source, layer.weights),
            encode,
            SpikingStage(checkpoint.steps, (Input(encode.name, 1, layer.weights.shape[1], 1, False),), (population,)),
            Aggregate(
                source := f"layer{depth + 1}.out", encode.source, population.name, heads, bias, is_hidden, 1 / unit
            ),
        ]
    return Network(tuple(stages))


def _project(name: str, source: str, weights: Array) -> Project:
    """Each output channel has a scale of its own."""
    steps = np.maximum(np.abs(weights).max(0).astype(np.float64), 1e-9) / WEIGHT_MAX
    factors = steps * (VALUE_UNIT if source == FEATURES else 1)
    shift = int(np.clip(MULTIPLIER_BITS - math.ceil(math.log2(factors.max())), 0, 36))
    mantissas = np.rint(weights / steps).astype(np.int8)
    return Project(name, source, mantissas, np.rint(factors * 2.0**shift).astype(np.int64), shift)


def _attention_neurons(checkpoint: AttentionCheckpoint, depth: int, source: str) -> Population:
    theta = checkpoint.layers[depth].theta.astype(np.float64)
    largest_sum = checkpoint.steps * float(np.abs(theta).sum(1).max())
    unit = min(_MOST_POTENTIAL / max(largest_sum, 1e-9), _MOST_THRESHOLD / checkpoint.mu)
    mantissa, exponent = as_mantissa(max(int(checkpoint.mu * unit), 1))  # the reset is a weight
    threshold = mantissa << exponent
    unit = min(threshold / checkpoint.mu, unit * 1.01)
    projection = Projection(source, *quantize_weights(scipy.linalg.block_diag(*theta).T * unit))
    neuron, bias = Neuron(ONE, threshold, ONE, 0, subtracts=True), np.zeros(2 * len(theta), np.int32)
    return Population(f"layer{depth + 1}.attention", depth + 1, 1, neuron, bias, (projection,), max(round(unit), 1))
