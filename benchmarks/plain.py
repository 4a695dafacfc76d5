"""SpikeNet's default as one would write it in ordinary PyTorch: step by step, which keeps each step in the cache.

It has a `SpikeNet`'s weights and the compiled sampler, and is spared quantization.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.sampler import hop_starts
from spikeloom.nn import SpikeNet, Trees
from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.layers.surrogates import fire

Cell = Callable[[Tensor], Tensor]


class PlainCell:
    def __init__(self, settings: NeuronSettings) -> None:
        self._settings = settings
        self._threshold = torch.tensor(settings.threshold)

    def __call__(self, current: Tensor) -> Tensor:
        settings = self._settings
        spikes = fire(current - self._threshold, False, settings.surrogate, settings.alpha)
        self._threshold = torch.add(settings.threshold_decay * self._threshold, spikes, alpha=settings.threshold_gain)
        return spikes


class StepByStep(torch.nn.Module):
    """SpikeNet as a plain loop over steps. `cell` makes the neurons of one hop of one layer."""

    def __init__(self, model: SpikeNet, features: Tensor, cell: Callable[[NeuronSettings], Cell] = PlainCell) -> None:
        super().__init__()
        self.model = model
        self._features = features
        self._cell = cell

    def forward(self, trees: Trees) -> Tensor:
        cells = self._cells(trees)
        outputs = []
        for slots, table in zip(self._slots(trees), self._features, strict=True):
            hops = [hop.flatten() for hop in slots.tensor_split(hop_starts(trees.fanouts)[1:-1], 1)]
            outputs.append(self.step(table, hops, trees.fanouts, cells))
        return self.model.readout(torch.stack(outputs))

    def step(self, table: Tensor, hops: list[Tensor], fanouts: Sequence[int], cells: list[list[Cell]]) -> Tensor:
        return self._through_layers([table.index_select(0, hop).float() for hop in hops], fanouts, cells)

    def _slots(self, trees: Trees) -> Tensor:
        return torch.from_numpy(trees.gather.sample(trees.source.graph, trees.nodes))

    def _cells(self, trees: Trees) -> list[list[Cell]]:
        layers = enumerate(self.model.layers)
        return [[self._cell(layer.neurons.settings) for _ in trees.fanouts[depth:]] for depth, layer in layers]

    def _through_layers(self, hidden: list[Tensor], fanouts: Sequence[int], cells: list[list[Cell]]) -> Tensor:
        """Run the layers. `hidden[hop]` is `[..., batch · slots of that hop, channels]`."""
        for depth, layer in enumerate(self.model.layers):
            unit = 1 if depth else FEATURE_UNIT
            own_weights, neighbour_weights, bias = layer.conv.terms()
            if depth:
                hidden = [functional.dropout(spikes, self.model.dropout, self.training) for spikes in hidden]
            fired = []
            for hop, cell in enumerate(cells[depth]):
                children = hidden[hop + 1].unflatten(-2, (-1, fanouts[hop])).sum(-2)
                own = functional.linear(hidden[hop], own_weights / unit, bias)
                fired.append(cell(own + functional.linear(children, neighbour_weights / (unit * fanouts[hop]))))
            hidden = fired
        return hidden[0]


class Compiled(StepByStep):
    """The same with each step, its gathering included, under `torch.compile`. It needs a C++ compiler."""

    step = torch.compile(StepByStep.step, dynamic=False, fullgraph=True)


class AllStepsAtOnce(StepByStep):
    """One product for all steps, for cells that take a whole sequence."""

    def forward(self, trees: Trees) -> Tensor:
        steps, nodes, channels = self._features.shape
        places = self._slots(trees) + nodes * torch.arange(steps)[:, None, None]
        table = self._features.flatten(0, 1)
        hops = places.tensor_split(hop_starts(trees.fanouts)[1:-1], 2)
        rows = [table.index_select(0, hop.flatten()).float().view(steps, -1, channels) for hop in hops]
        return self.model.readout(self._through_layers(rows, trees.fanouts, self._cells(trees)))
