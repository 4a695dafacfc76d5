"""The integer neuron's step on tensors, without gradients. Its fixed-point values are exact in float32."""

import torch
from torch import Tensor

from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.stock_neuron import DECAY_ONE, MAX_TAPS, STATE_BITS, StockNeuron

_FRACTIONS = 2**STATE_BITS


def stock_potential(neuron: StockNeuron, v: Tensor, recent: Tensor | int, step: int, current: Tensor) -> Tensor:
    """Return the potential that `StockNeuron.step` tests against the threshold."""
    return _decayed_plus(v, neuron.potential_kept, _drive(neuron, recent, step, current))


@torch.no_grad()
def subtracting_potential(
    neuron: StockNeuron, v: Tensor, residue: Tensor, recent: Tensor | int, step: int, current: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the LIF's current, which no spike clears, and the potential that is tested against the threshold."""
    kept = _decayed_plus(v, neuron.current_kept, _drive(neuron, recent, step, current))
    return kept, _decayed_plus(residue, neuron.potential_kept, kept)


def record_spikes(recent: Tensor | int, spikes: Tensor) -> Tensor:
    """Shift this step's spikes into the bits of the recent ones."""
    bits: Tensor = spikes.detach().to(torch.int64) | recent << 1
    return bits.bitwise_and(2**MAX_TAPS - 1)


def _drive(neuron: StockNeuron, recent: Tensor | int, step: int, current: Tensor) -> Tensor:
    drive = current - neuron.scheduled(step)
    for age, tap in enumerate(neuron.taps):
        drive = drive - tap * (recent >> age & 1)
    return drive


def _decayed_plus(values: Tensor, decay: int, added: Tensor) -> Tensor:
    sizes = (values.abs() * _FRACTIONS).long() * decay // DECAY_ONE
    total: Tensor = values.sign() * sizes / _FRACTIONS + added
    return total.clamp(-POTENTIAL_MAX / _FRACTIONS, POTENTIAL_MAX / _FRACTIONS)
