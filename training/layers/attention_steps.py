"""The steps of `SpikingAttention`: in compiled kernels for float32 on a CPU, or else in PyTorch."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.conversion.attention import VALUE_UNIT
from spikeloom.conversion.stages.rate_code import Encode
from spikeloom.training.fused import attention_kernels as kernels
from spikeloom.training.layers.layer import as_array, first_order, is_compiled, shared_array
from spikeloom.training.layers.sparse_product import sparse_product
from spikeloom.training.layers.surrogates import SLOPES, surrogate_number
from spikeloom.training.torch_threads import in_ranges

_VALUES_FOR_A_THREAD = 2**15


@torch.no_grad()
def input_currents(values: Tensor, theta: Tensor, encode: Encode, keys: Array) -> Tensor:
    """Return the currents `[steps, nodes, 2 · heads]` of the spikes that the integer network draws for the values."""
    if not is_compiled(theta):
        spikes = encode.encode(np.rint(as_array(values) * VALUE_UNIT).astype(np.int64), keys)
        return torch.stack([torch.from_numpy(fired).to(theta) @ theta for fired in spikes[:, :, 0]])
    currents = theta.new_empty(encode.steps, len(values), theta.shape[1])
    given = shared_array(values), keys, encode.seed, shared_array(theta)

    def draw(first: int, end: int) -> None:
        work = np.empty(len(theta), np.int64), np.empty((encode.steps, len(theta)), np.uint8)
        kernels.draw_currents(first, end, *given, work, currents.numpy())

    in_ranges(draw, len(values), _VALUES_FOR_A_THREAD // len(theta) + 1)
    return currents


def count_spikes(currents: Tensor, expected: Tensor, surrogate: str, alpha: float) -> Tensor:
    """Count the spikes of IF neurons with threshold 1, under currents `[steps, ...]`. Gradients go to `expected`.

    No gradient passes through a reset, so the potential at step t holds t currents.
    """
    counts, slope = currents.new_zeros(2, *expected.shape)
    if is_compiled(currents):
        terms = kernels.SurrogateTerms(surrogate_number(surrogate), np.float32(alpha))
        kernels.count_spikes(shared_array(currents.flatten(1)), terms, counts.view(-1).numpy(), slope.view(-1).numpy())
    else:
        margin = torch.full_like(expected, -1)
        for step, current in enumerate(currents.detach(), 1):
            margin += current
            slope.add_(SLOPES[surrogate](margin, alpha), alpha=step)
            fired = (margin >= 0).to(margin)
            counts += fired
            margin -= fired
    with_gradient: Tensor = counts + slope * (expected - expected.detach())
    return with_gradient


def attend(values: Tensor, counts: Tensor, links: scipy.sparse.csr_matrix, kept: scipy.sparse.csr_matrix) -> Tensor:
    """Aggregate `[nodes, heads, width]` over `kept`, normalised over `links`.

    A weight is the sum of two nodes' counts, so two plain sums over the edges do it, with nothing stored for each.
    """
    if is_compiled(values):
        result: Tensor = _Attend.apply(values, counts.unflatten(1, (-1, 2)).mT.contiguous(), links, kept)  # type: ignore[no-untyped-call]
        return result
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


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, counts: Tensor, links: Any, kept: Any) -> Tensor:
        edges = [(matrix.indptr, matrix.indices, matrix.data) for matrix in (links, kept)]
        norms, out = counts.new_ones(counts.shape), values.new_empty(values.shape)
        given = shared_array(counts), norms.numpy(), shared_array(values)
        kernels.add_edge_sums(edges[0], *given[:2])
        norms.rsqrt_()
        size = _VALUES_FOR_A_THREAD // values[0].numel() + 1
        in_ranges(lambda first, end: kernels.aggregate(first, end, edges[1], *given, out.numpy()), len(out), size)
        context.save_for_backward(counts, norms, values)
        context.edges = edges
        return out

    @staticmethod
    @first_order
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        given: Any = tuple(map(shared_array, context.saved_tensors))
        grads: Any = tuple(map(np.zeros_like, given))
        rows = np.flatnonzero(gradient.flatten(1).abs().amax(1))  # few nodes have a label
        kernels.aggregate_backward(rows, context.edges[1], given, shared_array(gradient), grads)
        kernels.add_edge_sums(context.edges[0], grads[1], grads[0])
        return torch.from_numpy(grads[2]), torch.from_numpy(grads[0]), None, None
