"""What all trainers share: epochs, validation, early stopping, and resuming."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError
from spikeloom.base.progress import progress
from spikeloom.base.workers import ALONE, Workers
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.graph import Graph, SplitPart
from spikeloom.sim.executor import classify
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.resume import History, load_state, read_state, restore, save_state, snapshot
from spikeloom.training.settings import Settings
from spikeloom.training.tasks.task import Task

_SECONDS_BETWEEN_SAVES = 1
_PRUNING_SHARE = 0.5  # of the epochs; a network from before their end is not yet as sparse as was asked


class Assignment(NamedTuple):
    """What is to be learned, from what, and by whom. Training reads no test label.

    With a `start`, training goes on from its best weights, after its epochs.
    """

    graph: Graph
    task: Task
    workers: Workers = ALONE
    start: History | None = None


class TrainingLoop(ABC):
    """`state` holds all that changes in training, apart from the optimiser.

    Attributes:
        validates_every: The epochs between two validations.
        prunes: It follows the option `prune`.
    """

    validates_every = 1
    prunes = False

    def __init__(
        self, settings: Settings, assignment: Assignment, state: torch.nn.Module, optimiser: torch.optim.Optimizer
    ) -> None:
        self.settings = settings
        self.graph, self.task, self.workers, self.start = assignment
        self.optimiser = optimiser
        self._state = state
        is_pruning = self.prunes and settings.prune and not self.start
        # A network from before that epoch is kept only until there is a later one.
        self._first_epoch_to_keep = max(_PRUNING_SHARE * settings.epochs, 1) if is_pruning else 1

    @abstractmethod
    def train_epoch(self, epoch: int) -> float:
        """One pass; returns the mean loss. All its randomness follows from the seed and `epoch`."""

    @abstractmethod
    def float_logits(self, part: SplitPart) -> Array:
        """For that part of the split, with quantization off and the integer network's random draws."""

    def validation_logits(self) -> Array:
        return self.float_logits("validation")

    def begin(self) -> None:  # noqa: B027 (optional)
        """Called once the weights to start from are in place."""

    def take_weights(self, weights: dict[str, Array]) -> None:
        """Those of a trained model, as its checkpoint has them."""
        restore(self._state, weights)

    def train(self, state_file: Path | None = None, watch: Callable[[History], None] | None = None) -> History:
        """Train, and leave the model at its best epoch.

        Args:
            state_file: If it exists, training goes on from it. Only the lead has one.
            watch: Called after each epoch. It may raise to end the training.
        """
        settings = self.settings
        stored = self.workers.from_lead(lambda: read_state(state_file))
        history = load_state(stored, self._state, self.optimiser) if stored else self._first_history()
        self.begin()
        last_saved = -math.inf
        with progress("Training", settings.epochs, len(history.epochs)) as bar:
            while not self._is_done(history):
                self._next_epoch(history)
                if state_file and time.monotonic() - last_saved > _SECONDS_BETWEEN_SAVES:
                    save_state(state_file, self._state, self.optimiser, history)
                    last_saved = time.monotonic()
                if watch:
                    watch(history)
                loss = history.epochs[-1]["loss"]
                bar.advance(note=f"loss {loss:.3f}, best validation {self._best_score(history):.3f}")
        restore(self._state, history.best)
        return history

    def scheduled(self, batches: list[Array], epoch: int, schedule: str) -> Iterator[tuple[Array, float]]:
        """Each batch with the optimiser at its rate, and the share of all training that the batch completes."""
        settings = self.settings
        for number, batch in enumerate(batches):
            done = (epoch - 1 + number / len(batches)) / settings.epochs
            if schedule == "cosine":
                self.optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 + math.cos(math.pi * done)) / 2
            yield batch, done + 1 / (len(batches) * settings.epochs)

    def pruned_share(self, done: float) -> float:
        """Fast at first, and then ever more gently. A network that was trained before is kept as sparse as it is."""
        remaining = 0 if self.start else max(1 - done / _PRUNING_SHARE, 0)
        return self.settings.prune * (1 - remaining**3)

    def require_finite(self, epoch: int) -> None:
        if not all(parameter.detach().sum().isfinite() for parameter in self._state.parameters()):
            raise CheckFailedError(f"training diverged in epoch {epoch}; lower the learning rate")

    def _first_history(self) -> History:
        if self.start is None:
            return History()
        self.take_weights(self.start.best)
        return History(list(self.start.epochs), self.start.best_epoch, snapshot(self._state))

    def _next_epoch(self, history: History) -> None:
        started = time.perf_counter()
        epoch = len(history.epochs) + 1
        figures = {"loss": self.train_epoch(epoch)}
        if epoch in (1, self.settings.epochs) or epoch % self.validates_every == 0:
            labels = self.graph.labels[self.graph.split.validation]
            scores = self.task.score(labels, self.validation_logits(), self.graph.classes)
            figures |= {f"validation_{metric}": scores[metric] for metric in self.task.metrics if metric in scores}
            score = scores[self.task.main_metric]
            # A tie goes to the later epoch: an easy validation set is solved long before training is done.
            if history.best_epoch < self._first_epoch_to_keep or score >= self._best_score(history):
                history.best_epoch = epoch
                history.best = snapshot(self._state)
        history.epochs.append(figures | {"seconds": time.perf_counter() - started})

    def _is_done(self, history: History) -> bool:
        """Patience runs out only at a validation, since the epochs between two cannot show that they are better."""
        epochs = len(history.epochs)
        if epochs >= self.settings.epochs:
            return True
        if history.best_epoch < self._first_epoch_to_keep:
            return False
        has_waited = epochs - history.best_epoch >= self.settings.patience
        return has_waited and self.task.validation_key in history.epochs[-1]

    def _best_score(self, history: History) -> float:
        return history.epochs[history.best_epoch - 1][self.task.validation_key]


class ModelTrainer(TrainingLoop):
    """For a model that converts. Unless it is to be float only, it is validated as its integer network."""

    model: torch.nn.Module
    loader: Loader
    prunes = True

    @abstractmethod
    def prune(self, share: float) -> None:
        """Zero this share of each layer's weights."""

    @abstractmethod
    def checkpoint(self) -> Checkpoint:
        """Of the present weights, with number formats that are calibrated for them."""

    def validation_logits(self) -> Array:
        if self.settings.float_only:
            return self.float_logits("validation")
        return self.integer_logits("validation")

    def integer_logits(self, part: SplitPart) -> Array:
        """In real units."""
        network = self.checkpoint().quantize()
        loader = self.loader.on(part)
        logits = self.workers.map_shares(lambda own: classify(network, loader.source, own)[0], loader.nodes)
        return logits * network.scale
