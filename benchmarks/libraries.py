"""SpikeNet's default neuron built from snnTorch and from SpikingJelly, with the plain version's sampler and weights."""

import snntorch
import snntorch.surrogate
import torch
from spikingjelly.activation_based import neuron, surrogate
from torch import Tensor
from torch.nn import functional

from spikeloom.graphs.sampler import hop_starts
from spikeloom.training.neuron import Dynamics
from spikeloom.training.operands import Operands
from spikeloom.training.plain import PlainPath, current_of


class _SnnTorchNeurons:
    """Leaky has a fixed threshold, so the adaptive one is taken off its input."""

    def __init__(self, dynamics: Dynamics) -> None:
        slope = snntorch.surrogate.sigmoid(slope=dynamics.alpha)
        self._leaky = snntorch.Leaky(beta=0.0, threshold=0.0, spike_grad=slope, reset_mechanism="none")
        self._dynamics, self._threshold = dynamics, dynamics.threshold

    def __call__(self, current: Tensor) -> Tensor:
        spikes = self._leaky(current - self._threshold)[0]
        self._threshold = self._dynamics.decay * self._threshold + self._dynamics.gain * spikes
        return spikes


class _SpikingJellyNeurons(neuron.SimpleBaseNode):
    """With tau = 1 the potential is the current, and needs no reset."""

    def __init__(self, dynamics: Dynamics, step_mode: str = "s") -> None:
        super().__init__(dynamics.threshold, surrogate_function=surrogate.Sigmoid(dynamics.alpha), step_mode=step_mode)
        self._dynamics = dynamics

    def neuronal_charge(self, x: Tensor) -> None:
        self.v = x

    def neuronal_reset(self, spike: Tensor) -> None:
        self.v_threshold = self._dynamics.decay * self.v_threshold + self._dynamics.gain * spike


def _run(operands: Operands, hidden: list[Tensor], neurons: list[list], dropout: float) -> Tensor:
    for layer, cells in zip(operands.layers, neurons, strict=True):
        fired = []
        for hop, (population, cell) in enumerate(zip(layer, cells, strict=True)):
            children = hidden[hop + 1].unflatten(-2, (-1, operands.fanouts[hop]))
            fired.append(cell(current_of(population, operands.aggregator, hidden[hop], children)))
        hidden = [functional.dropout(s, dropout) for s in fired] if layer is not operands.layers[-1] else fired
    return hidden[0]


class _StepByStep(PlainPath):
    neurons: type

    def spikes(self, operands: Operands, trees: Tensor, dropout: float) -> Tensor:
        neurons = [[self.neurons(population.dynamics) for population in layer] for layer in operands.layers]
        outputs = [
            _run(operands, self._rows(operands, nodes, table), neurons, dropout)
            for nodes, table in zip(trees, self.features, strict=True)
        ]
        return torch.stack(outputs, 1)

    @staticmethod
    def _rows(operands: Operands, nodes: Tensor, table: Tensor) -> list[Tensor]:
        hops = nodes.tensor_split(hop_starts(operands.fanouts)[1:-1], 1)
        return [table.index_select(0, hop.flatten()).float() for hop in hops]


class SnnTorchPath(_StepByStep):
    neurons = _SnnTorchNeurons


class SpikingJellyPath(_StepByStep):
    neurons = _SpikingJellyNeurons


class SpikingJellyMultiStepPath(PlainPath):
    """One product for all steps, and the neurons in their multi-step mode."""

    def spikes(self, operands: Operands, trees: Tensor, dropout: float) -> Tensor:
        neurons = [[_SpikingJellyNeurons(p.dynamics, "m") for p in layer] for layer in operands.layers]
        steps, nodes, dimensions = self.features.shape
        rows, table = trees + nodes * torch.arange(steps)[:, None, None], self.features.flatten(0, 1)
        hops = rows.tensor_split(hop_starts(operands.fanouts)[1:-1], 2)
        hidden = [table.index_select(0, hop.flatten()).float().view(steps, -1, dimensions) for hop in hops]
        return _run(operands, hidden, neurons, dropout).transpose(0, 1)


PATHS = {
    "snntorch": SnnTorchPath,
    "spikingjelly": SpikingJellyPath,
    "spikingjelly_multi_step": SpikingJellyMultiStepPath,
}
