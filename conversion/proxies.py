"""Proxies for tensors while a model is traced. A proxy records where values come from, not the values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.quantizer import FloatProjection, Part
from spikeloom.graphs.sampler import hop_starts

MAX_CHANNELS = 8_192  # of a dense layer


class NotConvertibleError(Exception):
    """A layer or an operation has no integer form. The message continues a sentence that begins with its name."""


class FeatureFormat(NamedTuple):
    """How the host sends features: as values if `graded`, else as spikes, which a `threshold` above 0 makes."""

    channels: int
    graded: bool
    threshold: int


@dataclass(frozen=True, eq=False)
class Values:
    """A proxy for features or spikes, `[steps, batch, slots, channels]`.

    Attributes:
        hops: For each hop of the tree that it still covers, the signals that it is made of.
        unit: The integer that stands for 1.0.
        feature_format: None for the spikes of neurons.
        shape: That of an image, whose values in order are the `channels`.
        pooling: A sparse matrix of whole numbers that gives the channels from the signals. The next weights apply it.
        pools: The layers that make up that pooling.
    """

    fanouts: tuple[int, ...]
    hops: tuple[tuple[Part, ...], ...]
    channels: int
    unit: float = 1.0
    feature_format: FeatureFormat | None = None
    shape: tuple[int, ...] | None = None
    pooling: Any = None
    pools: tuple[Any, ...] = ()

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.shape or (self.channels,)

    @property
    def is_graded(self) -> bool:
        return bool(self.feature_format and self.feature_format.graded)

    @property
    def is_sum(self) -> bool:
        """Whether some of its signals overlap, as after `spikes + spikes`."""
        return sum(part.channels for part in self.hops[0]) > max(part.first + part.channels for part in self.hops[0])

    @property
    def depth(self) -> int:
        return len(self.hops)

    def first_hops(self, count: int) -> "Values":
        return replace(self, hops=self.hops[:count])


class Branch(NamedTuple):
    """One layer's share of a current, with a projection for each hop. Spikes added as they are have no `owner`.

    Attributes:
        bias: That of each output, before pooling adds up `summed` equal ones and divides by `divisor`.
        norm: The batch normalisation that is folded in.
        pools: The layers that pool its currents.
    """

    owner: Any
    inputs: Values
    hops: tuple[FloatProjection, ...]
    bias: Array
    norm: Any = None
    summed: int = 1
    divisor: int = 1
    pools: tuple[Any, ...] = ()

    @property
    def pooled_bias(self) -> Array:
        return self.bias if self.summed == self.divisor else self.bias.astype(np.float64) * (self.summed / self.divisor)


@dataclass(frozen=True, eq=False)
class Currents:
    """A proxy for the input currents of neurons, `[steps, batch, slots, channels]`: a sum of branches."""

    fanouts: tuple[int, ...]
    branches: tuple[Branch, ...]
    shape: tuple[int, ...] | None = None

    @property
    def depth(self) -> int:
        return len(self.branches[0].hops)

    @property
    def channels(self) -> int:
        return len(self.branches[0].bias)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.shape or (self.channels,)

    def first_hops(self, count: int) -> "Currents":
        branches = tuple(branch._replace(hops=branch.hops[:count]) for branch in self.branches)
        return replace(self, branches=branches)


@dataclass(frozen=True)
class NodeValues:
    """A proxy for the signal `name`, `[nodes, channels]`, over a whole graph."""

    name: str
    channels: int


@dataclass(frozen=True)
class Logits:
    """A proxy for a model's result, `[batch, outputs]`."""

    outputs: int


@dataclass(frozen=True)
class LoaderBatch:
    """A proxy for the batch that a loader gives a model."""

    features: Values | NodeValues
    fanouts: tuple[int, ...] = ()


Proxy = Values | Currents | NodeValues | Logits | LoaderBatch

_DESCRIPTIONS = {
    Values: "features or spikes",
    Currents: "currents",
    NodeValues: "the values of a whole graph",
    Logits: "logits",
    LoaderBatch: "the whole batch, not its features",
}


def out_of_place(given: object, needed: str) -> NotConvertibleError:
    found = _DESCRIPTIONS.get(type(given), repr(given))
    return NotConvertibleError(f"is out of place: it is given {found}, and takes {needed}")


