"""`StockNeuron.step` on tensors, without gradients. Potentials count in whole units, and are exact in float32."""

import torch
from torch import Tensor

from spikeloom.conversion.formats import POTENTIAL_MAX
from spikeloom.conversion.stock_neuron import ALL_KEPT, MOST_TAPS, STATE_BITS, StockNeuron

_FRACTIONS = 2**STATE_BITS


def stock_potential(neuron: StockNeuron, carry: Tensor, recent: Tensor | int, step: int, current: Tensor) -> Tensor:
    """The potential that is tested."""
    drive = current - neuron.scheduled(step)
    for age, tap in enumerate(neuron.taps):
        drive = drive - tap * (recent >> age & 1)
    kept = (carry.abs() * _FRACTIONS).long() * neuron.potential_kept // ALL_KEPT
    potential: Tensor = carry.sign() * kept / _FRACTIONS + drive
    return potential.clamp(-POTENTIAL_MAX / _FRACTIONS, POTENTIAL_MAX / _FRACTIONS)


def remembered(recent: Tensor | int, spikes: Tensor) -> Tensor:
    bits: Tensor = spikes.detach().to(torch.int64) | recent << 1
    return bits.bitwise_and(2**MOST_TAPS - 1)
