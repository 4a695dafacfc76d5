"""Runs neurons through all time steps: in compiled kernels on a CPU, or else step by step in PyTorch.

A quantized layer takes its spikes and margins from the integer neuron, and its gradients from the float one.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikeloom.base.arrays import Array, aligned_zeros, keep_freed_memory
from spikeloom.conversion.stock_neuron import STATE_BITS, StockNeuron
from spikeloom.conversion.trace_neuron import TraceNeuron, TraceState
from spikeloom.kernels.lanes import padded
from spikeloom.sim import trace_kernels
from spikeloom.training.fused.scan_kernels import IntegerTerms, SharedTerms, scan_backward, scan_floats, scan_integers
from spikeloom.training.layers.equations import Equations, NeuronState
from spikeloom.training.layers.layer import first_order, is_compiled, shared_array, straight_through
from spikeloom.training.layers.spike_product import transposed_product
from spikeloom.training.layers.stock_step import stock_step
from spikeloom.training.layers.surrogates import fire, surrogate_number
from spikeloom.training.torch_threads import in_ranges

Integer = tuple[TraceNeuron, Array]
"""The integer neurons of a quantized layer, and each one's integer for 1.0."""

_NO_WEIGHTS = np.zeros((0, 0), np.float32)
_VALUES_FOR_A_THREAD = 2**18
_ROWS_IN_A_TILE = 6  # for the product with recurrent weights


class Stock(NamedTuple):
    """The integer neuron of a quantized layer that `is_plain`, and its integer for 1.0."""

    neuron: StockNeuron
    unit: int


class Firing(NamedTuple):
    """How margins become spikes. The last two are as in `Neurons`."""

    strict: bool
    surrogate: str
    alpha: float
    spike_cost: float
    observer: Callable[[Tensor, Tensor], None] | None


class Feedback(NamedTuple):
    """Recurrent weights `[out, in]`: what a spike adds to the next potentials, and if quantized the `whole` numbers.

    They pass only the share `damping` of a gradient back to the spikes.
    """

    weights: Tensor
    damping: float
    whole: Array | None = None


def run_steps(
    own: Equations,
    firing: Firing,
    currents: Tensor,
    state: NeuronState | None,
    feedback: Feedback | None,
    integer: Integer | Stock | None,
) -> tuple[Tensor, NeuronState | None]:
    """Return the spikes and the last state. Only with no first `state` can the kernels run, and they give none.

    Args:
        currents: What each input adds to the potential in its own step.
    """
    if state is None and is_compiled(currents) and currents.numel():
        return _with_cost(_compiled(own, firing, currents, feedback, integer), firing.spike_cost, batch_axis=1), None
    step = None
    if isinstance(integer, Stock):  # its layers send whole numbers, but for the error of a division
        step, integer = partial(stock_step, *integer), None
        currents = straight_through(currents, currents.detach().round())
    state = state or NeuronState(torch.tensor(0.0), torch.as_tensor(own.threshold) * 1.0)
    fired, seen = [], []

    def spikes_of(exact: Tensor | None, margin: Tensor) -> Tensor:
        margin = margin if exact is None else straight_through(margin, exact)
        if firing.observer:
            seen.append(margin)
        is_strict = firing.strict and step is None
        return _with_cost(fire(margin, is_strict, firing.surrogate, firing.alpha), firing.spike_cost, batch_axis=0)

    for current in currents:
        exact = held = None
        if integer:
            _, exact, held = _exact(integer, current[None], feedback, state.integer)
            exact = exact[0]
        if feedback and state.spikes.ndim:
            last = straight_through(feedback.damping * state.spikes, state.spikes.detach())
            current = current + last @ feedback.weights.T
        state = (step or Equations.step)(own, state, current, partial(spikes_of, exact))
        state = state._replace(integer=held) if integer else state
        fired.append(state.spikes)
    spikes = torch.stack(fired)
    if firing.observer:
        firing.observer(spikes, torch.stack(seen))
    return spikes, state


def _with_cost(spikes: Tensor, cost: float, batch_axis: int) -> Tensor:
    if cost and spikes.requires_grad:
        spikes.register_hook(partial(torch.add, other=cost / spikes.shape[batch_axis]))
    return spikes


def _exact(
    integer: Integer, currents: Tensor, feedback: Feedback | None, state: TraceState | None
) -> tuple[Tensor, Tensor, TraceState]:
    """Run the integer neurons. Return their spikes, margins that are never zero, and their state."""
    neuron, scales = integer
    real = currents.detach().cpu().reshape(len(currents), -1, neuron.channels)
    whole = (real * real.new_tensor(scales)).round_().clamp_(-(2**30), 2**30).int().numpy()
    found = trace_kernels.scan(
        neuron, whole, _whole_by_source(feedback), state or neuron.initial_state(whole.shape[1:]), True
    )
    margins = torch.from_numpy(found.potentials - ((neuron.threshold - 1) << STATE_BITS)) - 0.5
    margins /= margins.new_tensor(scales * 2**STATE_BITS)
    spikes = torch.from_numpy(found.spikes)
    return spikes.to(currents).reshape(currents.shape), margins.to(currents).reshape(currents.shape), found.state


