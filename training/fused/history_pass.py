"""A batch of queries through `history_kernel.py`, as a function that PyTorch can differentiate."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.base.threads import in_ranges
from spikeloom.kernels.records import as_records
from spikeloom.training.fused.autograd import differentiable_logits
from spikeloom.training.fused.history_kernel import TileLayer, TileReadout, run_histories
from spikeloom.training.fused.neuron_kernel import new_neurons
from spikeloom.training.fused.operands import padded_array, step_constants, tile_weights
from spikeloom.training.fused.visits import every_step
from spikeloom.training.fused.workspace import dropout_pool, new_linear
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.readouts import ReadoutLayer
from spikeloom.training.layers.rounding import Rounding

_TILE = 6  # queries
_PARTS = 2  # of a batch, whatever the number of cores, so that sums are taken in one order
_MAX_PART_SIZE = 2_048
_THREADS = threading.local()


class ChainLayer(NamedTuple):
    """A linear layer and its neurons. `weights` is `[out, in]`, and `rounding` is None unless it is quantized."""

    weights: Tensor
    bias: Tensor
    rounding: Rounding | None
    neurons: Neurons


class HistoryPass:
    """A model's present weights, scaled, rounded and padded for the kernel.

    Attributes:
        tensors: What the kernel finds gradients for: the readout's planes and bias, then each layer's weights
            `[in, out]`, bias and leak.
    """

    def __init__(self, layers: Sequence[ChainLayer], readout: ReadoutLayer, steps: int) -> None:
        planes, bias = readout.terms(steps)
        self.tensors = [planes.expand(steps, -1, -1), bias]
        self._steps = steps
        self._constants = []
        for layer in layers:
            rounding = layer.rounding or Rounding(layer.neurons)
            leak = layer.neurons.leak()
            self._constants.append(step_constants(layer.neurons, steps, has_memory=leak is not None))
            self.tensors += [rounding.weights(layer.weights).values.T, rounding.bias(layer.bias)]
            self.tensors.append(layer.bias.new_zeros(()) if leak is None else leak)
        padded_planes = padded_array(self.tensors[0], kept_axes=1)
        self._readout = tile_weights(padded_planes.reshape(-1, padded_planes.shape[2]))
        self._readout_bias = padded_array(bias)
        self._weights = [tile_weights(padded_array(weights)) for weights in self.tensors[2::3]]
        self._biases = [padded_array(bias) for bias in self.tensors[3::3]]

    def logits(self, spikes: Array) -> Tensor:
        """Return differentiable logits, `[queries, outputs]`."""
        return differentiable_logits(partial(self.run, spikes), self.tensors)

    def run(self, spikes: Array, grad_logits: Array) -> tuple[Array, list[Tensor]]:
        """Return the logits and, unless `grad_logits` is empty, the gradients of `tensors`."""
        logits = np.empty((len(spikes), len(self.tensors[1])), np.float32)

        def run_part(first: int, last: int) -> list[Array]:
            layers, readout = self._loaded(len(spikes))
            run_histories(spikes[first:last], grad_logits[first:last], as_records(layers), readout, logits[first:last])
            return self._gradients(layers, readout) if len(grad_logits) else []

        parts = in_ranges(run_part, len(spikes), min(-(-len(spikes) // _PARTS), _MAX_PART_SIZE))
        return logits, [torch.from_numpy(np.asarray(sum(terms))) for terms in zip(*parts, strict=True)]

    def _loaded(self, samples: int) -> tuple[tuple[TileLayer, ...], TileReadout]:
        """Return this thread's working memory, with these weights in place and the gradients zeroed."""
        layout = self._steps, [weights.matrix.shape for weights in (*self._weights, self._readout)]
        if getattr(_THREADS, "layout", None) != layout:
            _THREADS.memory = _new_memory(*layout)
            _THREADS.layout = layout
        blank_layers, readout = _THREADS.memory
        layers = []
        for blank, weights, bias, constants in zip(
            blank_layers, self._weights, self._biases, self._constants, strict=True
        ):
            blank.linear.grad_weights.fill(0)
            blank.neurons.sums.fill(0)
            pool = dropout_pool(0.0, len(bias))
            neurons = blank.neurons._replace(bias=bias, constants=constants.averaged_over(samples), dropout_pool=pool)
            layers.append(TileLayer(blank.linear._replace(weights=weights), neurons))
        readout.linear.grad_weights.fill(0)
        readout.grad_bias.fill(0)
        linear = readout.linear._replace(weights=self._readout)
        return tuple(layers), readout._replace(linear=linear, bias=self._readout_bias)

    def _gradients(self, layers: Sequence[TileLayer], readout: TileReadout) -> list[Array]:
        steps, channels, outputs = self.tensors[0].shape
        grad_planes = readout.linear.grad_weights.reshape(steps, -1, len(readout.bias))
        gradients = [grad_planes[:, :channels, :outputs], readout.grad_bias[:outputs]]
        for (linear, neurons), weights in zip(layers, self.tensors[2::3], strict=True):
            inputs, channels = weights.shape
            grad_bias, grad_leak = neurons.sums
            gradients += [linear.grad_weights[:inputs, :channels], grad_bias[:channels], grad_leak.sum()]
        return [np.array(gradient) for gradient in gradients]


def _new_memory(steps: int, shapes: Sequence[tuple[int, ...]]) -> tuple[list[TileLayer], TileReadout]:
    """Allocate working memory. A layer's inputs are the very arrays that the layer below fills with spikes."""
    *layer_shapes, readout_shape = shapes
    inputs, grad_inputs = aligned_zeros((2, 1, 1), np.float32)
    layers = []
    for shape in layer_shapes:
        channels = shape[1]
        neurons = new_neurons(_TILE * steps, 1, steps, 1, aligned_zeros((2, channels), np.float32))
        layers.append(TileLayer(new_linear(inputs, grad_inputs, aligned_zeros(shape, np.float32)), neurons))
        inputs = neurons.spikes
        grad_inputs = neurons.grad_spikes
    grad_planes = aligned_zeros(readout_shape, np.float32)
    linear = new_linear(inputs.reshape(_TILE, -1), grad_inputs.reshape(_TILE, -1), grad_planes)
    grad_bias = aligned_zeros(readout_shape[1:], np.float32)
    logits = aligned_zeros((_TILE, len(grad_bias)), np.float32)
    return layers, TileReadout(
        linear, grad_bias, grad_bias, logits, every_step(_TILE, steps), np.zeros(_TILE, np.uint64)
    )
