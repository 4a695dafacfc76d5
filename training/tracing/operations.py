"""The operations that a convertible `forward` may use between its layers. Each works on tensors and on proxies."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from spikeloom.conversion import images, proxies
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import LoaderBatch, NotConvertibleError

_ATTRIBUTES = "features", "fanouts", "shape"
_ALL = slice(None)


class Operation(NamedTuple):
    """One operation between layers.

    Attributes:
        spellings: The functions and the names of tensor methods that torch.fx records for it.
        compute: Applies it to tensors. Its first argument is whether the model is in training mode.
        wire: Applies it to proxies. Its first argument is the builder.
    """

    spellings: tuple[Any, ...]
    compute: Callable[..., Any]
    wire: Callable[..., Any]


def _attribute(_training: bool, given: Any, name: str) -> Any:
    if name not in _ATTRIBUTES:  # the name may come from a file
        raise NotConvertibleError(f"reads .{name}, and may read only {', '.join(_ATTRIBUTES)}")
    return getattr(given, name)


def _wire_attribute(builder: Builder, given: Any, name: str) -> Any:
    if name == "shape":
        tree = proxies.require_tree(given)
        slots = (proxies.slot_count(tree),) if builder.has_slots else ()
        return builder.steps, None, *slots, *tree.sample_shape
    if not isinstance(given, LoaderBatch) or name not in _ATTRIBUTES:
        raise NotConvertibleError(f"reads .{name}, which cannot be converted")
    return getattr(given, name)


def _wire_index(builder: Builder, given: Any, index: Any) -> Any:
    if isinstance(given, tuple):
        return given[index]
    if builder.has_slots and isinstance(index, tuple) and len(index) > 2:
        steps, batch, slots, *channels = index
        if (steps, batch, *channels) in ((_ALL, _ALL), (_ALL, _ALL, _ALL)):
            if slots == 0:
                return proxies.first_slots(given, 1)
            if isinstance(slots, slice) and not slots.start and slots.step is None and slots.stop:
                return proxies.first_slots(given, slots.stop)
    raise NotConvertibleError("may only keep a tree's first slots, as in [:, :, :1], or its root, as in [:, :, 0]")


def _wire_add(_builder: Builder, first: Any, second: Any) -> Any:
    return proxies.add(first, second)


def _wire_cat(builder: Builder, tensors: Sequence[Any], dim: int = 0) -> Any:
    if (axes := len(proxies.require_tree(tensors[0]).sample_shape)) > 1:
        if dim not in (-axes, 2):
            raise NotConvertibleError("may only join the channels of images, with dim=2")
    elif dim not in (-1, 3 if builder.has_slots else 2):
        raise NotConvertibleError("may only join channels, with dim=-1")
    return proxies.concatenate(tensors)


def _wire_sum(builder: Builder, given: Any, dim: int | None = None) -> Any:
    if dim != 0:
        raise NotConvertibleError("may only sum over the steps, with dim=0, at the end of the model")
    return builder.sum_steps(given)


def _flatten(_training: bool, given: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    return given.flatten(start_dim, end_dim)


def _wire_flatten(_builder: Builder, given: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    return images.flatten(given, start_dim, end_dim)


def _dropout(is_training: bool, given: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return functional.dropout(given, p, is_training)


def _wire_dropout(_builder: Builder, given: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if training:
        raise NotConvertibleError("drops values outside training too; pass training=self.training")
    return given


OPERATIONS = {
    "attribute": Operation((getattr,), _attribute, _wire_attribute),
    "index": Operation((operator.getitem,), lambda _, given, index: given[index], _wire_index),
    "add": Operation((operator.add, torch.add, "add"), lambda _, first, second: first + second, _wire_add),
    "cat": Operation((torch.cat, torch.concat), lambda _, tensors, dim=0: torch.cat(tensors, dim), _wire_cat),
    "sum": Operation((torch.sum, "sum"), lambda _, given, dim: given.sum(dim), _wire_sum),
    "flatten": Operation((torch.flatten, "flatten"), _flatten, _wire_flatten),
    "dropout": Operation((functional.dropout,), _dropout, _wire_dropout),
}
