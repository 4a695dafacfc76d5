"""Networks without spikes, with SpikeNet's features, widths, sampler and optimiser."""

import itertools
import math
from collections import Counter
from dataclasses import replace
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.base.settings import Settings
from spikeloom.conversion.network import TreeGather
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.sampler import hop_starts
from spikeloom.sim.host import Source, sample
from spikeloom.training.loop import Task, TrainingLoop
from spikeloom.training.spikenet import recency_gains


class Baseline(nn.Module):
    """`mlp` reads a node's last features, `graphsage` its last tree, and `gru` its trees of all steps.

    Out of training, `work` adds up non-zero inputs that meet a weight (graded) or join a neighbours' sum (host).
    """

    def __init__(self, kind: str, settings: Settings, dimensions: int, classes: int, steps: int) -> None:
        super().__init__()
        self._fanouts, self._dropout = () if kind == "mlp" else settings.fanouts, settings.dropout
        layer, sources = nn.GRU if kind == "gru" else nn.Linear, 1 if kind == "mlp" else 2
        sizes = itertools.pairwise((dimensions, *settings.widths))
        self.layers = nn.ModuleList(layer(sources * inputs, outputs) for inputs, outputs in sizes)
        self.steps = steps if kind == "gru" else 1
        self.readout = nn.Linear(self.steps * settings.widths[-1], classes)
        self._gains = recency_gains(settings.recency, self.steps)
        self.work: Counter[str] = Counter()

    def forward(self, features: Tensor) -> Tensor:
        """Logits from `[steps, batch, slots, dimensions]`."""
        hidden = [hop.flatten(1, 2) for hop in features.tensor_split(hop_starts(self._fanouts)[1:-1], 2)]
        for depth, layer in enumerate(self.layers):
            if depth:
                hidden = [functional.dropout(values, self._dropout, self.training) for values in hidden]
            if self._fanouts:
                for children in hidden[1:]:
                    self._count("host", children, 1)
                families = zip(hidden, hidden[1:], self._fanouts, strict=False)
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


class BaselineTrainer(TrainingLoop):
    """It trains and scores in float, on the CPU."""

    def __init__(self, kind: str, settings: Settings, task: Task) -> None:
        snapshots, dimensions = task.source.graph.snapshots, task.source.features.shape[2]
        steps = settings.static_steps if snapshots == 1 else snapshots
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            self.model = Baseline(kind, settings, dimensions, task.classes, steps)
        fanouts, share = () if kind == "mlp" else settings.fanouts, settings.history_share if kind == "gru" else 1.0
        self._tree = TreeGather(steps, fanouts, share, settings.sampler == "walk", settings.seed, False)
        optimiser = torch.optim.AdamW(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
        )
        super().__init__(settings.model_copy(update={"float_only": True, "prune": 0.0}), task, self.model, optimiser)
        values = self.model.steps * hop_starts(fanouts)[-1] * (dimensions + max(settings.widths))
        needed = 40 * values * min(self.batch_size, len(task.labels))
        require_memory(needed, f"training the {kind}", "use a smaller --batch-size, or leave it out of --models")

    def train_epoch(self, epoch: int) -> float:
        seed, total = self.settings.seed + (epoch << 32), 0.0
        self.model.train()
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            for batch in self.batches(epoch):
                logits = self.model(self._features(replace(self._tree, seed=seed), self.task.source, batch))
                loss = functional.cross_entropy(logits, torch.from_numpy(self.task.targets(batch)).long())
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
                total += loss.item() * len(batch)
        self.require_finite(epoch)
        return total / len(self.task.examples)

    @torch.no_grad()
    def float_predictions(self, source: Source, nodes: Array) -> Array:
        """The model's `work` is then that of these nodes."""
        self.model.eval().work.clear()
        parts = np.array_split(nodes, math.ceil(len(nodes) / self.batch_size))
        return np.concatenate([self.model(self._features(self._tree, source, part)).argmax(1) for part in parts])

    def integer_predictions(self, nodes: Array) -> NoReturn:
        raise TypeError("a baseline has no integer network")

    def _features(self, tree: TreeGather, source: Source, nodes: Array) -> Tensor:
        snapshots = np.minimum(np.arange(tree.steps), len(source.features) - 1)[-self.model.steps :, None, None]
        trees = sample(tree, source.graph, nodes)[-self.model.steps :]
        return torch.from_numpy(source.features[snapshots, trees]) / FEATURE_UNIT
