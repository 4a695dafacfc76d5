"""Convolutions and poolings as sparse matrices, over images that are flattened channel by channel."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.proxies import NotConvertibleError

MAX_SPARSE_CHANNELS = 2**18
MAX_SYNAPSES = 2**25


class Axis(NamedTuple):
    """How a window moves along one axis of an image. `padding` is the zeros before and after."""

    size: int
    stride: int
    padding: tuple[int, int]
    dilation: int = 1
    rounds_up: bool = False

    def count(self, length: int) -> int:
        """Return the number of windows, as PyTorch counts them."""
        room = length + sum(self.padding) - self.dilation * (self.size - 1) - 1
        if not self.rounds_up:
            return room // self.stride + 1
        return min(math.ceil(room / self.stride) + 1, math.ceil((length + self.padding[0]) / self.stride))

    def places(self, length: int) -> Array:
        """Return the places that each window reads, `[windows, size]`. Those in the padding are out of range."""
        starts = np.arange(self.count(length)) * self.stride - self.padding[0]
        return starts[:, None] + np.arange(self.size) * self.dilation


def output_shape(shape: tuple[int, ...], axes: tuple[Axis, ...], channels: int) -> tuple[int, ...]:
    """Return the shape of the result, and refuse an image that the windows do not fit."""
    if len(shape) != len(axes) + 1:
        taken = "height, width" if len(axes) == 2 else "length"
        raise NotConvertibleError(f"takes [channels, {taken}] for each step of a sample, but it is given {list(shape)}")
    counts = [axis.count(length) for axis, length in zip(axes, shape[1:], strict=True)]
    if min(counts) < 1:
        raise NotConvertibleError(f"has a window that is larger than its input of {list(shape)}")
    if (total := channels * math.prod(counts)) > MAX_SPARSE_CHANNELS:
        raise NotConvertibleError(f"gives {total:,} values a step, above the limit {MAX_SPARSE_CHANNELS:,}")
    return channels, *counts


def convolution_matrix(
    kernel: Array, shape: tuple[int, ...], axes: tuple[Axis, ...], groups: int
) -> scipy.sparse.csr_matrix:
    """Return the matrix `[outputs, inputs]` of a `kernel` `[out, in / groups, ...]` on images of this `shape`."""
    outputs, (channels, reads) = math.prod(output_shape(shape, axes, len(kernel))), kernel.shape[:2]
    if (synapses := outputs * kernel[0].size) > MAX_SYNAPSES:
        raise NotConvertibleError(f"has {synapses:,} synapses, above the limit {MAX_SYNAPSES:,}")
    places, inside = np.zeros((1, 1), np.int32), np.ones((1, 1), bool)  # [windows, taps] within one channel
    for axis, length in zip(axes, shape[1:], strict=True):
        own = axis.places(length)
        places = (places[:, None, :, None] * length + own[:, None]).reshape(len(places) * len(own), -1)
        inside = np.kron(inside, (own >= 0) & (own < length))
    area = math.prod(shape[1:])
    windows, read, taps = np.broadcast_to(inside[:, None], (len(inside), reads, inside.shape[1])).nonzero()
    firsts = np.arange(channels, dtype=np.int32) // (channels // groups) * reads * area
    columns = firsts[:, None] + (read * area + places[windows, taps]).astype(np.int32)
    ends = np.tile(inside.sum(1) * reads, channels).cumsum()
    entries = kernel.reshape(channels, reads, -1)[:, read, taps]
    return scipy.sparse.csr_matrix((entries.ravel(), columns.ravel(), np.r_[0, ends]), (outputs, math.prod(shape)))


def pooling_matrix(shape: tuple[int, ...], axes: tuple[Axis, ...]) -> scipy.sparse.csr_matrix:
    """Return the matrix of ones that sums each window of each channel."""
    return convolution_matrix(np.ones((shape[0], 1, *(axis.size for axis in axes)), np.int32), shape, axes, shape[0])
