"""GSAT, reconstructed from its paper's prose: graph attention whose weights are spike counts. For each head:

H       = X · W
Z(t)    ~ Bernoulli(H / FULL_VALUE, limited to [0, 1])
V       = V + Z(t) · Θ;  S(t) = V >= mu;  V = V - mu · S(t)       two neurons for each node
a[i, j] = Σ S1(t) of i + Σ S2(t) of j, and one more if i is j     on edges and self-loops
out[i]  = Σ a[i, j] · H[j] / sqrt(row sum i · column sum j)
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh

from spikeloom.base.arrays import Array
from spikeloom.base.settings import Settings
from spikeloom.conversion.attention import FULL_VALUE, VALUE_UNIT, AttentionCheckpoint, AttentionLayer, encoder
from spikeloom.conversion.graph_stages import Encode
from spikeloom.sim import graph_host
from spikeloom.sim.host import Source
from spikeloom.training.sparse_product import drop_entries, sparse_product
from spikeloom.training.spikenet import as_array
from spikeloom.training.surrogates import SLOPES

_EDGES_FOR_A_QUANTILE = 50_000


@dataclass(frozen=True)
class GraphInputs:
    """float32 features whose rows have length 1, links with self-loops, and some edges without."""

    features: scipy.sparse.csr_matrix
    links: scipy.sparse.csr_matrix
    keys: Array
    some_edges: Tensor

    @staticmethod
    def of(source: Source) -> "GraphInputs":
        features, links = source.features.astype(np.float32), source.graph.links.astype(np.float32)
        features.data /= np.repeat(scipy.sparse.linalg.norm(features, axis=1), np.diff(features.indptr))
        edges = np.array(links.nonzero(), np.int64)
        edges = np.random.default_rng(0).permutation(edges[:, edges[0] != edges[1]], 1)[:, :_EDGES_FOR_A_QUANTILE]
        return GraphInputs(features, links, source.graph.keys, torch.from_numpy(edges))


class Layer(nn.Module):
    def __init__(self, in_channels: int, heads: int, width: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_channels, heads * width)))
        self.theta = nn.Parameter(torch.rand(heads, width, 2) * (6 / (width + 2)) ** 0.5)  # Glorot's, folded at zero
        self.bias = nn.Parameter(torch.zeros(heads * width))


class Gsat(nn.Module):
    """Hidden layers join their heads and apply ReLU. The last layer has one head, of one channel for each class."""

    def __init__(self, settings: Settings, in_channels: int, classes: int) -> None:
        super().__init__()
        self.settings, self.layers = settings, list[Layer]()
        for heads, width in (*((settings.heads, width) for width in settings.widths), (1, classes)):
            self.layers.append(Layer(in_channels, heads, width))
            self.add_module(f"layer{len(self.layers)}", self.layers[-1])
            in_channels = heads * width

    def forward(
        self, inputs: GraphInputs, noise: int | None = None, gains: list[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Logits, and the factor on each head's Θ that removes the share of edges asked for, unless `gains` has it.

        `noise` seeds a training pass. Without it there is no dropout, and the draws are the integer network's.
        """
        settings, used = self.settings, []
        dropout, edge_dropout = (0.0, 0.0) if noise is None else (settings.dropout, settings.edge_dropout)
        seeds = iter(np.random.default_rng(noise or 0).integers(2**31, size=2 * len(self.layers)).tolist())
        hidden = torch.empty(0)
        for depth, layer in enumerate(self.layers):
            is_hidden, stage = depth + 1 < len(self.layers), encoder(depth, settings.attention_steps, settings.seed)
            if depth:
                values = _dropout(hidden, dropout, next(seeds)) @ layer.weights
            else:
                values = sparse_product(drop_entries(inputs.features, dropout, next(seeds)), layer.weights)
            theta = torch.block_diag(*layer.theta) / settings.mu
            currents = _currents(
                values, theta, stage if noise is None else replace(stage, seed=noise + depth), inputs.keys
            )
            if gains is None and is_hidden and settings.remove_edges:
                used.append(_gain_that_removes(settings.remove_edges, currents, inputs.some_edges))
            else:
                used.append(torch.ones(len(layer.theta)) if gains is None else gains[depth])
            gain = used[-1].repeat_interleave(2)
            expected = hardtanh(values, 0, FULL_VALUE) @ (theta * (gain / FULL_VALUE))  # faster than clamp
            counts = count_spikes(currents.mul_(gain), expected, settings.surrogate, settings.alpha)
            kept = drop_entries(inputs.links, edge_dropout, next(seeds))
            hidden = (
                attend(values.unflatten(1, (len(layer.theta), -1)), counts, inputs.links, kept).flatten(1) + layer.bias
            )
            hidden = hidden.relu() if is_hidden else hidden
        return hidden, used

    def checkpoint(self, gains: list[Tensor]) -> AttentionCheckpoint:
        layers = tuple(
            AttentionLayer(as_array(layer.weights), as_array(layer.theta * gain[:, None, None]), as_array(layer.bias))
            for layer, gain in zip(self.layers, gains, strict=True)
        )
        return AttentionCheckpoint(layers, self.settings.mu, self.settings.attention_steps, self.settings.seed)


