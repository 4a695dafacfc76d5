"""What the models' trainers share: epochs, validation on the integer network, early stopping, and resuming."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError
from spikeloom.base.progress import progress
from spikeloom.base.settings import Settings
from spikeloom.base.workers import ALONE, Workers
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.splits import Split
from spikeloom.sim.host import Source
from spikeloom.training.resume import History, load_state, read_state, restore, save_state, snapshot

PRUNING_SHARE = 0.5  # of the epochs; a network from before their end is not yet as sparse as was asked
_SECONDS_BETWEEN_SAVES = 1
_BATCH_SIZE, _LEAST_BATCHES = 256, 8  # or a small graph would get too few steps


@dataclass(frozen=True)
class Task:
    """What training may see. `labels` is read only at the training and validation nodes.

    A teacher's `lessons` give the class to learn for more nodes than the training ones.
    """

    source: Source
    labels: Array
    classes: int
    split: Split
    workers: Workers = ALONE
    lessons: Array | None = None

    @cached_property
    def examples(self) -> Array:
        """The nodes of an epoch."""
        return self.split.train if self.lessons is None else np.flatnonzero(self.lessons != UNLABELLED)

    def targets(self, nodes: Array) -> Array:
        targets: Array = (self.labels if self.lessons is None else self.lessons)[nodes]
        return targets


class TrainingLoop(ABC):
    """`state` holds all that changes in training, apart from the optimiser."""

    validates_every = 1
    done = 0.0  # the share of training that the batch at hand completes

    def __init__(
        self, settings: Settings, task: Task, state: torch.nn.Module, optimiser: torch.optim.Optimizer
    ) -> None:
        self.settings, self.task, self._state, self.optimiser = settings, task, state, optimiser

    @abstractmethod
    def train_epoch(self, epoch: int) -> float:
        """One pass; returns the mean loss. All its randomness follows from the seed and `epoch`."""

    @abstractmethod
    def float_predictions(self, source: Source, nodes: Array) -> Array:
        """Classes from the model with quantization off, with the integer network's random draws."""

    @abstractmethod
    def integer_predictions(self, nodes: Array) -> Array: ...

    def train(self, state_file: Path | None = None) -> History:
        """Train on from `state_file`, if it exists, and leave the model at its best epoch. Only the lead has one."""
        settings, saved = self.settings, -math.inf
        stored = self.task.workers.from_lead(lambda: read_state(state_file))
        history = load_state(stored, self._state, self.optimiser) if stored else History()
        with progress("Training", settings.epochs, len(history.epochs)) as bar:
            while len(history.epochs) < min(settings.epochs, history.best_epoch + settings.patience):
                started, epoch = time.perf_counter(), len(history.epochs) + 1
                figures = {"loss": self.train_epoch(epoch)}
                if epoch in (1, settings.epochs) or epoch % self.validates_every == 0:
                    score = figures["validation_micro_f1"] = self._validate()
                    # A tie goes to the later epoch: an easy validation set is solved long before training is done.
                    is_unfinished = settings.prune and history.best_epoch < PRUNING_SHARE * settings.epochs
                    if (
                        not history.epochs
                        or is_unfinished
                        or score >= history.epochs[history.best_epoch - 1]["validation_micro_f1"]
                    ):
                        history.best_epoch, history.best = epoch, snapshot(self._state)
                history.epochs.append(figures | {"seconds": time.perf_counter() - started})
                if state_file and time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    save_state(state_file, self._state, self.optimiser, history)
                    saved = time.monotonic()
                best = history.epochs[history.best_epoch - 1]["validation_micro_f1"]
                bar.advance(note=f"loss {figures['loss']:.3f}, best validation {best:.3f}")
        restore(self._state, history.best)
        return history

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or min(_BATCH_SIZE, math.ceil(len(self.task.examples) / _LEAST_BATCHES))

    def batches(self, epoch: int) -> Iterator[Array]:
        """The epoch's batches, each with the optimiser at its rate."""
        settings = self.settings
        order = np.random.default_rng(settings.seed + (epoch << 32)).permutation(self.task.examples)
        count = math.ceil(len(order) / self.batch_size)
        for number, batch in enumerate(np.array_split(order, count)):
            self.done = (epoch - 1 + number / count) / settings.epochs
            if settings.schedule == "cosine":
                self.optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 + math.cos(math.pi * self.done)) / 2
            self.done += 1 / (count * settings.epochs)
            yield batch

    def require_finite(self, epoch: int) -> None:
        if not all(parameter.detach().sum().isfinite() for parameter in self._state.parameters()):
            raise CheckFailedError(f"training diverged in epoch {epoch}; lower the learning rate")

    def _validate(self) -> float:
        source, nodes = self.task.source, self.task.split.validation
        predicted = (
            self.float_predictions(source, nodes) if self.settings.float_only else self.integer_predictions(nodes)
        )
        return float(np.mean(predicted == self.task.labels[nodes]))
