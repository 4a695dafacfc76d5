"""StreamNet's forward and backward pass as one kernel. Its plain twin is the module's `forward`.

It takes a few queries at a time, so that all stays in the cache. Arrays are float32, padded to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import kernel, routine
from spikeloom.kernels.float_product import multiply
from spikeloom.kernels.lanes import LANES, convert, load, store
from spikeloom.kernels.records import Records, recall
from spikeloom.training.fused import neuron_kernel
from spikeloom.training.fused.tiles import TileLinear, linear_backward


class TileLayer(NamedTuple):
    """One layer's weights and neurons for a tile of queries. Of the neurons' two products, the second stays zero.

    The first layer has no `linear.inputs`. It adds up the weight rows of the inputs that fired.
    """

    linear: TileLinear
    neurons: neuron_kernel.TileNeurons


class TileReadout(NamedTuple):
    """The readout for a tile of queries, with a row of `logits` for each. There is no dropout, so `seeds` is unused."""

    linear: TileLinear
    bias: Array
    grad_bias: Array
    logits: Array
    visits: Array
    seeds: Array


@kernel
def run_histories(
    spikes: Array, grad_logits: Array, layers: Records[TileLayer], readout: TileReadout, logits: Array
) -> None:
    """Fill `logits`, and add up gradients unless `grad_logits` is empty. `spikes` is as `encode` gives it."""
    steps = spikes.shape[1]
    for depth in range(len(layers.memory)):
        neuron_kernel.begin(recall(layers, depth).neurons)
    for first in range(0, len(spikes), len(readout.logits)):
        tile = min(len(readout.logits), len(spikes) - first)
        rows = tile * steps
        for depth in range(len(layers.memory)):
            linear, neurons = recall(layers, depth)
            if depth:
                multiply(linear.inputs[:rows], linear.weights.matrix, neurons.products[0, :rows], False)
            else:
                _add_rows(spikes[first : first + tile], linear.weights.matrix, neurons.products[0])
            neuron_kernel.forward(neurons, readout.visits[:rows], readout.seeds, False, False)
        multiply(readout.linear.inputs[:tile], readout.linear.weights.matrix, readout.logits[:tile], False)
        for query in range(tile):
            for output in range(logits.shape[1]):
                logits[first + query, output] = readout.logits[query, output] + readout.bias[output]
        if len(grad_logits):
            _backward(spikes[first : first + tile], grad_logits[first : first + tile], layers, readout)


@routine
def _backward(spikes: Array, grad_logits: Array, layers: Records[TileLayer], readout: TileReadout) -> None:
    tile, steps, _ = spikes.shape
    for query in range(tile):
        for output in range(grad_logits.shape[1]):
            readout.logits[query, output] = grad_logits[query, output]
            readout.grad_bias[output] += grad_logits[query, output]
    linear_backward(readout.linear, readout.logits[:tile], True)
    for depth in range(len(layers.memory) - 1, -1, -1):
        linear, neurons = recall(layers, depth)
        neuron_kernel.backward(neurons, readout.visits[: tile * steps], readout.seeds, False)
        if depth:
            linear_backward(linear, neurons.margins[: tile * steps], True)
        else:
            _add_to_rows(spikes, neurons.margins, linear.grad_weights)


@routine
def _add_rows(spikes: Array, weights: Array, currents: Array) -> None:
    for query in range(len(spikes)):
        for step in range(spikes.shape[1]):
            for at in range(0, weights.shape[1], LANES):
                total = convert(0, np.float32)
                for channel in spikes[query, step]:
                    if channel < 0:
                        break
                    total = total + load(weights, (channel, at))
                store(currents, (query * spikes.shape[1] + step, at), total)


@routine
def _add_to_rows(spikes: Array, grad_currents: Array, grad_weights: Array) -> None:
    for query in range(len(spikes)):
        for step in range(spikes.shape[1]):
            row = query * spikes.shape[1] + step
            for channel in spikes[query, step]:
                if channel < 0:
                    break
                for at in range(0, grad_weights.shape[1], LANES):
                    store(
                        grad_weights, (channel, at), load(grad_weights, (channel, at)) + load(grad_currents, (row, at))
                    )
