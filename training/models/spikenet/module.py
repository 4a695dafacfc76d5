"""SpikeNet as a composition of layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.training.fused.passes import FusedPass, can_fuse
from spikeloom.training.layers.encoder import SPIKE_VALUE, OnOffEncoder
from spikeloom.training.layers.layer import require_choice
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.readouts import CountReadout, ReadoutLayer, StepReadout
from spikeloom.training.layers.settings import Aggregator, Combine, NeuronOptions
from spikeloom.training.layers.tree_conv import TreeConv
from spikeloom.training.loaders.trees import Trees
from spikeloom.training.models.model import Model
from spikeloom.training.models.spikenet.settings import Pooling


class TreeLayer(nn.Module):
    """A convolution and its neurons."""

    def __init__(self, conv: TreeConv, neurons: Neurons) -> None:
        super().__init__()
        self.conv = conv
        self.neurons = neurons

    def forward(self, x: Tensor, fanouts: Sequence[int]) -> Tensor:
        spikes: Tensor = self.neurons(self.conv(x, fanouts))
        return spikes


class SpikeNet(Model):
    """SpikeNet (Li et al., 2023): a `TreeConv` and `Neurons` for each hop, and a readout of the root's spikes.

        spikes = Neurons(TreeConv(spikes of the layer below))          the first layer reads the features
        logits = readout(the last layer's spikes at all steps)

    On the CPU, one compiled kernel does the work of all the layers, with any loss. With a hook on a layer, or on
    another device, each layer runs its own `forward`, which gives the same results more slowly.

    Args:
        in_channels: Features of a node, as in `graph.channels`.
        out_channels: The number of logits.
        steps: As in `loader.steps`.
        widths: Channels of each layer. The loader needs a fanout for each.
        aggregator: As for `TreeConv`; so is `combine`.
        pooling: `linear` for a `StepReadout`, or `sum` or `mean` for a `CountReadout`.
        recency: As for `StepReadout`.
        input_threshold: Above 0, an `OnOffEncoder` turns the features into spikes.
        dropout: The share of spikes that training drops between layers, from the step at which a node arrives.
        neuron_options: Those of `Neurons`, for every layer. `alpha` is 3 by default.

    Shapes:
        A `Trees` gives `[batch, out_channels]`. The modules are `encoder`, `layer1.conv`, `layer1.neurons`,
        `layer2.conv` and so on, and `readout`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        steps: int,
        widths: Sequence[int] = (128, 64),
        *,
        aggregator: Aggregator = "mean",
        combine: Combine = "add",
        pooling: Pooling = "linear",
        recency: float = 0.5,
        input_threshold: float = 0.0,
        dropout: float = 0.2,
        **neuron_options: Unpack[NeuronOptions],
    ) -> None:
        super().__init__()
        require_choice("pooling", pooling, Pooling)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.steps = steps
        self.widths = tuple(widths)
        self.aggregator = aggregator
        self.combine = combine
        self.pooling = pooling
        self.recency = recency
        self.input_threshold = input_threshold
        self.dropout = dropout
        neuron_options.setdefault("alpha", 3.0)

        self.encoder = OnOffEncoder(input_threshold) if input_threshold else None
        channels = 2 * in_channels if input_threshold else in_channels
        for number, width in enumerate(widths, 1):
            conv = TreeConv(channels, width, aggregator=aggregator, combine=combine)
            self.add_module(f"layer{number}", TreeLayer(conv, Neurons(**neuron_options)))
            channels = 2 * width if combine == "concat" else width
        self.readout: ReadoutLayer
        if pooling == "linear":
            self.readout = StepReadout(channels, out_channels, steps, recency=recency)
        else:
            self.readout = CountReadout(channels, out_channels, mean=pooling == "mean")

    @property
    def layers(self) -> list[TreeLayer]:
        return [getattr(self, f"layer{number + 1}") for number in range(len(self.widths))]

    def arguments(self) -> dict[str, Any]:
        first = self.layers[0].neurons
        return super().arguments() | (first.arguments() if isinstance(first, Neurons) else {})

    def extra_repr(self) -> str:
        return f"steps={self.steps}, dropout={self.dropout}"

    def forward(self, trees: Trees) -> Tensor:
        if self._can_fuse(trees):
            is_random = self.training and self.dropout
            return self._fused(trees, salt=int(torch.randint(2**62, ())) if is_random else 0).logits()
        x = trees.features
        if self.encoder:
            x = self.encoder(x)
        for depth, layer in enumerate(self.layers):
            if depth:
                x = self._dropped(x, trees)
            x = layer(x, trees.fanouts)
        logits: Tensor = self.readout(x)
        return logits

    def cross_entropy(self, inputs: Trees, labels: Tensor) -> Tensor:
        """Return the batch's mean loss.

        The kernel finds it and its gradients in one pass, where `forward` takes two.

        A node's dropout follows from the trees' own seed, so it is the same in any batch.
        """
        are_classes = labels.shape == (len(inputs),) and not labels.is_floating_point()
        if self._can_fuse(inputs) and are_classes and 0 <= labels.min() <= labels.max() < len(self.readout.bias):
            return self._fused(inputs, salt=0).cross_entropy(labels)
        return super().cross_entropy(inputs, labels)

    def _dropped(self, spikes: Tensor, trees: Trees) -> Tensor:
        dropped = nn.functional.dropout(spikes, self.dropout, self.training)
        if not self.training or not isinstance(trees, Trees):
            return dropped
        return torch.where(self._encoded(trees).has_arrived[:, :, None, None], dropped, spikes)

    def _can_fuse(self, trees: Trees) -> bool:
        if not isinstance(trees, Trees) or self.dropout >= 1:  # conversion passes a proxy
            return False
        if any(type(layer) is not TreeLayer for layer in self.layers):
            return False
        if self.encoder and type(self.encoder) is not OnOffEncoder:
            return False
        channels = 2 * trees.source.channels if self.encoder else trees.source.channels
        return can_fuse(self, trees, channels, self._pairs(), self.readout)

    def _fused(self, trees: Trees, salt: int) -> FusedPass:
        input_unit = 1 / SPIKE_VALUE if self.encoder else FEATURE_UNIT
        dropout = self.dropout if self.training else 0.0
        return FusedPass(self._encoded(trees), input_unit, self._pairs(), self.readout, dropout, salt)

    def _encoded(self, trees: Trees) -> Trees:
        """Return the trees as the first layer reads them. A node whose features send no spike has not yet arrived."""
        if type(self.encoder) is not OnOffEncoder:
            return trees
        return replace(trees, source=trees.source.encoded(self.encoder.integer_threshold(FEATURE_UNIT)))

    def _pairs(self) -> list[tuple[TreeConv, Neurons]]:
        return [(layer.conv, layer.neurons) for layer in self.layers]
