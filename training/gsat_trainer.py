"""Training GSAT on the whole graph at once. What is validated and kept is a running average of the weights."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from spikeloom.base.arrays import Array, keep_freed_memory
from spikeloom.base.memory import require_memory
from spikeloom.base.settings import Settings
from spikeloom.conversion.attention import AttentionCheckpoint, quantize_attention
from spikeloom.sim.executor import classify
from spikeloom.sim.host import Source
from spikeloom.training.gsat import GraphInputs, Gsat
from spikeloom.training.loop import Task, TrainingLoop
from spikeloom.training.resume import History

AVERAGE_KEPT = 0.95


class GsatTrainer(TrainingLoop):
    validates_every = 5  # an epoch is one optimiser step, which moves the average little

    def __init__(self, settings: Settings, task: Task) -> None:
        nodes, dimensions = task.source.features.shape
        channels = settings.heads * sum(settings.widths) + task.classes
        needed = channels * (nodes * (100 + settings.attention_steps) + 24 * dimensions)
        require_memory(needed, "training", "use fewer --heads, or smaller --widths")
        keep_freed_memory()
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            self._trained = Gsat(settings, dimensions, task.classes)
        self._average = AveragedModel(self._trained, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_KEPT))
        layers, self._inputs = self._trained.layers, GraphInputs.of(task.source)
        groups: list[dict[str, Any]] = [
            {"params": [layer.weights for layer in layers], "weight_decay": settings.weight_decay},
            {"params": [parameter for layer in layers for parameter in (layer.theta, layer.bias)]},
        ]
        state = torch.nn.ModuleDict({"trained": self._trained, "average": self._average})
        super().__init__(settings, task, state, torch.optim.Adam(groups, settings.learning_rate, fused=True))

    def fit(self, state_file: Path | None = None) -> tuple[AttentionCheckpoint, History]:
        history = self.train(state_file)
        return self.checkpoint(), history

    def train_epoch(self, epoch: int) -> float:
        nodes = self.task.split.train
        logits = self._trained(
            self._inputs, noise=int(np.random.default_rng([self.settings.seed, epoch]).integers(2**62))
        )[0]
        loss = cross_entropy(logits[nodes], torch.from_numpy(self.task.labels[nodes]).long())
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        for layer in self._trained.layers:
            layer.theta.data.clamp_(min=0)  # a negative Θ would silence its neuron for good
        self.require_finite(epoch)
        self._average.update_parameters(self._trained)
        return loss.item()

    def checkpoint(self) -> AttentionCheckpoint:
        averaged: Gsat = self._average.module  # type: ignore[assignment]
        return averaged.checkpoint(self._gains())

    @torch.no_grad()
    def float_predictions(self, source: Source, nodes: Array) -> Array:
        inputs = self._inputs if source is self.task.source else GraphInputs.of(source)
        predicted: Array = self._average(inputs, gains=self._gains())[0][nodes].argmax(1).numpy()
        return predicted

    def integer_predictions(self, nodes: Array) -> Array:
        predicted: Array = classify(quantize_attention(self.checkpoint()), self.task.source, nodes)[0].argmax(1)
        return predicted

    @torch.no_grad()
    def _gains(self) -> list[torch.Tensor]:
        if not self.settings.remove_edges:
            return [torch.ones(len(layer.theta)) for layer in self._trained.layers]
        gains: list[torch.Tensor] = self._average(self._inputs)[1]
        return gains
