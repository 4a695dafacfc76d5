"""From a checkpoint to the integer network."""

import numpy as np

from spikeloom.base.errors import InputError
from spikeloom.conversion.attention import AttentionCheckpoint, quantize_attention
from spikeloom.conversion.checkpoint import Checkpoint, FloatNeuron
from spikeloom.conversion.formats import ONE, WEIGHT_MAX, as_mantissa, quantize_weights
from spikeloom.conversion.network import Input, Network, Population, Projection, Readout, SpikingStage
from spikeloom.conversion.neuron import Neuron
from spikeloom.graphs.features import FEATURE_PEAK

_INT32_MAX = 2**31 - 1


def require_convertible(aggregator: str) -> None:
    if aggregator == "max-after":
        raise InputError(
            "the max-after aggregator is float only: a chip's synapses add, and cannot take a maximum after "
            "the weights. Use --aggregator max, or train it in float only with `spikeloom train --float-only`"
        )


def population_name(depth: int, hop: int) -> str:
    return f"layer{depth + 1}.hop{hop}"


def quantize(checkpoint: Checkpoint | AttentionCheckpoint) -> Network:
    if isinstance(checkpoint, AttentionCheckpoint):
        return quantize_attention(checkpoint)
    require_convertible(checkpoint.aggregator)
    populations: list[Population] = []
    for depth in range(len(checkpoint.layers)):
        for hop in checkpoint.hops(depth):
            if depth == 0:
                sources = checkpoint.tree.signal_names(hop)
            else:
                sources = population_name(depth - 1, hop), population_name(depth - 1, hop + 1)
                if checkpoint.tree.takes_max:
                    populations.append(_or_gate(checkpoint, depth - 1, hop))
                    sources = sources[0], populations[-1].name
            populations.append(_population(checkpoint, depth, hop, sources))
    stage = SpikingStage(checkpoint.tree.steps, _inputs(checkpoint), tuple(populations))
    return Network((checkpoint.tree, stage, _readout(checkpoint, populations[-1].name)))


def quantize_neuron(neuron: FloatNeuron, unit: int) -> Neuron:
    mantissa, exponent = as_mantissa(round(neuron.gain * unit))
    return Neuron(
        leak=round(neuron.leak * ONE),
        threshold=max(round(neuron.threshold * unit), 1),
        decay=round(neuron.decay * ONE),
        gain=mantissa << exponent,
        rest=round(neuron.rest * unit) - neuron.strict,
        floor=None if neuron.floor is None else round(neuron.floor * unit),
    )


def _inputs(checkpoint: Checkpoint) -> tuple[Input, ...]:
    tree, channels = checkpoint.tree, checkpoint.layers[0].weights[0].shape[1]
    graded, peak = checkpoint.graded_input, FEATURE_PEAK if checkpoint.graded_input else 1
    inputs = {}
    for hop in checkpoint.hops(0):
        own, neighbours = tree.signal_names(hop)
        inputs[own] = Input(own, checkpoint.slots(hop), channels, peak, graded)
        if tree.fanouts:
            summed = tree.fanouts[hop] if graded and not tree.takes_max else 1
            slots = checkpoint.slots(hop if tree.pools else hop + 1)
            inputs[neighbours] = Input(neighbours, slots, channels, peak * summed, graded)
    return tuple(inputs.values())


def _population(checkpoint: Checkpoint, depth: int, hop: int, sources: tuple[str, ...]) -> Population:
    layer = checkpoint.layers[depth]
    gain = layer.neuron.drive * layer.unit
    scales = checkpoint.weight_scales(depth, hop)
    projections = tuple(
        Projection(source, *quantize_weights(weights.astype(np.float64) * (gain * scale)))
        for source, weights, scale in zip(sources, layer.weights, scales, strict=False)
    )
    bias = np.clip(np.rint(layer.bias.astype(np.float64) * gain), -_INT32_MAX, _INT32_MAX).astype(np.int32)
    neuron = quantize_neuron(layer.neuron, layer.unit)
    name, slots = population_name(depth, hop), checkpoint.slots(hop)
    return Population(name, depth + 1, slots, neuron, bias, projections, layer.unit)


def _or_gate(checkpoint: Checkpoint, depth: int, hop: int) -> Population:
    source, channels = population_name(depth, hop + 1), len(checkpoint.layers[depth].bias)
    return Population(
        name=f"{source}.any",
        layer=depth + 1,
        slots=checkpoint.slots(hop),
        neuron=Neuron(leak=0, threshold=1, decay=ONE, gain=0),
        bias=np.zeros(channels, np.int32),
        projections=(Projection(source, np.eye(channels, dtype=np.int8), 0),),
        unit=1,
        is_gate=True,
    )


def _readout(checkpoint: Checkpoint, source: str) -> Readout:
    scale = float(np.abs(checkpoint.readout_weights).max()) / WEIGHT_MAX or 1.0
    weights = np.rint(checkpoint.readout_weights.astype(np.float64) / scale).astype(np.int8)
    return Readout(source, weights, np.rint(checkpoint.readout_bias / scale).astype(np.int64), scale)
