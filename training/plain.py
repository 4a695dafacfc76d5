"""SpikeNet step by step in ordinary PyTorch: the oracle for the fused kernels, and the path off the CPU."""

import torch
from torch import Tensor
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.graphs.sampler import hop_starts
from spikeloom.training import neuron
from spikeloom.training.operands import Operands, PopulationOperands


class PlainForward:
    nodes_at_once = 1_024
    map = map

    def __init__(self, features: Array, device: torch.device) -> None:
        self._features = torch.from_numpy(features).to(device)

    def __call__(self, operands: Operands, trees: Array, dropout: float = 0.0, seed: int = 0) -> Tensor:
        """The last layer's spikes, `[batch, steps, channels]`, for trees `[steps, batch, slots]`."""
        if dropout:
            torch.manual_seed(seed)
        starts = hop_starts(operands.fanouts)
        states: dict[tuple[int, int], neuron.State] = {}
        outputs = []
        for step, nodes in enumerate(torch.from_numpy(trees).to(self._features.device)):
            table = self._features[min(step, len(self._features) - 1)]
            # hidden[hop] is [batch · slots of that hop, channels]
            hidden = [table.index_select(0, hop.flatten()).float() for hop in nodes.tensor_split(starts[1:-1], 1)]
            for depth, layer in enumerate(operands.layers):
                fired = []
                for hop, population in enumerate(layer):
                    children = hidden[hop + 1].unflatten(0, (-1, operands.fanouts[hop]))
                    current = _current(population, operands.aggregator, hidden[hop], children)
                    state = states.get((depth, hop)) or neuron.initial_state(population.dynamics, current)
                    spikes, states[depth, hop] = neuron.step(population.dynamics, state, current)
                    fired.append(spikes)
                is_dropped = dropout and depth + 1 < len(operands.layers)
                hidden = [functional.dropout(spikes, dropout) for spikes in fired] if is_dropped else fired
            outputs.append(hidden[0])
        return torch.stack(outputs, 1)


def _current(population: PopulationOperands, aggregator: str, own: Tensor, children: Tensor) -> Tensor:
    if aggregator == "max-after":
        from_children = functional.linear(children, population.neighbours).amax(1)
    else:
        pooled = children.amax(1) if aggregator == "max" else children.sum(1)
        from_children = functional.linear(pooled, population.neighbours)
    round_down = population.dynamics.round_down
    return round_down(functional.linear(own, population.own)) + round_down(from_children) + population.bias
