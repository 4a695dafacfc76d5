"""Runs neurons through all time steps: in compiled kernels on a CPU, or else step by step in PyTorch.

A quantized layer takes its spikes and margins from the integer neuron, and its gradients from the float one.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.conversion.stock_neuron import STATE_BITS
from spikeloom.conversion.trace_neuron import TraceNeuron, TraceState
from spikeloom.sim import trace_kernels
from spikeloom.training.fused.scan_kernels import SharedTerms, scan_backward, scan_forward
from spikeloom.training.layers.equations import Equations, NeuronState
from spikeloom.training.layers.layer import straight_through
from spikeloom.training.layers.surrogates import SLOPES, fire

Integer = tuple[TraceNeuron, Array]
"""The integer neurons of a quantized layer, and each one's integer for 1.0."""

_NO_WEIGHTS = np.zeros((0, 0), np.float32)
_VALUES_FOR_A_THREAD = 2**17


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
    integer: Integer | None,
    step: Callable[..., NeuronState] | None = None,
) -> tuple[Tensor, NeuronState | None]:
    """Return the spikes and the last state. Only with no first `state` can the kernels run, and they give none.

    Args:
        currents: What each input adds to the potential in its own step.
        step: What takes the place of `Equations.step`.
    """
    if state is None and currents.device.type == "cpu" and currents.dtype == torch.float32:
        spikes, margins = _compiled(own, firing, currents, feedback, integer)
        if firing.observer:
            firing.observer(spikes, margins)
        return _with_cost(spikes, firing.spike_cost, batch_axis=1), None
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
    weights = trace_kernels.NO_FEEDBACK
    if feedback and feedback.whole is not None:
        weights = np.ascontiguousarray(feedback.whole.T, np.int32)
    found = trace_kernels.scan(neuron, whole, weights, state or neuron.initial_state(whole.shape[1:]), True)
    margins = torch.from_numpy(found.potentials - ((neuron.threshold - 1) << STATE_BITS)) - 0.5
    margins /= margins.new_tensor(scales * 2**STATE_BITS)
    spikes = torch.from_numpy(found.spikes)
    return spikes.to(currents).reshape(currents.shape), margins.to(currents).reshape(currents.shape), found.state


def _compiled(
    own: Equations, firing: Firing, currents: Tensor, feedback: Feedback | None, integer: Integer | None
) -> tuple[Tensor, Tensor]:
    shape = currents.shape[-1:] if feedback else currents.shape[2:]
    values = (torch.as_tensor(0.0 if value is None else value, dtype=torch.float32) for value in own[:7])
    constants = torch.stack([value.expand(shape) for value in values]).reshape(7, -1)
    floor = -math.inf if own.floor is None else own.floor
    least = np.finfo(np.float32).tiny if firing.strict else 0
    shared = SharedTerms(own.subtracted is None, *map(np.float32, (own.rest, floor, least, own.feedback_share)))
    rows = currents.reshape(len(currents), -1, constants.shape[1]).contiguous()
    exact = _exact(integer, rows, feedback, None)[:2] if integer else None
    weights, damping = feedback[:2] if feedback else (None, 0.0)
    spikes, margins = _Scan.apply(rows, constants, weights, damping, shared, firing, exact)  # type: ignore[no-untyped-call]
    return spikes.view(currents.shape), margins.view(currents.shape)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        currents: Tensor,
        constants: Tensor,
        weights: Tensor | None,
        damping: float,
        shared: SharedTerms,
        firing: Firing,
        exact: Any,
    ) -> tuple[Tensor, Tensor]:
        spikes, margins = exact or (torch.empty_like(currents), torch.empty_like(currents))
        if not exact:
            given = _array(currents), _by_source(weights), _array(constants), shared

            def scan(first: int, end: int) -> None:
                state = np.empty((5, currents.shape[2]), np.float32)
                scan_forward(first, end, *given, state, spikes.numpy(), margins.numpy())

            _by_rows(scan, currents)
        context.save_for_backward(currents, constants, weights, spikes, margins)
        context.damping, context.shared, context.firing = damping, shared, firing
        context.mark_non_differentiable(margins)
        return spikes, margins

    @staticmethod
    def backward(context: Any, grad_spikes: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        currents, constants, weights, spikes, margins = context.saved_tensors
        steps, _rows, channels = currents.shape
        slopes = SLOPES[context.firing.surrogate](margins, context.firing.alpha)
        grad_currents = torch.empty_like(currents)
        given = _array(currents), _array(spikes), _array(slopes), _array(grad_spikes), _array(constants)
        feedback = _by_source(weights), _NO_WEIGHTS if weights is None else _array(weights * context.damping)

        def scan(first: int, end: int) -> Array:
            states, grad_own = np.empty((steps + 2, 5, channels), np.float32), np.zeros(constants.shape, np.float32)
            filled = states[1:], states[0], grad_currents.numpy(), grad_own
            scan_backward(first, end, *given, *feedback, context.shared, *filled)
            return grad_own

        grad_constants = torch.from_numpy(np.sum(_by_rows(scan, currents), 0))
        grad_weights = None if weights is None else grad_currents[1:].flatten(0, 1).T @ spikes[:-1].flatten(0, 1)
        return grad_currents, grad_constants, grad_weights, None, None, None, None


def _by_rows(scan: Callable[[int, int], Any], currents: Tensor) -> list[Any]:
    steps, rows, channels = currents.shape
    return in_ranges(scan, rows, max(_VALUES_FOR_A_THREAD // (steps * channels), 1))


def _by_source(weights: Tensor | None) -> Array:
    return _NO_WEIGHTS if weights is None else _array(weights.T)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()
