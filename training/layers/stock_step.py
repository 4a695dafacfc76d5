"""`StockNeuron.step` on tensors, without gradients. Potentials count in whole units, and are exact in float32."""

import torch
from torch import Tensor

from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.stock_neuron import ALL_KEPT, MOST_TAPS, STATE_BITS, StockNeuron

_FRACTIONS = 2**STATE_BITS


def stock_potential(neuron: StockNeuron, carry: Tensor, recent: Tensor | int, step: int, current: Tensor) -> Tensor:
    """The potential that is tested."""
    return _decayed_plus(carry, neuron.potential_kept, _drive(neuron, recent, step, current))


@torch.no_grad()
def subtracting_potential(
    neuron: StockNeuron, carry: Tensor, residue: Tensor, recent: Tensor | int, step: int, current: Tensor
) -> tuple[Tensor, Tensor]:
    """The LIF's current, which no spike clears, and the potential that is tested."""
    kept = _decayed_plus(carry, neuron.current_kept, _drive(neuron, recent, step, current))
    return kept, _decayed_plus(residue, neuron.potential_kept, kept)


def remembered(recent: Tensor | int, spikes: Tensor) -> Tensor:
    bits: Tensor = spikes.detach().to(torch.int64) | recent << 1
    return bits.bitwise_and(2**MOST_TAPS - 1)


def _drive(neuron: StockNeuron, recent: Tensor | int, step: int, current: Tensor) -> Tensor:
    drive = current - neuron.scheduled(step)
    for age, tap in enumerate(neuron.taps):
        drive = drive - tap * (recent >> age & 1)
    return drive


def _decayed_plus(values: Tensor, kept: int, added: Tensor) -> Tensor:
    sizes = (values.abs() * _FRACTIONS).long() * kept // ALL_KEPT
    total: Tensor = values.sign() * sizes / _FRACTIONS + added
    return total.clamp(-POTENTIAL_MAX / _FRACTIONS, POTENTIAL_MAX / _FRACTIONS)