def require_values(given: object) -> Values:
    if not isinstance(given, Values):
        raise out_of_place(given, "a tree's features, or the spikes of Neurons")
    return given


def require_flat(given: object) -> Values:
    values = require_values(given)
    if len(values.sample_shape) > 1:
        raise NotConvertibleError(f"is given images of {list(values.sample_shape)}; put a Flatten before it")
    return values


def require_currents(given: object) -> Currents:
    if not isinstance(given, Currents):
        raise out_of_place(given, "the currents of a Linear, a convolution or a TreeConv")
    return given


def require_tree(given: object) -> Values | Currents:
    if not isinstance(given, Values | Currents):
        raise out_of_place(given, "a tree's spikes or currents")
    return given


def slot_count(tree: Values | Currents) -> int:
    return hop_starts(tree.fanouts)[tree.depth]


def first_slots(given: object, count: int) -> Values | Currents:
    tree = require_tree(given)
    ends = hop_starts(tree.fanouts)[1 : tree.depth + 1]
    if count not in ends:
        raise NotConvertibleError(f"keeps {count} slots, and hops end after {', '.join(map(str, ends))}")
    return tree.first_hops(ends.index(count) + 1)


def add(first: object, second: object) -> Values | Currents:
    """Add two proxies. A sum of currents becomes several projections into one population."""
    left, right = _alike([first, second])
    if left.channels != right.channels:
        raise NotConvertibleError(f"adds {left.channels:,} channels to {right.channels:,}")
    if left.sample_shape != right.sample_shape:
        raise NotConvertibleError(f"adds a shape of {list(left.sample_shape)} to one of {list(right.sample_shape)}")
    if isinstance(left, Values) and isinstance(right, Values):
        _require_unpooled([left, right])
        hops = tuple(one + other for one, other in zip(left.hops, right.hops, strict=True))
        return replace(left, hops=hops)
    return Currents(left.fanouts, _branches(left) + _branches(right), left.shape)


def concatenate(given: Sequence[object]) -> Values:
    """Concatenate proxies for spikes along the channels."""
    pieces = [require_values(piece) for piece in _alike(given)]
    _require_unpooled(pieces)
    if len({piece.sample_shape[1:] for piece in pieces}) > 1:
        raise NotConvertibleError("joins images of different sizes")
    hops: list[list[Part]] = [[] for _ in pieces[0].hops]
    channels = 0
    for piece in pieces:
        for joined, parts in zip(hops, piece.hops, strict=True):
            joined += [replace(part, first=part.first + channels) for part in parts]
        channels += piece.channels
    shape = sum(piece.sample_shape[0] for piece in pieces), *pieces[0].sample_shape[1:]
    return Values(pieces[0].fanouts, tuple(map(tuple, hops)), channels, shape=shape)


def _require_unpooled(pieces: Sequence[Values]) -> None:
    if any(piece.pooling is not None for piece in pieces):
        raise NotConvertibleError("joins pooled spikes; join them before pooling, or give each its own weights")


def _alike(given: Sequence[object]) -> list[Values | Currents]:
    trees = [require_tree(piece) for piece in given]
    if any(isinstance(tree, Values) and tree.feature_format for tree in trees):
        raise NotConvertibleError("joins the features to something else; pass them through a Linear first")
    slots = sorted({slot_count(tree) for tree in trees})
    if len(slots) > 1:
        raise NotConvertibleError(
            f"joins {slots[0]} slots to {slots[-1]}; cut the larger tensor first, with [:, :, :{slots[0]}]"
        )
    return trees


def _branches(tree: Values | Currents) -> tuple[Branch, ...]:
    if isinstance(tree, Currents):
        return tree.branches
    identity = scipy.sparse.identity(tree.channels, np.float32, "csr")
    if len(tree.sample_shape) == 1 and tree.channels <= MAX_CHANNELS:  # neurons with relays take only dense weights
        identity = identity.toarray()
    hops = tuple(FloatProjection(parts, identity, 1 / tree.unit, tree.pooling) for parts in tree.hops)
    return (Branch(None, tree, hops, np.zeros(tree.channels)),)
