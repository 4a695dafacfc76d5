"""StreamNet with ReLU in place of its neurons, to show what spikes cost and save."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.training.loaders.events import EventLoader, QueryBatch
from spikeloom.training.loop import Assignment
from spikeloom.training.models.streamnet.module import StreamNet
from spikeloom.training.models.streamnet.settings import StreamNetSettings
from spikeloom.training.models.streamnet.trainer import StreamLoop
from spikeloom.training.tasks import task_of


class ReluTwin(nn.Module):
    """It has the layers and the first weights of a StreamNet."""

    def __init__(self, spiking: Any) -> None:
        super().__init__()
        self.synapses = spiking.synapses
        self.readout = spiking.readout

    def forward(self, queries: QueryBatch) -> Tensor:
        logits: Tensor = self.readout(self._activities(queries.spikes)[-1])
        return logits

    @torch.no_grad()
    def logits(self, spikes: Array) -> Array:
        logits: Array = self.readout(self._activities(spikes)[-1]).numpy()
        return logits

    @torch.no_grad()
    def work(self, spikes: Array) -> dict[str, float]:
        """For one query: a spike adds a row of weights, and any other non-zero value multiplies one."""
        widths = [len(synapses.bias) for synapses in (*self.synapses, self.readout)]
        activities = self._activities(spikes)
        graded = sum(int(values.count_nonzero()) * width for values, width in zip(activities, widths[1:], strict=True))
        return {"binary": np.count_nonzero(spikes >= 0) * widths[0] / len(spikes), "graded": graded / len(spikes)}

    def _activities(self, spikes: Array) -> list[Tensor]:
        """Of each layer, `[steps, batch, channels]`."""
        first, *later = self.synapses
        is_spike = spikes >= 0
        counts = torch.from_numpy(is_spike.sum(2).ravel())
        channels = torch.from_numpy(spikes[is_spike]).long()
        currents = functional.embedding_bag(
            channels, first.weight.T.contiguous(), counts.cumsum(0) - counts, mode="sum"
        )
        activities = [(currents + first.bias).unflatten(0, spikes.shape[:2]).transpose(0, 1).relu()]
        for synapses in later:
            activities.append(synapses(activities[-1]).relu())
        return activities


class _TwinLoop(StreamLoop):
    def new_model(self, settings: StreamNetSettings, loader: EventLoader) -> ReluTwin:
        return ReluTwin(StreamNet(loader.groups, len(loader.graph.classes), loader.steps, settings.widths))


def trained_twin(graph: EventGraph, settings: StreamNetSettings) -> ReluTwin:
    """With the same lessons and optimiser, on the CPU, at its best epoch on the validation events."""
    loop = _TwinLoop(
        settings.model_copy(update={"device": "cpu"}), Assignment(graph, task_of(graph.record["settings"]))
    )
    loop.train()
    assert isinstance(loop.model, ReluTwin)
    return loop.model
