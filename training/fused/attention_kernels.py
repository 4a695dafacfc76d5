"""The kernels of `SpikingAttention` on a CPU. Their plain twins are in `layers/attention_steps.py`.

A graph is the `(start, columns, values)` of a CSR matrix. `counts` and `norms` are `[nodes, 2, heads]`: first for the
node as an edge's row, and then as its column.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from spikeloom.base.arrays import Array
from spikeloom.conversion.attention import FULL, VALUE_UNIT
from spikeloom.conversion.stages.rate_code import draw_row
from spikeloom.kernels.compiling import kernel, subroutine
from spikeloom.kernels.lanes import LANES, add_up, as_bits, convert, load_clipped, store_clipped, where
from spikeloom.training.fused.neuron_step import EXACT_SERIES, slope

Edges = tuple[Array, Array, Array]
_ROW, _COLUMN = 0, 1
_WORD = 64


class SurrogateTerms(NamedTuple):
    """What `slope` reads of a neuron."""

    surrogate: int
    alpha: np.float32
    per_unit: np.float32 = np.float32(1)


@kernel
def draw_currents(
    first: int, end: int, values: Array, keys: Array, seed: int, theta: Array, work: Any, out: Array
) -> None:
    """Draw some nodes' spikes as the integer network does, and set `out[step, node]` to `spikes @ theta`."""
    integers, fired = work
    for node in range(first, end):
        for channel in range(len(integers)):
            integers[channel] = min(max(np.rint(values[node, channel] * np.float32(VALUE_UNIT)), 0), FULL)
        for step in range(len(out)):
            draw_row(integers, FULL, keys[node], seed, step, fired[step])
        for step in range(len(out)):
            for at in range(0, out.shape[2], LANES):
                total = convert(0, np.float32)
                for left in range(0, len(integers), _WORD):
                    bits = _word(fired[step], left)
                    while bits:
                        total = total + load_clipped(theta, (left + trailing_zeros(bits), at))
                        bits &= bits - 1
                store_clipped(out, (step, node, at), total)


@subroutine
def _word(fired: Array, left: int) -> int:
    bits = 0
    for lane in range(0, min(_WORD, len(fired) - left), LANES):
        bits |= np.int64(as_bits(load_clipped(fired, (left + lane,)) != 0)) << lane  # type: ignore[assignment]
    return bits


@kernel
def count_spikes(currents: Array, terms: SurrogateTerms, counts: Array, slopes: Array) -> None:
    """Count each neuron's spikes under currents `[steps, neurons]`, and sum its slopes, each times its step."""
    for at in range(0, len(counts), LANES):
        margin, count, total = convert(-1, np.float32), convert(0, np.float32), convert(0, np.float32)
        for step in range(len(currents)):
            margin = margin + load_clipped(currents, (step, at))
            total = total + slope(margin, terms, EXACT_SERIES) * (step + 1)  # type: ignore[arg-type]
            count, margin = where(margin >= 0, count + 1, count), where(margin >= 0, margin - 1, margin)
        store_clipped(counts, (at,), count)
        store_clipped(slopes, (at,), total)


@kernel
def add_edge_sums(links: Edges, terms: Array, sums: Array) -> None:
    """For each edge, add its row's term and its column's to the sums of both."""
    start, columns, _ = links
    for row in range(len(terms)):
        for at in range(0, terms.shape[2], LANES):
            own, total = load_clipped(terms, (row, _ROW, at)), load_clipped(sums, (row, _ROW, at))
            for column in columns[start[row] : start[row + 1]]:
                place = column, _COLUMN, at
                both = own + load_clipped(terms, place)
                total = total + both
                store_clipped(sums, place, load_clipped(sums, place) + both)
            store_clipped(sums, (row, _ROW, at), total)


@kernel
def aggregate(first: int, end: int, kept: Edges, counts: Array, norms: Array, values: Array, out: Array) -> None:
    """Set some rows of `out` to the weighted sums of `values`, which are `[nodes, heads, width]`."""
    start, columns, shares = kept
    for row in range(first, end):
        for head in range(values.shape[1]):
            for at in range(0, values.shape[2], LANES):
                total = load_clipped(values, (row, head, at)) * norms[row, _COLUMN, head]
                for entry in range(start[row], start[row + 1]):
                    column = np.uint32(columns[entry])
                    weight = shares[entry] * (counts[row, _ROW, head] + counts[column, _COLUMN, head])
                    total = total + load_clipped(values, (column, head, at)) * (weight * norms[column, _COLUMN, head])
                store_clipped(out, (row, head, at), total * norms[row, _ROW, head])


@kernel
def aggregate_backward(
    rows: Array, kept: Edges, given: tuple[Array, Array, Array], grad_out: Array, grads: tuple[Array, Array, Array]
) -> None:
    """Add to the gradients of the `given` counts, of the sums under the norms, and of the values."""
    start, columns, shares = kept
    counts = given[0]
    grad_counts = grads[0]
    for row in rows:
        for head in range(counts.shape[2]):
            _edge_backward(row, row, head, np.float32(1), given, grad_out, grads)
        for entry in range(start[row], start[row + 1]):
            column = np.uint32(columns[entry])
            for head in range(counts.shape[2]):
                weight = shares[entry] * (counts[row, _ROW, head] + counts[column, _COLUMN, head])
                grad = shares[entry] * _edge_backward(row, np.int64(column), head, weight, given, grad_out, grads)
                grad_counts[row, _ROW, head] += grad
                grad_counts[column, _COLUMN, head] += grad


@subroutine
def _edge_backward(row: int, column: Any, head: int, weight: Any, given: Any, grad_out: Array, grads: Any) -> Any:
    """Pass one edge's gradient to its values and to the sums under its norms, and return that of its weight."""
    _, norms, values = given
    _, grad_sums, grad_values = grads
    own, other = norms[row, _ROW, head], norms[column, _COLUMN, head]
    products = convert(0, np.float32)
    for at in range(0, values.shape[2], LANES):
        grad, place = load_clipped(grad_out, (row, head, at)) * (own * other), (column, head, at)
        products = products + grad * load_clipped(values, place)
        store_clipped(grad_values, place, load_clipped(grad_values, place) + grad * weight)
    grad_weight = add_up(products)
    half = grad_weight * weight * np.float32(0.5)
    grad_sums[row, _ROW, head] -= half * own * own
    grad_sums[column, _COLUMN, head] -= half * other * other
    return grad_weight
