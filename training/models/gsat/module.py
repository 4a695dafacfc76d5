"""GSAT as a composition of layers."""

from collections.abc import Sequence

from torch import Tensor

from spikeloom.training.layers.attention import SpikingAttention
from spikeloom.training.layers.settings import Surrogate
from spikeloom.training.loaders.whole_graph import WholeGraph
from spikeloom.training.models.model import Model


class GSAT(Model):
    """GSAT, reconstructed from its paper's prose: hidden layers of `SpikingAttention`, and a last one of one head.

        x      = SpikingAttention(x)          for each width; the first reads the features
        logits = SpikingAttention(x)          with one channel for each output

    Args:
        in_channels: Features of a node, as in `graph.channels`.
        out_channels: The number of logits.
        widths: Channels of each head, in each hidden layer.
        heads: Heads of each hidden layer.
        attention_steps: The neurons' steps.
        remove_edges: The share of edges that each hidden head removes.
        mu: As for `SpikingAttention`; so are `dropout`, `edge_dropout`, `surrogate`, `alpha`, `seed` and
            `weight_bits`.

    Shapes:
        A `WholeGraph` gives `[batch, out_channels]`. The modules are `layer1`, `layer2` and so on.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int] = (8,),
        *,
        heads: int = 8,
        mu: float = 0.25,
        attention_steps: int = 8,
        remove_edges: float = 0.0,
        dropout: float = 0.85,
        edge_dropout: float = 0.3,
        surrogate: Surrogate = "sigmoid",
        alpha: float = 4.0,
        seed: int = 0,
        weight_bits: int = 8,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.widths = tuple(widths)
        self.heads = heads
        self.mu = mu
        self.attention_steps = attention_steps
        self.remove_edges = remove_edges
        self.dropout = dropout
        self.edge_dropout = edge_dropout
        self.surrogate = surrogate
        self.alpha = alpha
        self.seed = seed
        self.weight_bits = weight_bits

        channels = in_channels
        for depth, width in enumerate((*widths, out_channels)):
            is_hidden = depth < len(widths)
            layer = SpikingAttention(
                channels,
                width,
                heads if is_hidden else 1,
                hidden=is_hidden,
                mu=mu,
                steps=attention_steps,
                remove_edges=remove_edges if is_hidden else 0.0,
                dropout=dropout,
                edge_dropout=edge_dropout,
                surrogate=surrogate,
                alpha=alpha,
                seed=seed,
                depth=depth,
                weight_bits=weight_bits,
            )
            self.add_module(f"layer{depth + 1}", layer)
            channels = heads * width

    @property
    def layers(self) -> list[SpikingAttention]:
        return [getattr(self, f"layer{depth + 1}") for depth in range(len(self.widths) + 1)]

    def extra_repr(self) -> str:
        return ""

    def forward(self, graph: WholeGraph) -> Tensor:
        x = graph.features
        for layer in self.layers:
            x = layer(x, graph)
        logits: Tensor = x
        return logits
