"""A threshold encoder that turns features into spikes."""

import math
from typing import Any

import torch
from torch import Tensor

from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import NotConvertibleError, Values, require_flat
from spikeloom.training.layers.layer import Layer

SPIKE_VALUE = 2.0  # what an input spike stands for: about the size of a feature that fires


class OnOffEncoder(Layer):
    """Gives each feature an on and an off channel, so that the first layer adds weights and multiplies nothing.

        on  = 2 where x >= threshold
        off = 2 where x <= -threshold

    A spike has the value 2, since a feature that fires has about that size. No gradient passes.

    Args:
        threshold: The size at which a feature fires. Features have about unit size.

    Shapes:
        `[..., channels]` gives `[..., 2 · channels]`, with the on channels first.
    """

    def __init__(self, threshold: float = 1.0) -> None:
        super().__init__()
        if not threshold > 0:
            raise InputError(f"threshold = {threshold!r}: give a number above 0")
        self.threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        fires = torch.cat([x >= self.threshold, x <= -self.threshold], -1)
        return fires.to(x.dtype) * SPIKE_VALUE

    def wire(self, builder: Builder, x: Any) -> Values:
        values = require_flat(x)
        if values.pooling is not None:
            raise NotConvertibleError("is given pooled values, but the host encodes only the features")
        if not values.feature_format or values.feature_format.threshold:
            raise NotConvertibleError("is given spikes, but the host encodes only the features")
        spikes = builder.features(2 * values.channels, 1 / SPIKE_VALUE, False, self.integer_threshold(values.unit))
        return spikes.first_hops(values.depth)

    def integer_threshold(self, unit: float) -> int:
        """Return the threshold for integer features in which `unit` stands for 1.0."""
        return math.ceil(self.threshold * unit)