def _compiled(
    own: Equations, firing: Firing, currents: Tensor, feedback: Feedback | None, integer: Integer | Stock | None
) -> Tensor:
    shape = currents.shape[-1:] if feedback else currents.shape[2:]
    is_stock = isinstance(integer, Stock)
    used = own._replace(subtracted=None) if is_stock else own  # its taps do the subtraction
    values = (torch.as_tensor(0.0 if value is None else value, dtype=torch.float32) for value in used[:7])
    constants = torch.stack([value.expand(shape) for value in values]).reshape(7, -1)
    floor = -math.inf if own.floor is None else own.floor
    least = np.finfo(np.float32).tiny if firing.strict and not integer else 0
    per_unit = 1 / integer.unit if isinstance(integer, Stock) else 1
    terms = own.rest, floor, least, own.feedback_share, firing.alpha, per_unit
    fields: list[Any] = [own.subtracted is None, *map(np.float32, terms), surrogate_number(firing.surrogate)]
    shared = SharedTerms(*fields)
    rows = currents.reshape(len(currents), -1, constants.shape[1]).contiguous()
    exact = _integer_terms(integer, feedback, constants.shape[1]) if integer else None
    weights, damping = feedback[:2] if feedback else (None, 0.0)
    flat, margins = _Scan.apply(rows, constants, weights, damping, shared, exact)  # type: ignore[no-untyped-call]
    spikes: Tensor = flat.view(currents.shape)
    if firing.observer:
        firing.observer(spikes, margins.view(currents.shape) * per_unit)
    return spikes


def _integer_terms(integer: Integer | Stock, feedback: Feedback | None, channels: int) -> IntegerTerms:
    schedule: tuple[int, ...] = ()
    taps: tuple[int, ...] = ()
    if isinstance(integer, Stock):
        schedule, taps = integer.neuron.schedule, integer.neuron.taps
        integer = _without_helpers(integer.neuron, channels), np.ones(channels)
    neuron, scales = integer
    own = np.stack(list(neuron.arrays.values()))
    offsets = (np.array(values, np.int32) for values in (schedule, taps))
    return IntegerTerms(own, neuron.threshold, scales.astype(np.float32), _whole_by_source(feedback), *offsets)


@lru_cache(16)
def _without_helpers(stock: StockNeuron, channels: int) -> TraceNeuron:
    kept = {"current_kept": stock.current_kept, "potential_kept": stock.potential_kept}
    return TraceNeuron.plain(channels, stock.threshold, **kept)


def _whole_by_source(feedback: Feedback | None) -> Array:
    if feedback is None or feedback.whole is None:
        return trace_kernels.NO_FEEDBACK
    return np.ascontiguousarray(feedback.whole.T, np.int32)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        currents: Tensor,
        constants: Tensor,
        weights: Tensor | None,
        damping: float,
        shared: SharedTerms,
        exact: IntegerTerms | None,
    ) -> tuple[Tensor, Tensor]:
        keep_freed_memory()
        has_totals = weights is not None or (exact is not None and len(exact.schedule) > 0)
        spikes, margins = torch.empty_like(currents), torch.empty_like(currents)
        totals = torch.empty_like(currents if has_totals else currents[:0])
        given, own, out = shared_array(currents), _padded(constants), (spikes.numpy(), margins.numpy(), totals.numpy())
        by_source = _NO_WEIGHTS if exact or weights is None else shared_array(weights.T)

        def scan(first: int, end: int) -> None:
            if exact:
                scan_integers(first, end, given, exact, np.empty((8, given.shape[2]), np.int32), out)
            else:
                scan_floats(first, end, given, by_source, own, shared, np.empty((5, own.shape[1]), np.float32), out)

        _by_rows(scan, currents)
        context.save_for_backward(
            None if weights is None else spikes, margins, totals if has_totals else currents, constants, weights
        )
        context.damping, context.shared = damping, shared
        context.mark_non_differentiable(margins)
        context.set_materialize_grads(False)
        return spikes, margins

    @staticmethod
    @first_order
    def backward(context: Any, grad_spikes: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
        spikes, margins, totals, constants, weights = context.saved_tensors
        steps, _rows, channels = totals.shape
        grad_currents, own = torch.empty_like(totals), _padded(constants)
        by_target, tile = _NO_WEIGHTS, 1 if weights is None else _ROWS_IN_A_TILE
        if weights is not None:
            by_target = _padded(functional.pad(weights * context.damping, (0, 0, 0, own.shape[1] - channels)))
        grad_spikes = grad_spikes if grad_spikes.stride(0) else grad_spikes[:1]  # as after a sum over the steps
        given = (shared_array(margins), shared_array(totals)), shared_array(grad_spikes), own, by_target, context.shared

        def scan(first: int, end: int) -> Array:
            states = aligned_zeros((tile, steps + 1, 4, own.shape[1]), np.float32)
            grad = aligned_zeros((5, tile, own.shape[1]), np.float32)
            grad_own = np.zeros_like(own[: 7 * context.needs_input_grad[1]])
            scan_backward(first, end, *given, states, grad, grad_currents.numpy(), grad_own)
            return grad_own

        grad_own = np.sum(_by_rows(scan, totals), 0)
        grad_constants = torch.from_numpy(grad_own[:, :channels]) if len(grad_own) else None
        grad_weights = None
        if weights is not None:
            grad_weights = transposed_product(spikes[:-1].flatten(0, 1), grad_currents[1:].flatten(0, 1)).T
        return grad_currents, grad_constants, grad_weights, None, None, None


def _by_rows(scan: Callable[[int, int], Any], currents: Tensor) -> list[Any]:
    steps, rows, channels = currents.shape
    return in_ranges(scan, rows, max(_VALUES_FOR_A_THREAD // (steps * channels), _ROWS_IN_A_TILE))


def _padded(matrix: Tensor) -> Array:
    return shared_array(functional.pad(matrix.detach(), (0, padded(matrix.shape[1]) - matrix.shape[1])))
