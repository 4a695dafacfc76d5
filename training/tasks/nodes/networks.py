"""Networks without spikes, with SpikeNet's features, widths, sampler and optimiser."""

import itertools
from collections import Counter

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.graph import SplitPart
from spikeloom.graphs.sampler import hop_starts
from spikeloom.graphs.source import Source
from spikeloom.training.devices import seeded
from spikeloom.training.layers.readouts import recency_gains
from spikeloom.training.loop import Assignment, TrainingLoop
from spikeloom.training.models.spikenet.settings import SpikeNetSettings
from spikeloom.training.models.spikenet.trainer import tree_loader
from spikeloom.training.tasks.nodes.rivals import class_weights
from spikeloom.training.tasks.task import BaselineResult


class OrdinaryNetwork(nn.Module):
    """`mlp` reads a node's last features, `graphsage` its last tree, and `gru` its trees of all steps.

    Out of training, `work` adds up non-zero inputs that meet a weight (graded) or join a neighbours' sum (host).
    """

    def __init__(self, kind: str, settings: SpikeNetSettings, dimensions: int, classes: int, steps: int) -> None:
        super().__init__()
        self.fanouts = () if kind == "mlp" else settings.fanouts
        self._dropout = settings.dropout
        layer = nn.GRU if kind == "gru" else nn.Linear
        sources = 2 if self.fanouts else 1
        sizes = itertools.pairwise((dimensions, *settings.widths))
        self.layers = nn.ModuleList(layer(sources * inputs, outputs) for inputs, outputs in sizes)
        self.steps = steps if kind == "gru" else 1
        self.readout = nn.Linear(self.steps * settings.widths[-1], classes)
        self._gains = recency_gains(settings.recency, self.steps)
        self.work: Counter[str] = Counter()

    def forward(self, features: Tensor) -> Tensor:
        """Logits from `[steps, batch, slots, dimensions]`."""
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


class OrdinaryTrainer(TrainingLoop):
    """It trains and scores in float, on the CPU."""

    settings: SpikeNetSettings

    def __init__(self, kind: str, settings: SpikeNetSettings, assignment: Assignment) -> None:
        graph = assignment.graph
        self._loader = tree_loader(settings, assignment)
        self._history_share = settings.history_share if kind == "gru" else 1.0
        with seeded(settings.seed):
            self.model = OrdinaryNetwork(kind, settings, graph.channels, len(graph.classes), self._loader.steps)
        optimiser = torch.optim.AdamW(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
        )
        super().__init__(settings, assignment, self.model, optimiser)
        values = self.model.steps * hop_starts(self.model.fanouts)[-1] * (graph.channels + max(settings.widths))
        needed = 40 * values * min(self._loader.batch_size, len(graph.ids))
        require_memory(needed, f"training the {kind}", "use a smaller --batch-size, or leave it out of --models")

    def result(self) -> BaselineResult:
        """Train, and score the test nodes."""
        seconds = sum(epoch["seconds"] for epoch in self.train().epochs)
        logits = self.float_logits("test")
        parameters = sum(parameter.numel() for parameter in self.model.parameters())
        work = {kind: count / len(logits) for kind, count in self.model.work.items()}
        return BaselineResult(logits, parameters, seconds, work, self.model.steps)

    def train_epoch(self, epoch: int) -> float:
        seed = self.settings.seed + (epoch << 32)
        weights = class_weights(self.graph.record["data"])
        total = 0.0
        self.model.train()
        with seeded(seed):
            for batch, _ in self.scheduled(self._loader.batches(epoch), epoch, self.settings.schedule):
                logits = self.model(self._features(self._loader.source, batch, seed))
                loss = functional.cross_entropy(logits, self._loader.labels(batch), logits.new_tensor(weights))
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
                total += loss.item() * len(batch)
        self.require_finite(epoch)
        return total / len(self._loader.nodes)

    @torch.no_grad()
    def float_logits(self, part: SplitPart) -> Array:
        """The model's `work` is then that of these nodes."""
        self.model.eval()
        self.model.work.clear()
        loader = self._loader.on(part)
        batches = (self._features(loader.source, nodes, self.settings.seed) for nodes in loader.batches())
        return np.concatenate([self.model(features).numpy() for features in batches])

    def _features(self, source: Source, nodes: Array, seed: int) -> Tensor:
        """Of the last steps, as many as the model reads."""
        steps = self._loader.steps
        gather = TreeGather(steps, self.model.fanouts, self._history_share, self.settings.sampler == "walk", seed)
        trees = gather.sample(source.graph, nodes)[-self.model.steps :]
        snapshots = np.minimum(np.arange(steps), len(source.features) - 1)[-self.model.steps :, None, None]
        return torch.from_numpy(source.features[snapshots, trees]) / FEATURE_UNIT
