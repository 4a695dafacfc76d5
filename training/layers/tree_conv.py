"""Graph convolution over a sampled neighbourhood tree, as in GraphSAGE. A slot is a position in the tree."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.base.errors import InputError
from spikeloom.conversion import proxies
from spikeloom.conversion.builder import Builder
from spikeloom.graphs.sampler import hop_starts
from spikeloom.training.layers.layer import Layer, as_array, require_choice
from spikeloom.training.layers.pruning import zero_smallest
from spikeloom.training.layers.rounding import Rounding
from spikeloom.training.layers.settings import Aggregator, Combine


class TreeConv(Layer):
    """Gives each slot of a tree a current from itself and its children, which are its sampled neighbours.

        current = weight · x + neighbour_weight · aggregate(x of the children) + bias

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output. With `concat` there are twice as many.
        aggregator: `mean`, `sum`, `max`, or `max-after`, which is taken after the weights and does not convert.
        combine: `add` the two terms, `concat` them, or add them with one `shared` matrix.

    Shapes:
        `conv(x, fanouts)` takes `[steps, batch, slots, in_channels]`, with the slots of the root and then of
        each hop. The result lacks the outermost hop, which has no children: with the fanouts (5, 2), 16 slots
        become 6, and after one more TreeConv, 1. With no fanouts a node has no children, and this is a linear layer.
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, aggregator: Aggregator = "mean", combine: Combine = "add"
    ) -> None:
        super().__init__()
        require_choice("aggregator", aggregator, Aggregator)
        require_choice("combine", combine, Combine)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.aggregator = aggregator
        self.combine = combine
        self.rounding: Rounding | None = None
        own = nn.Linear(in_channels, out_channels)  # only for its initial values
        self.weight = own.weight
        self.bias = own.bias
        if combine != "shared":
            neighbours = nn.Linear(in_channels, out_channels, bias=combine == "concat")
            self.neighbour_weight = neighbours.weight
            self.neighbour_bias = neighbours.bias

    def forward(self, x: Tensor, fanouts: Sequence[int]) -> Tensor:
        if not fanouts:
            return self._linear(x, *self.terms()[::2])
        starts = hop_starts(fanouts)
        if x.ndim != 4 or x.shape[2] not in starts[2:]:
            raise InputError(
                f"TreeConv takes [steps, batch, slots, channels], where the fanouts {tuple(fanouts)} allow "
                f"{' or '.join(map(str, starts[2:]))} slots, not {list(x.shape)}; each TreeConv uses up one hop"
            )
        own_weights, neighbour_weights, bias = self.terms()
        parents = starts.index(x.shape[2]) - 1
        from_children = []
        for hop in range(parents):
            children = x[:, :, starts[hop + 1] : starts[hop + 2]].unflatten(2, (-1, fanouts[hop]))
            from_children.append(self._from_children(children, neighbour_weights))
        return self._linear(x[:, :, : starts[parents]], own_weights, bias) + torch.cat(from_children, 2)

    def wire(self, builder: Builder, x: Any, fanouts: Sequence[int]) -> Any:
        if self.aggregator == "max-after":
            raise proxies.NotConvertibleError("takes a maximum after the weights, which no synapse can; use max")
        if fanouts != builder.fanouts:
            raise proxies.NotConvertibleError(f"is given other fanouts than the loader's, {builder.fanouts}")
        own_weights, neighbour_weights, bias = map(as_array, self.terms())
        own = builder.weigh(self, x, own_weights, bias)
        if not fanouts:
            return own
        from_children = builder.weigh_children(self, x, neighbour_weights, self.aggregator)
        return proxies.add(own.first_hops(from_children.depth), from_children)

    def terms(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the `[out, in]` matrices for a slot and for its children, and the bias, whatever `combine` is."""
        if self.combine == "shared":
            return self.weight, self.weight, self.bias
        if self.combine == "add":
            return self.weight, self.neighbour_weight, self.bias
        blank = torch.zeros_like(self.weight)  # each matrix drives its own half of the channels
        own = torch.cat([self.weight, blank])
        neighbours = torch.cat([blank, self.neighbour_weight])
        return own, neighbours, torch.cat([self.bias, self.neighbour_bias])

    def divisor(self, fanout: int) -> int:
        """Return what the sum of so many children is divided by."""
        return fanout if self.aggregator == "mean" else 1

    def matrices(self) -> list[Tensor]:
        """Return its weight parameters, each `[out, in]`."""
        return [self.weight] if self.combine == "shared" else [self.weight, self.neighbour_weight]

    def prune(self, share: float) -> None:
        """Zero this share of the weights, the smallest. One that training later pushes far enough comes back."""
        zero_smallest(self.matrices(), share)

    def _from_children(self, children: Tensor, weights: Tensor) -> Tensor:
        """Aggregate `children`, `[steps, batch, parents, fanout, channels]`, and apply the weights."""
        if self.aggregator == "max-after":
            return functional.linear(children, weights).amax(3)
        pooled = children.amax(3) if self.aggregator == "max" else children.sum(3)
        return self._linear(pooled, weights, divisor=self.divisor(children.shape[3]))

    def _linear(self, inputs: Tensor, weights: Tensor, bias: Tensor | None = None, divisor: int = 1) -> Tensor:
        if self.rounding:
            return self.rounding.linear(inputs, weights, bias, divisor)
        return functional.linear(inputs, weights / divisor, bias)
