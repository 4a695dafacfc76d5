"""`StockNeuron`'s step on tensors, with the float neuron's gradients. Its fixed-point values are exact in float32."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.stock_neuron import DECAY_ONE, MAX_TAPS, STATE_BITS, StockNeuron
from spikeloom.training.layers.equations import Equations, NeuronState
from spikeloom.training.layers.layer import straight_through

_FRACTIONS = 2**STATE_BITS


class _Held(NamedTuple):
    """Bit k of `recent` is the spike of k + 1 steps ago. If `v` is the LIF's current, `residue` is its voltage."""

    recent: Tensor | int = 0
    step: int = 0
    residue: Tensor = torch.tensor(0.0)


def stock_step(
    stock: StockNeuron, unit: int, own: Equations, state: NeuronState, current: Tensor, fire: Callable[[Tensor], Tensor]
) -> NeuronState:
    """Advance one step in fixed point, at the scale `unit`."""
    held = state.integer or _Held()
    potential = current if own.leak is None else current + own.leak * state.v
    with torch.no_grad():
        drive = current - stock.scheduled(held.step)
        for age, tap in enumerate(stock.taps):
            drive = drive - tap * (held.recent >> age & 1)
        if own.subtracted is None:
            kept = tested = _decayed_plus(state.v, stock.potential_kept, drive)
        else:
            kept = _decayed_plus(state.v, stock.current_kept, drive)
            tested = _decayed_plus(held.residue, stock.potential_kept, kept)
    potential = straight_through(potential, kept)
    spikes = fire(straight_through(potential - state.threshold, tested.ceil() - stock.threshold) / unit)
    recent = (spikes.detach().to(torch.int64) | held.recent << 1).bitwise_and(2**MAX_TAPS - 1)
    held = _Held(recent, held.step + 1, tested * (1 - spikes.detach()))
    v = potential * (1 - spikes) if own.subtracted is None else potential
    return NeuronState(v, own.raised(state.threshold, spikes), spikes, integer=held)


def _decayed_plus(values: Tensor, decay: int, added: Tensor) -> Tensor:
    sizes = (values.abs() * _FRACTIONS).long() * decay // DECAY_ONE
    total: Tensor = values.sign() * sizes / _FRACTIONS + added
    return total.clamp(-POTENTIAL_MAX / _FRACTIONS, POTENTIAL_MAX / _FRACTIONS)
