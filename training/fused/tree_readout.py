"""The readout and the loss of `tree_kernel.py`. Their plain twins are `ReadoutLayer.forward` and PyTorch's loss."""

import math
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import as_int, routine
from spikeloom.kernels.lanes import LANES, add_up, convert, load, multiply_add, store
from spikeloom.training.fused.visits import SAMPLE, STEP


class TreeReadout(NamedTuple):
    """The readout's parameters, inputs and gradients.

    Attributes:
        planes: `[steps, outputs, channels]`.
        spikes: The last population's, `[visits, channels]`.
        quiet: `[steps + 1, outputs]`: the bias and the silent tree's shares before each step.
        grad_quiet: `[steps + 1, outputs]`: the sum of the logits' gradients of the trees that arrive at each step.
    """

    planes: Array
    grad_planes: Array
    bias: Array
    grad_bias: Array
    spikes: Array
    grad_spikes: Array
    quiet: Array
    grad_quiet: Array


@routine
def read_silence(readout: TreeReadout) -> None:
    for output in range(len(readout.bias)):
        readout.quiet[0, output] = readout.bias[output]
        for step in range(len(readout.planes)):
            readout.quiet[step + 1, output] = readout.quiet[step, output] + _share(readout, step, step, output)
        for step in range(len(readout.grad_quiet)):
            readout.grad_quiet[step, output] = 0


@routine
def read(readout: TreeReadout, visits: Array, arrival: Array, first: int, last: int, logits: Array) -> None:
    """Fill the logits of the trees from `first` to below `last`."""
    for output in range(len(readout.bias)):
        for tree in range(first, last):
            logits[tree, output] = readout.quiet[arrival[tree], output]
        for visit in range(len(visits)):
            logits[visits[visit, SAMPLE], output] += _share(readout, visit, as_int(visits[visit, STEP]), output)


@routine
def read_back(readout: TreeReadout, visits: Array, arrival: Array, first: int, last: int, grad_logits: Array) -> None:
    for tree in range(first, last):
        for output in range(len(readout.bias)):
            readout.grad_quiet[arrival[tree], output] += grad_logits[tree, output]
    for visit in range(len(visits)):
        _share_back(readout, visit, as_int(visits[visit, STEP]), grad_logits[visits[visit, SAMPLE]])


@routine
def read_silence_back(readout: TreeReadout) -> None:
    """Backpropagate into the silent tree. At each step, `grad_bias` holds the sum over the trees that start later."""
    for step in range(len(readout.planes), -1, -1):
        if step < len(readout.planes):
            _share_back(readout, step, step, readout.grad_bias)
        for output in range(len(readout.bias)):
            readout.grad_bias[output] += readout.grad_quiet[step, output]


@routine
def cross_entropy(logits: Array, label: int, grad_logits: Array) -> float:
    """Return one tree's cross-entropy, and fill `grad_logits`."""
    largest = logits[0]
    total = 0.0
    for output in range(len(logits)):
        largest = max(largest, logits[output])
    for output in range(len(logits)):
        total += math.exp(logits[output] - largest)
    for output in range(len(logits)):
        grad_logits[output] = math.exp(logits[output] - largest) / total - (output == label)
    loss: float = math.log(total) + largest - logits[label]
    return loss


@routine
def _share(readout: TreeReadout, visit: int, step: int, output: int) -> np.float32:
    total = convert(0, np.float32)
    for at in range(0, readout.spikes.shape[1], LANES):
        total = multiply_add(load(readout.spikes, (visit, at)), load(readout.planes, (step, output, at)), total)
    share: np.float32 = add_up(total)
    return share


@routine
def _share_back(readout: TreeReadout, visit: int, step: int, grad_logits: Array) -> None:
    for at in range(0, readout.spikes.shape[1], LANES):
        spikes = load(readout.spikes, (visit, at))
        grad_spikes = convert(0, np.float32)
        for output in range(len(grad_logits)):
            place = step, output, at
            grad_spikes = multiply_add(load(readout.planes, place), grad_logits[output], grad_spikes)
            store(
                readout.grad_planes, place, multiply_add(spikes, grad_logits[output], load(readout.grad_planes, place))
            )
        store(readout.grad_spikes, (visit, at), grad_spikes)
