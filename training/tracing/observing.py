"""Watches the neurons of a model as it runs in float."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.conversion.builder import Builder
from spikeloom.training.layers.layer import as_array
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.modes import evaluating, in_float

_BATCH_VALUES = 2**23


class Observed(NamedTuple):
    """A layer's `spikes`, and each potential's margin over its threshold, as `[steps, batch, slots, channels]`."""

    spikes: Array
    margins: Array


def observe(model: nn.Module, loader: Loader, builder: Builder, nodes: Array) -> Iterator[tuple[Array, list[Observed]]]:
    """Yield a few of the `nodes` at a time, with what each of the builder's layers did on them."""
    channels = [len(layer.branches[0].bias) for layer in builder.layers]
    size = max(min(_BATCH_VALUES // (builder.steps * max(sum(channels), 1)), loader.batch_size), 1)
    for start in range(0, len(nodes), size):
        part = nodes[start : start + size]
        calls: dict[nn.Module, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        try:
            for layer in builder.layers:
                layer.owner.observer = partial(lambda seen, *tensors: seen.append(tensors), calls[layer.owner])
            with torch.no_grad(), evaluating(model), in_float(model):
                model(loader.inputs(part).to(next(model.parameters())))
        finally:
            for layer in builder.layers:
                layer.owner.observer = None
        shapes = [(builder.steps, len(part), -1, width) for width in channels]
        yield (
            part,
            [
                Observed(*(as_array(tensor).reshape(shape) for tensor in calls[layer.owner].pop(0)))
                for layer, shape in zip(builder.layers, shapes, strict=True)
            ],
        )
