"""Graph attention whose weights are spike counts, reconstructed from the prose of GSAT's paper."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.attention import FULL_VALUE, VALUE_UNIT, FloatAttention, encoder, narrow_theta
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.formats import WEIGHT_BITS
from spikeloom.conversion.proxies import Logits, NodeValues, out_of_place
from spikeloom.training.layers.layer import Layer, as_array, require_choice, straight_through
from spikeloom.training.layers.settings import MAX_ATTENTION_STEPS, Surrogate
from spikeloom.training.layers.sparse_product import drop_entries, sparse_product
from spikeloom.training.layers.surrogates import SLOPES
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
            x = _drop(x, self.dropout, input_seed)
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
        integers = np.rint(as_array(values) * VALUE_UNIT).astype(np.int64)
        spikes = encoder(self.depth, self.steps, seed).encode(integers, graph.keys)  # as for the integer network
        currents = _currents(spikes, theta)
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
        return count_spikes(_currents(spikes, narrow), expected, self.surrogate, self.alpha)


@torch.no_grad()
def _currents(spikes: Array, theta: Tensor) -> Tensor:
    """Return the attention neurons' input currents, `[steps, nodes, 2 · heads]`."""
    currents = theta.new_empty(*spikes.shape[:2], theta.shape[1])
    for fired, current in zip(spikes[:, :, 0], currents, strict=True):
        torch.mm(torch.from_numpy(fired.astype(np.float32)).to(theta), theta, out=current)
    return currents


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


def count_spikes(currents: Tensor, expected: Tensor, surrogate: str, alpha: float) -> Tensor:
    """Count the spikes of IF neurons with threshold 1, under currents `[steps, ...]`. Gradients go to `expected`.

    No gradient passes through a reset, so the potential at step t holds t currents.
    """
    margin = torch.full_like(expected, -1)
    counts = torch.zeros_like(expected)
    slope = torch.zeros_like(expected)
    for step, current in enumerate(currents, 1):
        margin += current
        if expected.requires_grad:
            slope.add_(SLOPES[surrogate](margin, alpha), alpha=step)
        fired = torch.ge(margin, 0, out=torch.empty_like(margin))
        counts += fired
        margin -= fired
    return counts + slope * (expected - expected.detach())


def attend(values: Tensor, counts: Tensor, links: scipy.sparse.csr_matrix, kept: scipy.sparse.csr_matrix) -> Tensor:
    """Aggregate `[nodes, heads, width]` over `kept`, normalised over `links`.

    A weight is the sum of two nodes' counts, so two plain sums over the edges do it, with nothing stored for each.
    """
    first, second = counts.unflatten(1, (-1, 2)).unbind(2)
    ones = counts.new_ones(len(counts), 1)
    out_sums = sparse_product(links, torch.cat([ones, second], 1))
    in_sums = sparse_product(links, torch.cat([ones, first], 1), transposed=True)
    row_sums: Tensor = out_sums[:, :1] * first + out_sums[:, 1:] + 1
    column_sums: Tensor = in_sums[:, :1] * second + in_sums[:, 1:] + 1
    sent = values * column_sums.rsqrt()[..., None]
    plain = sparse_product(kept, sent.flatten(1)).view_as(sent)
    weighted = sparse_product(kept, (sent * second[..., None]).flatten(1)).view_as(sent)
    sums: Tensor = first[..., None] * plain + weighted + sent
    return sums * row_sums.rsqrt()[..., None]


def _drop(x: Tensor | scipy.sparse.csr_matrix, share: float, seed: int) -> Tensor | scipy.sparse.csr_matrix:
    """Apply dropout, with NumPy's draws, which are several times faster than PyTorch's."""
    if not isinstance(x, Tensor):
        return drop_entries(x, share, seed)
    if not share:
        return x
    is_kept = np.random.default_rng(seed).random(x.shape, np.float32) >= share
    dropped: Tensor = x * torch.from_numpy(is_kept / np.float32(1 - share)).to(x)
    return dropped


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
