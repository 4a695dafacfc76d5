"""SpikeNet on any PyTorch device, which holds the graph and the features and does the sampling.

Each projection is one product for all steps, and each population's time loop is one node of the autograd graph.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import TreeGather
from spikeloom.graphs.sampler import hop_starts
from spikeloom.sim.host import Source
from spikeloom.training.device_sampler import DeviceSampler
from spikeloom.training.neuron import Dynamics
from spikeloom.training.operands import Operands
from spikeloom.training.plain import PlainPath, current_of
from spikeloom.training.surrogates import SLOPES


class PortablePath(PlainPath):
    def __init__(self, source: Source, device: torch.device) -> None:
        super().__init__(source, device)
        self._sampler = DeviceSampler(source.graph, device)

    def sample(self, tree: TreeGather, nodes: Array) -> Tensor:
        return self._sampler.sample(tree, nodes)

    def spikes(self, operands: Operands, trees: Tensor, dropout: float) -> Tensor:
        snapshots = torch.arange(len(trees), device=trees.device).clamp(max=len(self.features) - 1)[:, None]
        # hidden[hop] is [steps, batch · slots of that hop, channels]
        hops = trees.tensor_split(hop_starts(operands.fanouts)[1:-1], 2)
        hidden = [self.features[snapshots, hop.flatten(1)].float() for hop in hops]
        for depth, layer in enumerate(operands.layers):
            fired = []
            for hop, population in enumerate(layer):
                children, dynamics = hidden[hop + 1].unflatten(1, (-1, operands.fanouts[hop])), population.dynamics
                currents = current_of(population, operands.aggregator, hidden[hop], children)
                fired.append(_TimeLoop.apply(currents, dynamics.leak, dynamics))  # type: ignore[no-untyped-call]
            is_dropped = dropout and depth + 1 < len(operands.layers)
            hidden = [functional.dropout(spikes, dropout) for spikes in fired] if is_dropped else fired
        return hidden[0].transpose(0, 1)


class _TimeLoop(torch.autograd.Function):
    """`neuron.step` over all steps. It keeps only the margins and, for a neuron with memory, the potentials."""

    @staticmethod
    def forward(context: Any, currents: Tensor, leak: Tensor | None, neuron: Dynamics) -> Tensor:
        def round_down(values: Tensor) -> Tensor:
            return values if neuron.unit is None else values.floor()

        margins, potentials = torch.empty_like(currents), currents if leak is None else currents.clone()
        threshold, carry = currents.new_tensor(neuron.threshold), currents.new_zeros(())
        for potential, margin in zip(potentials, margins, strict=True):
            if leak is not None:
                potential += round_down(leak * carry)
            fires = _fires(torch.sub(potential + neuron.rest, threshold, out=margin), neuron)
            threshold = neuron.decay * round_down(threshold) + neuron.gain * fires
            if leak is not None:
                carry = _kept(potential, neuron).masked_fill(fires, 0)
        context.save_for_backward(margins, None if leak is None else potentials, leak)
        context.neuron = neuron
        return _fires(margins, neuron).to(currents.dtype)

    @staticmethod
    def backward(context: Any, of_spikes: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (margins, potentials, leak), neuron = context.saved_tensors, context.neuron
        unit = neuron.unit or 1
        of_currents = SLOPES[neuron.surrogate](margins / unit, neuron.alpha) / unit  # slopes, until their step comes
        of_threshold = of_next = of_leak = margins.new_zeros(())
        for step in reversed(range(len(margins))):
            of_spike = of_spikes[step] + neuron.gain * of_threshold
            if leak is not None:
                is_silent, kept = ~_fires(margins[step], neuron), _kept(potentials[step], neuron)
                of_leak, of_carry = of_leak + (of_next * kept * is_silent).sum(), leak * of_next
                of_spike = of_spike - kept * of_carry
            of_threshold = neuron.decay * of_threshold - of_currents[step].mul_(of_spike)
            if leak is not None:
                of_next = of_currents[step].add_(of_carry * (is_silent & (kept == potentials[step])))
        return of_currents, None if leak is None else of_leak, None


def _fires(margin: Tensor, neuron: Dynamics) -> Tensor:
    return margin > 0 if neuron.strict else margin >= 0


def _kept(potential: Tensor, neuron: Dynamics) -> Tensor:
    return potential if neuron.floor is None else potential.clamp(min=neuron.floor)
