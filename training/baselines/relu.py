"""StreamNet with ReLU in place of its neurons, to show what spikes cost and save."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.data import EventData
from spikeloom.tasks.streams.baselines import FittedBaseline, host_work
from spikeloom.training.learner import Learner
from spikeloom.training.loaders.events import EventLoader, QueryBatch
from spikeloom.training.models.streamnet.learner import SCORING_BATCH
from spikeloom.training.models.streamnet.module import StreamNet
from spikeloom.training.models.streamnet.settings import StreamNetSettings
from spikeloom.training.trainer import Trainer


class ReluTwin(nn.Module):
    """The layers and the first weights of a StreamNet, with ReLU between them."""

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
        """Count one query's operations. A spike adds a row of weights, and any other non-zero value multiplies one."""
        widths = [len(synapses.bias) for synapses in (*self.synapses, self.readout)]
        activities = self._activities(spikes)
        graded = sum(int(values.count_nonzero()) * width for values, width in zip(activities, widths[1:], strict=True))
        return {"binary": np.count_nonzero(spikes >= 0) * widths[0] / len(spikes), "graded": graded / len(spikes)}

    def _activities(self, spikes: Array) -> list[Tensor]:
        """Return each layer's output, `[steps, batch, channels]`."""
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


class _ReluLearner(Learner):
    converts = False
    prunes = False
    is_fused = True
    scoring_batch = SCORING_BATCH

    def __init__(self, settings: Any, data: Any) -> None:
        loader = EventLoader(data, seed=settings.seed)
        spiking = StreamNet(loader.groups, len(data.classes), loader.steps, settings.widths)
        super().__init__(ReluTwin(spiking), loader, settings)
        self.schedule = settings.schedule


def fit_relu(data: EventData, settings: StreamNetSettings) -> FittedBaseline:
    """Train a `ReluTwin` on the CPU, with the spiking network's batches and optimiser."""
    trainer = Trainer(settings.model_copy(update={"device": "cpu"}), data, build=_ReluLearner)
    trainer.train()
    twin = trainer.learner.model
    work = twin.work(data.whole.spikes(data.split.test[:4_096])) | {"host": host_work(data)}
    parameters = sum(parameter.numel() for parameter in twin.parameters())
    return FittedBaseline(lambda queries: queries.map(twin.logits), work, parameters)
