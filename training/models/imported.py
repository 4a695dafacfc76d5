"""A network from a NIR file, as a composition of our layers."""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.float_trace_neuron import AnyReset
from spikeloom.conversion.nir.layers import NirLayer, NirLayers
from spikeloom.conversion.nir.paths import Conv, Dense, Path, Pool, Shape
from spikeloom.training.layers.convolution import Conv1d, Conv2d
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.pooling import AvgPool2d, Flatten, SumPool2d
from spikeloom.training.layers.readouts import LeakyReadout, ReadoutLayer, StepReadout
from spikeloom.training.layers.recurrent import Recurrent
from spikeloom.training.layers.settings import MAX_LAYER_TAU, MAX_TAU_LEVELS

_CLOSE = 1e-5  # files hold float32


class ImportedLayer(nn.Module):
    """Neurons of this `shape`, and the synapses from each of their `sources`, which have the given `shapes`."""

    def __init__(self, layer: NirLayer, reset: AnyReset, shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        own = layer.dynamics
        paths = [_with_weights(path, shapes[path.source]) for path in layer.paths]
        is_image = not layer.loops and all(path.is_sparse and path.shape == layer.shape for path in paths)
        self.shape = layer.shape if is_image else (layer.size,)
        integrates = bool((own.leak > 1 - 0.5 / MAX_LAYER_TAU).all())
        tau, tau_syn = (
            1 / np.maximum(1 - kept, 1 / MAX_LAYER_TAU) for kept in (own.leak * (not integrates), own.synapse)
        )
        gains = own.gain * tau * tau_syn  # our neurons divide by both
        threshold = _thresholds(paths, gains)
        gains = gains * threshold

        loops = [path.as_dense() for path in layer.loops]
        loop_bias = sum((loop.bias for loop in loops), np.zeros(layer.size))
        self.sources = [path.source for path in paths]
        self.synapses = nn.ModuleList(
            _synapses(path, shapes[path.source], self.shape, gains, loop_bias * (number == 0))
            for number, path in enumerate(paths)
        )
        constants: dict[str, Any] = {"tau": tau, "tau_syn": tau_syn, "threshold": threshold}
        constants |= {"v_leak": own.resting * threshold} if own.resting.any() else {}
        constants = {name: _compact(values, self.shape) for name, values in constants.items()}
        constants |= {"neuron": "if", "floor": None} if integrates else {"tau_levels": MAX_TAU_LEVELS}
        neurons = Neurons(**constants, threshold_decay=1, threshold_gain=0, strict_threshold=True, reset=reset)
        self.neurons = Recurrent(neurons, layer.size) if loops else neurons
        if loops:
            self.neurons.weight.data = _tensor(gains[:, None] * sum(loop.weight for loop in loops))

    def forward(self, signals: dict[str, Tensor]) -> Tensor:
        currents = [weigh(signals[source]) for source, weigh in zip(self.sources, self.synapses, strict=True)]
        spikes: Tensor = self.neurons(reduce(operator.add, currents))
        return spikes


class ImportedNetwork(nn.Module):
    """A NIR graph as a module. `[steps, batch, *input_shape]` gives `[batch, outputs]`."""

    def __init__(self, source: NirLayers, steps: int, resets: Sequence[AnyReset]) -> None:
        super().__init__()
        self._input = source.input
        self._names = list(source.neurons)
        self.spiking_layer_names = [f"node {name}" for name in self._names]
        self.layers = nn.ModuleList()
        shapes = {source.input: input_shape(source)}
        for (name, layer), reset in zip(source.neurons.items(), resets, strict=True):
            try:
                imported = ImportedLayer(layer, reset, shapes)
            except ValueError as error:
                raise InputError(f"the node {name} cannot be imported: {error}") from error
            self.layers.append(imported)
            shapes[name] = imported.shape
        weights: dict[str, Array] = {}
        for path in source.output.paths:
            weights[path.source] = path.as_dense().weight + weights.get(path.source, 0)
        self._read = [(name, len(shapes[name]) > 1) for name in weights]
        self.flatten = Flatten()
        self.readout = _readout(source, np.hstack(list(weights.values())), steps)

    def forward(self, x: Tensor) -> Tensor:
        signals = {self._input: x}
        for name, layer in zip(self._names, self.layers, strict=True):
            signals[name] = layer(signals)
        read = [self.flatten(signals[name]) if is_image else signals[name] for name, is_image in self._read]
        logits: Tensor = self.readout(torch.cat(read, -1) if len(read) > 1 else read[0])
        return logits


def input_shape(source: NirLayers) -> Shape:
    """Return the shape in which the model takes a step of a sample. It is flat if only dense weights read it."""
    paths = [path for layer in source.neurons.values() for path in layer.paths if path.source == source.input]
    return source.shape if any(path.is_sparse or path.before for path in paths) else (source.channels,)


def _readout(source: NirLayers, weights: Array, steps: int) -> ReadoutLayer:
    own = source.output.dynamics
    if not own.synapse.any() and not own.resting.any():
        leaky = LeakyReadout(weights.shape[1], len(weights), own.leak.tolist())
        _set(leaky, own.gain[:, None] * weights, own.gain * sum(path.bias for path in source.output.paths))
        return leaky
    # What a constant input has added by the last step is what one step's input adds to the sum of all later ones.
    shares = own._replace(resting=0 * own.resting).integrated([np.ones(len(weights))] * steps)[::-1]
    readout = StepReadout(weights.shape[1], len(weights), steps)
    _set(readout, np.hstack(list(shares[:, :, None] * weights)), source.silent_logits(steps))
    return readout


def _with_weights(path: Path, source: Shape) -> Path:
    """Give weights to a path that has none. An image's are a convolution of one tap, which keeps them sparse."""
    shape = path.before[-1].as_conv().shape if path.before else source
    if path.weights:
        return path
    if len(shape) not in (2, 3):
        return Path(path.source, path.shape, np.ones_like(path.factors), weights=path.as_dense())
    ones = (1,) * len(shape[1:])
    conv = Conv(np.ones((shape[0], 1, *ones)), np.zeros(shape[0]), shape, ones, "valid", ones, shape[0])
    return Path(path.source, path.shape, path.factors, path.before, conv)


def _thresholds(paths: Sequence[Path], gains: Array) -> Array:
    """Return thresholds that make up for gains that differ within a channel, whose neurons share a kernel."""
    for path in paths:
        if isinstance(path.weights, Conv):
            sizes = np.abs(path.factors * gains).reshape(len(path.weights.bias), -1)
            return np.ravel(np.divide(sizes.min(1, keepdims=True), sizes, out=np.ones_like(sizes), where=sizes > 0))
    return np.ones_like(gains)


def _synapses(path: Path, source: Shape, target: Shape, gains: Array, more_bias: Array) -> nn.Module:
    layers: list[nn.Module] = []
    shape, factors = source, path.factors * gains
    for step in *path.before, path.weights, *path.after:
        assert step
        layers += _flattening(shape, (step.weight.shape[1],) if isinstance(step, Dense) else step.given)
        if isinstance(step, Pool):
            layers.append((AvgPool2d if step.is_mean else SumPool2d)(*step[2:]))  # type: ignore[arg-type]
            shape = step.as_conv().shape
        elif isinstance(step, Dense):
            layers.append(linear := nn.Linear(*step.weight.shape[::-1]))
            _set(linear, factors[:, None] * step.weight, factors * step.bias + gains * more_bias)
            shape = step.bias.shape
        else:
            layers.append(_convolution(step, factors.reshape(len(step.bias), -1), more_bias))
            shape = step.shape
    layers += _flattening(shape, target)
    return nn.Sequential(*layers) if len(layers) > 1 else layers[0]


def _convolution(conv: Conv, factors: Array, more_bias: Array) -> nn.Module:
    if more_bias.any() or not np.allclose(factors, factors[:, :1], rtol=_CLOSE, atol=0):
        raise ValueError(
            "its neurons share a convolution's weights, but within a channel they differ in the sign or the shares of "
            "their inputs, or in the bias of their loop"
        )
    kind: Any = Conv2d if conv.weight.ndim == 4 else Conv1d
    layer: nn.Module = kind(conv.given[0], len(conv.bias), conv.weight.shape[2:], *conv[3:])
    _set(layer, (conv.weight.T * factors[:, 0]).T, conv.bias * factors[:, 0])
    return layer


def _flattening(shape: Shape, wanted: Shape) -> list[nn.Module]:
    if shape == wanted:
        return []
    for first, last in itertools.combinations(range(len(shape)), 2):
        if (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]) == wanted:
            return [Flatten(first + 2, last + 2)]
    raise ValueError(f"it takes {list(wanted)} values from a layer that a Linear or a loop has made {list(shape)}")


def _compact(values: Array, shape: Shape) -> float | Tensor:
    """Return a constant for each neuron, without the axes along which it does not vary."""
    values = values.reshape(shape)
    for axis in range(len(shape)):
        if np.allclose(values, first := values.take([0], axis), rtol=_CLOSE, atol=0):
            values = first
    return float(values.item()) if values.size == 1 else _tensor(values)


def _set(layer: Any, weights: Array, bias: Array) -> None:
    layer.weight.data, layer.bias.data = _tensor(weights), _tensor(bias)


def _tensor(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).contiguous()
