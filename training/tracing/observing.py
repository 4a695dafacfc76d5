"""Watches the neurons of a model as it runs in float, and names its layers."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.stages.spiking import RangeError
from spikeloom.training.layers.attention import SpikingAttention, fixed_gains
from spikeloom.training.layers.layer import as_array
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.modes import evaluating, in_float
from spikeloom.training.tracing.program import python_name, trace

_BATCH_VALUES = 2**22
_NO_MARGINS = np.zeros(0)


class Observed(NamedTuple):
    """A layer's `spikes`, and each potential's margin over its threshold, as `[steps, batch, slots, channels]`.

    Attention shows only its spike counts, as one step, and no margins.
    """

    spikes: Array
    margins: Array = _NO_MARGINS


def observe(model: nn.Module, loader: Loader, builder: Builder, nodes: Array) -> Iterator[tuple[Array, list[Observed]]]:
    """Yield a few of the `nodes` at a time, with what each of the builder's layers did on them."""
    if not builder.layers:  # attention runs on the whole graph
        calls = _calls(model, loader.inputs(nodes), _owners(model, builder))
        yield nodes, [Observed(counts[None, nodes, None]) for (counts,) in calls]
        return
    size = small_batch(builder, loader)
    for start in range(0, len(nodes), size):
        part = nodes[start : start + size]
        yield part, observe_inputs(model, builder, loader.inputs(part))


def small_batch(builder: Builder, loader: Loader) -> int:
    """Return a number of examples for which the model's layers take little memory. A convolution's are very wide."""
    values = builder.steps * sum(len(layer.branches[0].bias) for layer in builder.layers)
    return max(min(_BATCH_VALUES // values, loader.batch_size), 1) if values else loader.batch_size


def observe_inputs(model: nn.Module, builder: Builder, inputs: Any) -> list[Observed]:
    """Return what each of the builder's layers does on one batch, which may have any number of steps."""
    return [
        Observed(*(array.reshape(*array.shape[:2], -1, len(layer.branches[0].bias)) for array in call))
        for call, layer in zip(_calls(model, inputs, _owners(model, builder)), builder.layers, strict=True)
    ]


def spread(nodes: Array, count: int) -> Array:
    """Return at most `count` of the nodes, evenly spaced, since data is often sorted by class."""
    return nodes if len(nodes) <= count else nodes[np.linspace(0, len(nodes) - 1, count).astype(int)]


def layer_names(model: nn.Module, builder: Builder) -> list[str]:
    """Return each spiking layer's name in the model, such as `model[3]`. An imported network gives its file's names."""
    if own := getattr(model, "spiking_layer_names", None):
        return list(own)
    names = {module: python_name(path) for path, module in model.named_modules()}
    return [names[owner] for owner in _owners(model, builder)]


@contextmanager
def naming_layers(model: nn.Module, builder: Builder) -> Iterator[None]:
    """Name the model's layer in the error about a value that no scale holds."""
    try:
        yield
    except CheckFailedError as error:
        if not isinstance(cause := error.__cause__, RangeError):
            raise
        layer = f"layer {cause.layer} ({layer_names(model, builder)[cause.layer - 1]})"
        problem = str(error).partition(":")[2] + ", or raise the threshold" * builder.has_traces  # it sets their scale
        raise CheckFailedError(f"{layer} does not fit the chip's numbers:{problem}") from None


def _owners(model: nn.Module, builder: Builder) -> list[Any]:
    if builder.layers:
        return [layer.owner for layer in builder.layers]
    called = (model.get_submodule(call["layer"]) for call in trace(model).calls if "layer" in call)
    return [layer for layer in called if isinstance(layer, SpikingAttention)]


def _calls(model: nn.Module, inputs: Any, owners: list[Any]) -> list[list[Array]]:
    """Run the model, and return the spikes and the margins of each of the `owners`. One may be listed twice."""
    calls: dict[nn.Module, list[tuple[Tensor, ...]]] = defaultdict(list)
    try:
        for owner in owners:
            owner.observer = partial(lambda seen, *tensors: seen.append(tensors), calls[owner])
        with torch.no_grad(), evaluating(model), in_float(model), fixed_gains(model):
            model(inputs.to(next(model.parameters())))
    finally:
        for owner in owners:
            owner.observer = None
    return [[as_array(tensor) for tensor in calls[owner].pop(0)] for owner in owners]
