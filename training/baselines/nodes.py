"""Networks without spikes, with SpikeNet's features, widths, sampler and optimiser."""

import itertools
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.sampler import hop_starts
from spikeloom.tasks.task import BaselineResult
from spikeloom.training.devices import seed_device
from spikeloom.training.layers.readouts import recency_gains
from spikeloom.training.learner import Learner
from spikeloom.training.loaders.trees import TreeLoader
from spikeloom.training.models.spikenet.learner import loader_options, recency
from spikeloom.training.models.spikenet.settings import SpikeNetSettings
from spikeloom.training.trainer import Trainer


class OrdinaryNetwork(nn.Module):
    """A network without spikes.

    `mlp` reads a node's last features, `graphsage` its last tree, and `gru` its trees of all steps.
    Out of training, `work` adds up non-zero inputs that meet a weight (graded) or join a neighbours' sum (host).
    """

    def __init__(self, kind: str, settings: SpikeNetSettings, dimensions: int, classes: int, steps: int) -> None:
        super().__init__()
        self.kind = kind
        self.fanouts = () if kind == "mlp" else settings.fanouts
        self._dropout = settings.dropout
        layer = nn.GRU if kind == "gru" else nn.Linear
        sources = 2 if self.fanouts else 1
        sizes = itertools.pairwise((dimensions, *settings.widths))
        self.layers = nn.ModuleList(layer(sources * inputs, outputs) for inputs, outputs in sizes)
        self.steps = steps if kind == "gru" else 1
        self.readout = nn.Linear(self.steps * settings.widths[-1], classes)
        self._gains = recency_gains(settings.recency or 1.0, self.steps)
        self.work: Counter[str] = Counter()

    def forward(self, features: Tensor) -> Tensor:
        """Compute logits from `[steps, batch, slots, dimensions]`."""
        hidden = [hop.flatten(1, 2) for hop in features.tensor_split(hop_starts(self.fanouts)[1:-1], 2)]
        for depth, layer in enumerate(self.layers):
            if depth:
                hidden = [functional.dropout(values, self._dropout, self.training) for values in hidden]
            if self.fanouts:
                for children in hidden[1:]:
                    self._count("host", children, 1)
                families = zip(hidden, hidden[1:], self.fanouts, strict=False)
                hidden = [torch.cat([own, rest.unflatten(1, (-1, size)).mean(2)], 2) for own, rest, size in families]
            hidden = [self._through(layer, values) for values in hidden]
        self._count("graded", hidden[0], self.readout.out_features)
        logits: Tensor = self.readout((hidden[0] * self._gains).transpose(0, 1).flatten(1))
        return logits

    def _through(self, layer: nn.Module, inputs: Tensor) -> Tensor:
        if not isinstance(layer, nn.GRU):
            outputs = functional.relu(layer(inputs))
            self._count("graded", inputs, outputs.shape[2])
            return outputs
        states: Tensor = layer(inputs)[0]
        for values in inputs, states[:-1]:
            self._count("graded", values, 3 * layer.hidden_size)
        self._count("graded", states, 3)  # the gates' own products
        return states

    def _count(self, kind: str, values: Tensor, each: int) -> None:
        if not self.training:
            self.work[kind] += int(values.count_nonzero()) * each


class _LastStepsLoader(TreeLoader):
    """Gives the features of the trees' last steps, as many as the model reads."""

    model: OrdinaryNetwork

    def inputs(self, nodes: Array, epoch: int = 0) -> Any:
        trees = super().inputs(nodes, epoch)
        history_share = trees.gather.history_share if self.model.kind == "gru" else 1.0
        gather = replace(trees.gather, fanouts=self.model.fanouts, history_share=history_share)
        slots = gather.rows(trees.source, nodes)[-self.model.steps :]
        snapshots = np.minimum(np.arange(self.steps), len(trees.source.features) - 1)[-self.model.steps :, None, None]
        return torch.from_numpy(trees.source.slot_features[snapshots, slots]) / FEATURE_UNIT


class _OrdinaryLearner(Learner):
    converts = False
    prunes = False

    def __init__(self, kind: str, settings: Any, graph: Any) -> None:
        loader = _LastStepsLoader(graph, **loader_options(settings, graph))
        shape = settings.model_copy(update={"recency": recency(settings, graph)})
        loader.model = OrdinaryNetwork(kind, shape, graph.channels, len(graph.classes), loader.steps)
        super().__init__(loader.model, loader, settings)
        self.schedule = settings.schedule
        values = self.model.steps * hop_starts(self.model.fanouts)[-1] * (graph.channels + max(settings.widths))
        needed = 40 * values * min(loader.batch_size, len(graph.ids))
        require_memory(needed, f"training the {kind}", "use a smaller --batch-size, or leave it out of --models")

    def new_optimiser(self) -> torch.optim.Optimizer:
        settings = self.settings
        return torch.optim.AdamW(self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay)

    def begin_epoch(self, epoch: int, pruned_share: float) -> None:
        seed_device(self.device, self.settings.seed + (epoch << 32))

    def loss(self, task: Any, inputs: Any, targets: Any, seed: int) -> Tensor:
        logits = self.model(inputs)
        return functional.cross_entropy(logits, targets, logits.new_tensor(task.class_weights(self.loader.graph)))


def train_without_spikes(kind: str, graph: Graph, settings: SpikeNetSettings) -> BaselineResult:
    """Train an `OrdinaryNetwork` in float on the CPU, and score the test nodes."""
    trainer = Trainer(settings.model_copy(update={"device": "cpu"}), graph, build=partial(_OrdinaryLearner, kind))
    seconds = trainer.train().seconds
    model = trainer.learner.model
    model.work.clear()
    logits = trainer.float_logits("test")
    parameters = sum(parameter.numel() for parameter in model.parameters())
    work = {name: count / len(logits) for name, count in model.work.items()}
    logits = trainer.task.decided(logits, trainer.float_logits("validation"), graph.labels[graph.split.validation])
    return BaselineResult(logits, parameters, seconds, work, model.steps)
