"""Graph attention whose weights are spike counts, reconstructed from the prose of GSAT's paper."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh

from spikeloom.base.errors import InputError
from spikeloom.conversion.attention import FULL_VALUE, FloatAttention, encoder, narrow_theta
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.formats import WEIGHT_BITS
from spikeloom.conversion.proxies import Logits, NodeValues, out_of_place
from spikeloom.training.layers.attention_steps import attend, count_spikes, input_currents
from spikeloom.training.layers.layer import Layer, as_array, require_choice, straight_through
from spikeloom.training.layers.settings import MAX_ATTENTION_STEPS, Surrogate
from spikeloom.training.layers.sparse_product import drop, drop_entries, sparse_product
from spikeloom.training.loaders.whole_graph import WholeGraph

_BELOW_ANY_WEIGHT = 1e-3  # off a whole threshold, so that a sum that just reaches it fires in float too


class SpikingAttention(Layer):
    """Sums each node's neighbours with weights that two spiking neurons for each node count out. For each head:

        H       = X · weights
        Z(t)    ~ Bernoulli(4 · H, limited to [0, 1])
        V       = V + Z(t) · theta;  S(t) = V >= mu;  V = V - mu · S(t)
        a[i, j] = Σ S1(t) of i + Σ S2(t) of j, and one more if i is j     on edges and self-loops
        out[i]  = Σ a[i, j] · H[j] / sqrt(row sum i · column sum j) + bias

    It trains in float. Out of training mode, the draws of Z are those of the integer network.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of each head.
        heads: The number of heads.
        hidden: Join the heads and apply ReLU. Otherwise they are averaged, and are the logits.
        mu: The neurons' threshold.
        steps: The neurons' steps, at most 127.
        remove_edges: The share of edges that each head removes. Each pass scales theta to give it.
        dropout: The share of the input that training drops.
        edge_dropout: The share of the edges that training drops.
        surrogate: As for `Neurons`; so is `alpha`.
        seed: Decides the draws of Z.
        depth: The layer's place in its model, from 0, which gives it draws of its own.
        weight_bits: Those of theta, which is on the chip. Below 8, it is rounded in training too.

    Shapes:
        `attention(x, graph)` takes `graph.features` or `[nodes, in_channels]`, and a `WholeGraph`. A hidden layer
        gives `[nodes, heads · out_channels]`. Any other gives `[batch, out_channels]`, for the batch's nodes.

    Attributes:
        gain: Each head's factor on theta, from the last pass.
        fits_gain: Set it to False to keep `gain` as it is.
        observer: If set, each call gives it the attention neurons' spike counts.
    """

    gain: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        *,
        hidden: bool = True,
        mu: float = 0.25,
        steps: int = 8,
        remove_edges: float = 0.0,
        dropout: float = 0.0,
        edge_dropout: float = 0.0,
        surrogate: Surrogate = "sigmoid",
        alpha: float = 4.0,
        seed: int = 0,
        depth: int = 0,
        weight_bits: int = 8,
    ) -> None:
        super().__init__()
        require_choice("surrogate", surrogate, Surrogate)
        if not 1 <= steps <= MAX_ATTENTION_STEPS or not mu > 0:
            raise InputError(f"steps must be from 1 to {MAX_ATTENTION_STEPS} and mu above 0, not {steps} and {mu}")
        if not 2 <= weight_bits <= WEIGHT_BITS:
            raise InputError(f"weight_bits = {weight_bits!r}: give a whole number from 2 to {WEIGHT_BITS}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.hidden = hidden
        self.mu = mu
        self.steps = steps
        self.remove_edges = remove_edges
        self.dropout = dropout
        self.edge_dropout = edge_dropout
        self.surrogate = surrogate
        self.alpha = alpha
        self.seed = seed
        self.depth = depth
        self.weight_bits = weight_bits
        self.fits_gain = True
        self.observer: Callable[[Tensor], None] | None = None
        self.weights = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_channels, heads * out_channels)))
        glorot_bound = (6 / (out_channels + 2)) ** 0.5
        self.theta = nn.Parameter(torch.rand(heads, out_channels, 2) * glorot_bound)
        self.bias = nn.Parameter(torch.zeros(heads * out_channels if hidden else out_channels))
        self.register_buffer("gain", torch.ones(heads))

    def forward(self, x: Tensor | scipy.sparse.csr_matrix, graph: WholeGraph) -> Tensor:
        if self.training:
            noise = int(torch.randint(2**62, ())) if graph.seed is None else graph.seed
            seeds = np.random.default_rng(noise).integers(2**31, size=(self.depth + 1, 2))
            input_seed, edge_seed = seeds[-1].tolist()
            x = drop(x, self.dropout, input_seed)
            kept = drop_entries(graph.links, self.edge_dropout, edge_seed)
            draw_seed = noise + self.depth
        else:
            kept = graph.links
            draw_seed = self._integer_seed
        values = x @ self.weights if isinstance(x, Tensor) else sparse_product(x, self.weights)
        counts = self._spike_counts(values, graph, draw_seed)
        if self.observer:
            self.observer(counts)
        heads = attend(values.unflatten(1, (self.heads, -1)), counts, graph.links, kept)
        if self.hidden:
            return (heads.flatten(1) + self.bias).relu()
        return (heads.mean(1) + self.bias)[graph.nodes]

    def wire(self, builder: Builder, x: Any, graph: Any) -> NodeValues | Logits:
        if not isinstance(x, NodeValues):
            raise out_of_place(x, "a GraphLoader's features, or the result of a hidden SpikingAttention")
        builder.require_channels(self.in_channels, x.channels)
        part = FloatAttention(
            layer=len(builder.parts) + 1,
            source=x.name,
            weights=as_array(self.weights),
            theta=as_array(self._theta() * self.gain[:, None, None]),
            bias=as_array(self.bias),
            mu=self.mu,
            steps=self.steps,
            seed=self._integer_seed,
            is_hidden=self.hidden,
            weight_bits=self.weight_bits,
        )
        builder.parts.append(part)
        return NodeValues(part.name, len(part.bias)) if self.hidden else Logits(len(part.bias))

    @property
    def _integer_seed(self) -> int:
        return self.seed + (self.depth << 32)

    def _theta(self) -> Tensor:
        """Return theta clamped at zero, with a straight-through gradient. A negative one would silence its neuron."""
        return straight_through(self.theta, self.theta.detach().clamp(min=0))

    def _spike_counts(self, values: Tensor, graph: WholeGraph, seed: int) -> Tensor:
        """Return the attention neurons' spike counts, `[nodes, 2 · heads]`."""
        theta = torch.block_diag(*self._theta()) / self.mu
        encode = encoder(self.depth, self.steps, seed)
        currents = input_currents(values, theta, encode, graph.keys)
        if self.remove_edges and self.fits_gain:
            self.gain = _gain_that_removes(self.remove_edges, currents, graph.some_edges)
        gain = self.gain.repeat_interleave(2)
        expected = hardtanh(values, 0, FULL_VALUE) @ (theta * (gain / FULL_VALUE))  # faster than clamp
        if self.weight_bits == WEIGHT_BITS:
            return count_spikes(currents.mul_(gain), expected, self.surrogate, self.alpha)
        mantissas, threshold = narrow_theta(
            as_array(self._theta() * self.gain[:, None, None]), self.mu, self.weight_bits
        )
        narrow = torch.block_diag(*theta.new_tensor(mantissas / (threshold - _BELOW_ANY_WEIGHT)))
        return count_spikes(input_currents(values, narrow, encode, graph.keys), expected, self.surrogate, self.alpha)


@contextmanager
def fixed_gains(model: nn.Module) -> Iterator[None]:
    """Keep every layer's `gain` as it is for a while, as the integer network does on any graph."""
    fitting = [module for module in model.modules() if isinstance(module, SpikingAttention) and module.fits_gain]
    for layer in fitting:
        layer.fits_gain = False
    try:
        yield
    finally:
        for layer in fitting:
            layer.fits_gain = True


def _gain_that_removes(share: float, currents: Tensor, edges: Tensor) -> Tensor:
    """Return each head's gain on theta that silences both neurons of this `share` of the edges.

    Theta is never negative, so a neuron is silent if its currents add up to less than its threshold.
    """
    totals = currents.sum(0).unflatten(1, (-1, 2))
    edges = edges.to(totals.device)
    peaks = torch.maximum(totals[edges[0], :, 0], totals[edges[1], :, 1])
    if not len(peaks):
        return currents.new_ones(totals.shape[1])
    last_removed = peaks.kthvalue(max(round(share * len(peaks)), 1), 0).values
    # Just above it, so that rounding the weights does not revive the edges that tie with it.
    return (1.005 * last_removed).clamp(min=0.01).reciprocal()