def count_spikes(currents: Tensor, expected: Tensor, surrogate: str, alpha: float) -> Tensor:
    """Spikes of neurons with threshold 1, under `[steps, ...]` currents. Their gradient goes to `expected`.

    No gradient passes through a reset, so the potential at step t holds t currents.
    """
    margin, counts, slope = torch.full_like(expected, -1), torch.zeros_like(expected), torch.zeros_like(expected)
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
    ones = torch.ones(len(counts), 1)
    out_sums = sparse_product(links, torch.cat([ones, second], 1))
    in_sums = sparse_product(links, torch.cat([ones, first], 1), transposed=True)
    row_sums: Tensor = out_sums[:, :1] * first + out_sums[:, 1:] + 1
    sent = values * (in_sums[:, :1] * second + in_sums[:, 1:] + 1).rsqrt()[..., None]
    plain, weighted = (sparse_product(kept, x.flatten(1)).view_as(x) for x in (sent, sent * second[..., None]))
    sums: Tensor = first[..., None] * plain + weighted + sent
    return sums * row_sums.rsqrt()[..., None]


def _dropout(values: Tensor, share: float, seed: int) -> Tensor:
    """NumPy draws several times faster than PyTorch does."""
    if not share:
        return values
    return values * torch.from_numpy(
        (np.random.default_rng(seed).random(values.shape, np.float32) >= share) / np.float32(1 - share)
    )


@torch.no_grad()
def _currents(values: Tensor, theta: Tensor, stage: Encode, keys: Array) -> Tensor:
    spikes = graph_host.encode(stage, np.rint(values.detach().numpy() * VALUE_UNIT).astype(np.int64), keys)
    currents = torch.empty(stage.steps, len(values), theta.shape[1])
    for fired, current in zip(spikes[:, :, 0], currents, strict=True):
        torch.mm(torch.from_numpy(fired.astype(np.float32)), theta, out=current)
    return currents


def _gain_that_removes(share: float, currents: Tensor, edges: Tensor) -> Tensor:
    """Θ is never negative, so a neuron is silent if its currents add up to less than its threshold."""
    totals = currents.sum(0).unflatten(1, (-1, 2))
    peaks = torch.maximum(totals[edges[0], :, 0], totals[edges[1], :, 1])
    if not len(peaks):
        return torch.ones(totals.shape[1])
    last_removed = peaks.kthvalue(max(round(share * len(peaks)), 1), 0).values
    # Just above it, so that rounding the weights does not revive the edges that tie with it.
    return 1 / (1.005 * last_removed).clamp(min=0.01)
