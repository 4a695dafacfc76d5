"""SpikeNet step by step in ordinary PyTorch: the oracle for the other paths, and the baseline for their speed."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import TreeGather
from spikeloom.graphs.sampler import hop_starts
from spikeloom.sim.host import Source, sample
from spikeloom.training import neuron
from spikeloom.training.operands import Operands, PopulationOperands

NODES_AT_ONCE = 1_024


class PlainPath:
    def __init__(self, source: Source, device: torch.device) -> None:
        with warnings.catch_warnings():  # that the array is read-only
            warnings.simplefilter("ignore", UserWarning)
            self.features = torch.from_numpy(source.features).to(device)
        self._graph = source.graph

    @torch.no_grad()
    def logits(self, operands: Operands, tree: TreeGather, nodes: Array) -> Tensor:
        parts = np.split(nodes, range(NODES_AT_ONCE, len(nodes), NODES_AT_ONCE))
        return torch.cat([operands.read_out(self.spikes(operands, self.sample(tree, part), 0.0)) for part in parts])

    def gradients(
        self, operands: Operands, tree: TreeGather, nodes: Array, labels: Array, dropout: float
    ) -> tuple[float, Sequence[Tensor]]:
        """The summed loss, and its gradients for `operands.trainable()`."""
        losses, gradients = [], []
        for first in range(0, len(nodes), NODES_AT_ONCE):
            part = slice(first, first + NODES_AT_ONCE)
            torch.manual_seed(int(np.random.SeedSequence([tree.seed, nodes[first]]).generate_state(1)[0]))
            logits = operands.read_out(self.spikes(operands, self.sample(tree, nodes[part]), dropout))
            loss = functional.cross_entropy(logits, logits.new_tensor(labels[part], dtype=torch.int64), reduction="sum")
            gradients.append(torch.autograd.grad(loss, operands.trainable()))
            losses.append(loss.item())
        return sum(losses), [torch.stack(terms).sum(0) for terms in zip(*gradients, strict=True)]

    def sample(self, tree: TreeGather, nodes: Array) -> Tensor:
        return torch.from_numpy(sample(tree, self._graph, nodes)).to(self.features.device)

    def spikes(self, operands: Operands, trees: Tensor, dropout: float) -> Tensor:
        """The last layer's spikes, `[batch, steps, channels]`, for trees `[steps, batch, slots]`."""
        starts = hop_starts(operands.fanouts)
        states: dict[tuple[int, int], neuron.State] = {}
        outputs = []
        for step, nodes in enumerate(trees):
            table = self.features[min(step, len(self.features) - 1)]
            # hidden[hop] is [batch · slots of that hop, channels]
            hidden = [table.index_select(0, hop.flatten()).float() for hop in nodes.tensor_split(starts[1:-1], 1)]
            for depth, layer in enumerate(operands.layers):
                fired = []
                for hop, population in enumerate(layer):
                    children = hidden[hop + 1].unflatten(0, (-1, operands.fanouts[hop]))
                    current = current_of(population, operands.aggregator, hidden[hop], children)
                    state = states.get((depth, hop)) or neuron.initial_state(population.dynamics, current)
                    spikes, states[depth, hop] = neuron.step(population.dynamics, state, current)
                    fired.append(spikes)
                is_dropped = dropout and depth + 1 < len(operands.layers)
                hidden = [functional.dropout(spikes, dropout) for spikes in fired] if is_dropped else fired
            outputs.append(hidden[0])
        return torch.stack(outputs, 1)


def current_of(population: PopulationOperands, aggregator: str, own: Tensor, children: Tensor) -> Tensor:
    """`own` is `[..., channels]` and `children` `[..., fanout, channels]`."""
    if aggregator == "max-after":
        from_children = functional.linear(children, population.neighbours).amax(-2)
    else:
        pooled = children.amax(-2) if aggregator == "max" else children.sum(-2)
        from_children = functional.linear(pooled, population.neighbours)
    round_down = population.dynamics.round_down
    return round_down(functional.linear(own, population.own)) + round_down(from_children) + population.bias
