"""A batch of queries through `history_kernel.py`, as a function that PyTorch can differentiate."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.base.threads import in_ranges
from spikeloom.kernels.records import as_records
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
_MOST_IN_A_PART = 2_048
_NO_GRADIENTS = np.zeros((0, 0), np.float32)
_THREADS = threading.local()


class ChainLayer(NamedTuple):
    """`weights` is `[out, in]`, and `rounding` is None unless the model is quantized."""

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
        """`[queries, outputs]`. The kernel stores no activity, so their backward pass runs forward again first."""
        logits: Tensor = _HistoryLogits.apply(self, spikes, *self.tensors)  # type: ignore[no-untyped-call]
        return logits

    def run(self, spikes: Array, of_logits: Array = _NO_GRADIENTS) -> tuple[Array, list[Tensor]]:
        """The logits and, given their gradients, those of `tensors`."""
        logits = np.empty((len(spikes), len(self.tensors[1])), np.float32)

        def run_part(first: int, last: int) -> list[Array]:
            layers, readout = self._loaded(len(spikes))
            run_histories(spikes[first:last], of_logits[first:last], as_records(layers), readout, logits[first:last])
            return self._gradients(layers, readout) if len(of_logits) else []

        parts = in_ranges(run_part, len(spikes), min(-(-len(spikes) // _PARTS), _MOST_IN_A_PART))
        return logits, [torch.from_numpy(np.asarray(sum(terms))) for terms in zip(*parts, strict=True)]

    def _loaded(self, samples: int) -> tuple[tuple[TileLayer, ...], TileReadout]:
        """This thread's memory, with these weights in place and no gradients yet."""
        layout = self._steps, [weights.matrix.shape for weights in (*self._weights, self._readout)]
        if getattr(_THREADS, "layout", None) != layout:
            _THREADS.memory = _new_memory(*layout)
            _THREADS.layout = layout
        blank_layers, readout = _THREADS.memory
        layers = []
        for blank, weights, bias, constants in zip(
            blank_layers, self._weights, self._biases, self._constants, strict=True
        ):
            blank.linear.of_weights.fill(0)
            blank.neurons.sums.fill(0)
            pool = dropout_pool(0.0, len(bias))
            neurons = blank.neurons._replace(bias=bias, constants=constants.averaged_over(samples), dropout_pool=pool)
            layers.append(TileLayer(blank.linear._replace(weights=weights), neurons))
        readout.linear.of_weights.fill(0)
        readout.of_bias.fill(0)
        linear = readout.linear._replace(weights=self._readout)
        return tuple(layers), readout._replace(linear=linear, bias=self._readout_bias)

    def _gradients(self, layers: Sequence[TileLayer], readout: TileReadout) -> list[Array]:
        steps, channels, outputs = self.tensors[0].shape
        of_planes = readout.linear.of_weights.reshape(steps, -1, len(readout.bias))
        gradients = [of_planes[:, :channels, :outputs], readout.of_bias[:outputs]]
        for (linear, neurons), weights in zip(layers, self.tensors[2::3], strict=True):
            inputs, channels = weights.shape
            of_bias, of_leak = neurons.sums
            gradients += [linear.of_weights[:inputs, :channels], of_bias[:channels], of_leak.sum()]
        return [np.array(gradient) for gradient in gradients]


def _new_memory(steps: int, shapes: Sequence[tuple[int, ...]]) -> tuple[list[TileLayer], TileReadout]:
    """A layer's inputs are the very arrays that the layer below fills with spikes."""
    *layer_shapes, readout_shape = shapes
    inputs, of_inputs = aligned_zeros((2, 1, 1), np.float32)
    layers = []
    for shape in layer_shapes:
        channels = shape[1]
        neurons = new_neurons(_TILE * steps, 1, steps, 1, aligned_zeros((2, channels), np.float32))
        layers.append(TileLayer(new_linear(inputs, of_inputs, aligned_zeros(shape, np.float32)), neurons))
        inputs = neurons.spikes
        of_inputs = neurons.of_spikes
    of_planes = aligned_zeros(readout_shape, np.float32)
    linear = new_linear(inputs.reshape(_TILE, -1), of_inputs.reshape(_TILE, -1), of_planes)
    of_bias = aligned_zeros(readout_shape[1:], np.float32)
    logits = aligned_zeros((_TILE, len(of_bias)), np.float32)
    return layers, TileReadout(linear, of_bias, of_bias, logits, every_step(_TILE, steps), np.zeros(_TILE, np.uint64))


class _HistoryLogits(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fused: HistoryPass, spikes: Array, *_operands: Tensor) -> Tensor:
        context.fused = fused
        context.spikes = spikes
        return torch.from_numpy(fused.run(spikes)[0])

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_logits: Tensor) -> tuple[Tensor | None, ...]:
        gradients = np.array(of_logits.numpy(), np.float32, order="C")
        return None, None, *context.fused.run(context.spikes, gradients)[1]
