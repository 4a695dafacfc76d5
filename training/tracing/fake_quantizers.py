"""Gives each layer of a traced model its fake quantizer, and refuses what would not round as the network does."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder, SpikingLayer
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.formats import WEIGHT_BITS, quantize_weights
from spikeloom.conversion.proxies import Branch
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation
from spikeloom.training.layers.neurons import NeuronFormat, Neurons
from spikeloom.training.layers.rounding import InputRounding, ReadoutRounding, Rounding
from spikeloom.training.tracing.modes import set_rounding
from spikeloom.training.tracing.program import python_name

_Wanted = Iterator[tuple[nn.Module, Any]]
_ROUNDED_AWAY = 0.25  # neurons round their input, so an error well below a half has no effect
_GIVE_WEIGHTS = "pass them through a Linear, or an image through a convolution with kernel_size=1"


def round_as_wired(model: nn.Module, builder: Builder, checkpoint: Checkpoint) -> None:
    """Give each layer its fake quantizer, at the checkpoint's scales. A refusal leaves the model as it was."""
    names = {module: python_name(path) for path, module in model.named_modules()}
    chains = [part for part in checkpoint.parts if isinstance(part, FloatChain)]
    has_traces = any(chain.has_traces for chain in chains)
    wanted: list[tuple[nn.Module, Any]] = [(pool, unit and InputRounding(unit)) for pool, unit in builder.pools]
    for layer, unit in zip(builder.layers, checkpoint.units, strict=True):
        if any(branch.owner is None for branch in layer.branches):
            _require_exact_spikes(layer, names[layer.owner], unit, has_traces)
        wanted += _roundings(layer, names[layer.owner], builder.reads_sequences)
    if builder.readout:
        wanted += _readout_roundings(builder.readout, names[builder.readout.owner], builder.steps)
    roundings = dict(wanted)
    for owner, rounding in wanted:
        if roundings[owner] != rounding:
            raise InputError(
                f"{names[owner]} is used in two places, where its weights would round differently; "
                "give each place a layer of its own, or convert the model without quantizing it"
            )
    converted = {p.layer: p.neuron for chain in chains for p in chain.populations if isinstance(p, FloatPopulation)}
    formats = {
        layer.owner: NeuronFormat(unit, builder.steps, converted.get(number, layer.neuron))
        for number, (layer, unit) in enumerate(zip(builder.layers, checkpoint.units, strict=True), 1)
    }
    set_rounding(formats, roundings)


def exact_unit(layer: SpikingLayer, unit: int) -> int | None:
    """Return the finest scale up to `unit` at which a synapse holds what a spike with no weight adds to the neurons."""
    bare = [branch for branch in layer.branches if branch.owner is None]
    gain = np.max(layer.owner.trace_constants(layer.shape, only_gain=True).input_gain(1)) if bare else 0
    counts = [_most_spikes(branch) for branch in bare]

    def error(tried: int) -> float:
        weights = [np.array(gain * tried * branch.hops[0].scale) for branch in bare]
        rounded = (mantissa * 2.0**exponent for mantissa, exponent in map(quantize_weights, weights))
        return float(sum(abs(a - b) * count for a, b, count in zip(weights, rounded, counts, strict=True)))

    return next((tried for tried in range(unit, unit // 8, -1) if error(tried) < _ROUNDED_AWAY), None)


def _most_spikes(branch: Branch) -> int:
    """Return a bound on the spikes that a branch with no weights gives one neuron in a step."""
    pooling = branch.inputs.pooling
    return len(branch.inputs.hops[0]) * branch.summed * (1 if pooling is None else int(pooling.sum(1).max()))


def _require_exact_spikes(layer: SpikingLayer, name: str, unit: int, has_traces: bool) -> None:
    """Refuse `currents + spikes` unless the spikes' synapses need no rounding, since no layer would do it."""
    neurons: Neurons = layer.owner
    problem = None
    if neurons.settings.weight_bits < WEIGHT_BITS:
        problem = "need 8 bits"
    elif not has_traces:
        if neurons.drive_logit is not None or not math.log2(neurons.settings.tau).is_integer():
            problem = "round exactly only if its tau is a fixed power of two"
    elif neurons.drive_logit is not None or {"tau", "tau_syn", "threshold"} & neurons.state_dict().keys():
        problem = "round exactly only if its tau, tau_syn and threshold are fixed numbers"
    elif exact_unit(layer, unit) != unit:
        problem = "round exactly at no scale that it can have"
    if problem:
        raise InputError(f"{name} takes spikes with no weights, which {problem}; {_GIVE_WEIGHTS}")


def _roundings(layer: SpikingLayer, name: str, reads_sequences: bool) -> _Wanted:
    for branch in layer.branches:
        if branch.hops[0].peaks is not None:
            _require_gain_by_channel(layer, name, len(branch.owner.weight))
        if branch.owner is not None:
            given = branch.inputs
            shared = given.unit, given.is_graded, branch.norm, branch.summed, branch.divisor
            saturates = reads_sequences and given.is_graded and given.pooling is None and not given.is_sum
            yield branch.owner, Rounding(layer.owner, *shared, saturates)
        if branch.norm:
            yield branch.norm, True


def _require_gain_by_channel(layer: SpikingLayer, name: str, channels: int) -> None:
    neurons: Neurons = layer.owner
    for constant, tensor in neurons.state_dict().items():
        is_by_channel = tensor.shape == (channels, *[1] * (len(layer.shape) - 1))
        if constant in ("tau", "tau_syn", "threshold") and tensor.numel() > 1 and not is_by_channel:
            raise InputError(
                f"{name} has a {constant} of shape {list(tensor.shape)}, but a kernel rounds only once for a channel; "
                "give it the shape [channels, 1, 1], before any Flatten, or convert the model without quantizing it"
            )


def _readout_roundings(readout: Branch, name: str, steps: int) -> _Wanted:
    pooling = readout.inputs.pooling
    if pooling is not None and pooling.sum(0).max() > 1:
        raise InputError(
            f"{name} reads pooling windows that overlap, so a spike's weight would not round as in training; "
            "give the pooling a stride of its kernel_size, or convert the model without quantizing it"
        )
    yield readout.owner, ReadoutRounding(steps, readout.inputs.unit, readout.norm)
    if readout.norm:
        yield readout.norm, True
