"""The weights between two layers of a NIR graph, in the form that synapses can hold. A convolution stays sparse."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.nir.dynamics import for_each
from spikeloom.conversion.nir.structure import kind_of
from spikeloom.conversion.windows import MAX_SPARSE_CHANNELS, Axis, convolution_matrix, output_shape

Shape = tuple[int, ...]


class Dense(NamedTuple):
    weight: Array
    bias: Array


class Conv(NamedTuple):
    """A convolution of values in the shape `given`, with PyTorch's arguments."""

    weight: Array
    bias: Array
    given: Shape
    stride: Shape
    padding: Shape | str
    dilation: Shape
    groups: int

    @property
    def axes(self) -> tuple[Axis, ...]:
        sizes = self.weight.shape[2:]
        if isinstance(self.padding, str):
            spans = [
                gap * (size - 1) * (self.padding == "same") for size, gap in zip(sizes, self.dilation, strict=True)
            ]
        else:
            spans = [2 * padding for padding in self.padding]
        return tuple(map(Axis, sizes, self.stride, [(span // 2, span - span // 2) for span in spans], self.dilation))

    @property
    def shape(self) -> Shape:
        return output_shape(self.given, self.axes, len(self.weight))


class Pool(NamedTuple):
    """The sum or the mean of each window of values in the shape `given`."""

    is_mean: bool
    given: Shape
    kernel_size: Shape
    stride: Shape
    padding: Shape

    def as_conv(self) -> Conv:
        channels = self.given[0]
        weight = np.full((channels, 1, *self.kernel_size), 1 / math.prod(self.kernel_size) if self.is_mean else 1.0)
        return Conv(weight, np.zeros(channels), self.given, self.stride, self.padding, (1, 1), channels)


@dataclass(frozen=True, eq=False)
class Path:
    """What one source adds to a node: its values pooled `before`, weighted, pooled `after`, and times `factors`.

    Attributes:
        shape: That of the result, in which `factors` has a value for each.
    """

    source: str
    shape: Shape
    factors: Array
    before: tuple[Pool, ...] = ()
    weights: Dense | Conv | None = None
    after: tuple[Pool, ...] = ()

    def of(self, values: Array) -> Array:
        """Apply it to `[batch, values]`."""
        matrix, bias = self._affine
        result: Array = (scipy.sparse.csr_matrix(values) @ matrix).toarray() if self.is_sparse else values @ matrix
        return result + bias

    @property
    def bias(self) -> Array:
        return self._affine[1]

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.weights, Dense)

    def as_dense(self) -> Dense:
        """Return it as one matrix on the flat source."""
        matrix, bias = self._affine
        return Dense(matrix.T.toarray() if self.is_sparse else matrix.T, bias)

    def plus(self, other: "Path") -> "Path":
        """Return the dense sum of two paths from one source."""
        first, second = self.as_dense(), other.as_dense()
        dense = Dense(first.weight + second.weight, first.bias + second.bias)
        return replace(start(self.source, self.shape), weights=dense)

    def through(self, node: Any, takes_bias: bool) -> "Path":
        """Extend it by a node. Of the paths that add up in one node, only one takes that node's bias."""
        kind = kind_of(node)
        if kind == "Scale":
            return replace(self, factors=self.factors * _finite(for_each(node, "scale", self.shape)))
        if kind == "Flatten":
            first, last = (int(axis) % len(self.shape) for axis in (node.start_dim, node.end_dim))
            joined = math.prod(self.shape[first : last + 1])
            return replace(self, shape=(*self.shape[:first], joined, *self.shape[max(first, last + 1) :]))
        if kind.endswith("Pool2d"):
            return self._pooled(node)
        weight = _finite(np.asarray(node.weight, np.float64))
        bias = _finite(for_each(node, "bias", weight.shape[:1])) * takes_bias
        return self._convolved(node, weight, bias) if kind.startswith("Conv") else self._multiplied(weight, bias)

    def _multiplied(self, weight: Array, bias: Array) -> "Path":
        if weight.ndim != 2 or weight.shape[1] != len(self.factors):
            raise ValueError(f"its weights are {list(weight.shape)}, and it is given {len(self.factors):,} values")
        if self.weights is None:
            return Path(self.source, (len(bias),), np.ones(len(bias)), self.before, Dense(weight * self.factors, bias))
        matrix, own = self._affine
        dense = Dense((matrix @ weight.T).T, weight @ own + bias)
        return Path(self.source, (len(bias),), np.ones(len(bias)), weights=dense)

    def _convolved(self, node: Any, weight: Array, bias: Array) -> "Path":
        if self.weights is not None:
            raise ValueError("it follows other weights with no neurons between them; merge the two, or add neurons")
        axes, groups = weight.ndim - 2, int(node.groups)
        if axes != int(kind_of(node)[4]) or groups < 1 or len(weight) % groups:
            raise ValueError(f"its weights are {list(weight.shape)}, in {groups} groups")
        if len(self.shape) != axes + 1 or self.shape[0] != weight.shape[1] * groups:
            raise ValueError(f"its weights are {list(weight.shape)}, and it is given {list(self.shape)} values")
        factors = np.repeat(self._by_channel().reshape(groups, -1), len(weight) // groups, 0)
        padding = node.padding if isinstance(node.padding, str) else _sizes(node, "padding", axes, 0)
        stride, dilation = _sizes(node, "stride", axes, 1), _sizes(node, "dilation", axes, 1)
        if padding == "same" and max(stride) > 1:
            raise ValueError("its padding is 'same', which needs a stride of 1")
        weight = weight * factors.reshape(*factors.shape, *[1] * axes)
        conv = Conv(weight, bias, self.shape, stride, padding, dilation, groups)
        return replace(start(self.source, conv.shape), before=self.before, weights=conv)

    def _pooled(self, node: Any) -> "Path":
        if len(self.shape) != 3:
            raise ValueError(f"it takes [channels, height, width], and it is given {list(self.shape)} values")
        sizes = _sizes(node, "kernel_size", 2, 1), _sizes(node, "stride", 2, 1), _sizes(node, "padding", 2, 0)
        pool = Pool(kind_of(node) == "AvgPool2d", self.shape, *sizes)
        if any(
            2 * pad > size or size > length + 2 * pad
            for size, pad, length in zip(*sizes[::2], self.shape[1:], strict=True)
        ):
            raise ValueError(f"its window of {list(sizes[0])} does not fit its padding, or {list(self.shape)} values")
        if self.weights and any(pool.padding):
            raise ValueError("it pads the currents of a convolution; pool with no padding, or after the neurons")
        shape = pool.as_conv().shape
        path = replace(self, shape=shape, factors=np.repeat(self._by_channel(), math.prod(shape[1:])))
        return replace(path, after=(*self.after, pool)) if self.weights else replace(path, before=(*self.before, pool))

    def _by_channel(self) -> Array:
        factors = self.factors.reshape(self.shape[0], -1)
        if (factors != factors[:, :1]).any():
            raise ValueError("the Scale before it differs within a channel, which no shared weights can hold")
        return factors[:, 0]

    @cached_property
    def _affine(self) -> tuple[Any, Array]:
        """The matrix `[in, out]`, which is sparse unless the weights are dense, and the bias."""
        matrix, bias = scipy.sparse.diags(self.factors), np.zeros(len(self.factors))
        for step in reversed([*self.before, *filter(None, [self.weights]), *self.after]):
            if isinstance(step, Dense):
                own, added = step
            else:
                conv = step.as_conv() if isinstance(step, Pool) else step
                own = convolution_matrix(conv.weight, conv.given, conv.axes, conv.groups)
                added = np.repeat(conv.bias, math.prod(conv.shape[1:]))
            matrix, bias = matrix @ own, bias + matrix @ added
        return matrix.T.tocsr() if self.is_sparse else np.ascontiguousarray(matrix.T), bias


def start(source: str, shape: Shape) -> Path:
    """Return the path that passes a source's values on as they are."""
    if not 0 < math.prod(shape) <= MAX_SPARSE_CHANNELS:
        raise ValueError(f"it has {math.prod(shape):,} values, and may have 1 to {MAX_SPARSE_CHANNELS:,}")
    return Path(source, shape, np.ones(math.prod(shape)))


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError("it has weights that are not finite")
    return values


def _sizes(node: Any, name: str, axes: int, least: int) -> Shape:
    sizes = np.ravel(getattr(node, name)).astype(int)
    if len(sizes) not in (1, axes) or sizes.min() < least:
        raise ValueError(f"its {name} is {sizes.tolist()}")
    return tuple(np.resize(sizes, axes).tolist())
