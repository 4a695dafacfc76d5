"""The training loop of every model: epochs, pruning, validation, early stopping and resuming."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError
from spikeloom.base.progress import log, progress
from spikeloom.base.workers import ALONE, Workers
from spikeloom.graphs.data import Data, SplitPart
from spikeloom.sim.executor import classify
from spikeloom.tasks.registry import task_for
from spikeloom.tasks.task import Epoch
from spikeloom.training.devices import own_random_state, seeded, within_device_memory
from spikeloom.training.gradients import SharedGradients
from spikeloom.training.learner import Learner
from spikeloom.training.models import MODELS
from spikeloom.training.resume import History, load_state, read_state, restore, save_state, snapshot
from spikeloom.training.settings import Settings
from spikeloom.training.torch_threads import one_torch_thread

_SECONDS_BETWEEN_SAVES = 1
_PRUNING_SHARE = 0.5  # of the epochs; a network from before their end is not yet as sparse as was asked


class Trainer:
    """Trains a model on data, for the task that the data was prepared for. It reads no test label.

    Args:
        start: If given, training goes on from its best weights, after its epochs.
        build: Makes the learner. By default the model that the settings name does.
    """

    def __init__(
        self,
        settings: Settings,
        data: Data,
        workers: Workers = ALONE,
        start: History | None = None,
        build: Callable[[Settings, Data], Learner] | None = None,
    ) -> None:
        self.settings = settings
        self.data = data
        self.task = task_for(data)
        self._workers = workers
        self._start = start
        spec = MODELS[settings.model]
        self._memory_advice = spec.memory_advice
        with within_device_memory(self._memory_advice), seeded(settings.seed):
            self.learner = (build or spec.build)(settings, data)
        self._gradients = SharedGradients(self.learner.trained, workers)
        is_pruning = self.learner.prunes and settings.prune and not start
        # A network from before that epoch is kept only until there is a later one.
        self._first_epoch_to_keep = max(_PRUNING_SHARE * settings.epochs, 1) if is_pruning else 1
        if settings.keeps_last_epoch(len(data.split.validation)) and not start:
            self._first_epoch_to_keep = settings.epochs

    def train(self, state_file: Path | None = None, watch: Callable[[History], None] | None = None) -> History:
        """Train, and leave the model at its best epoch.

        Args:
            state_file: If it exists, training goes on from it. Only the lead worker has one.
            watch: Called after each epoch. It may raise to end the training.
        """
        state, optimiser = self.learner.state, self.learner.optimiser
        stored = self._workers.from_lead(lambda: read_state(state_file))
        history = load_state(stored, state, optimiser) if stored else self._first_history()
        if stored:
            log.info("Going on after epoch %d", len(history.epochs))
        self.learner.begin()
        last_saved = -math.inf
        with progress("Training", self.settings.epochs, len(history.epochs)) as bar:
            while not self._is_done(history):
                self._next_epoch(history)
                if state_file and time.monotonic() - last_saved > _SECONDS_BETWEEN_SAVES:
                    save_state(state_file, state, optimiser, history)
                    last_saved = time.monotonic()
                if watch:
                    watch(history)
                loss = history.epochs[-1]["loss"]
                bar.advance(note=f"loss {loss:.3f}, best validation {self._best_score(history):.3f}")
        restore(state, history.best)
        return history

    def train_epoch(self, epoch: int) -> float:
        """Make one pass and return its mean loss. All its randomness follows from the seed and `epoch`."""
        settings, learner = self.settings, self.learner
        batches, load = self._epochs(epoch)
        total = 0.0
        with (
            within_device_memory(self._memory_advice),
            own_random_state(learner.device),
            one_torch_thread(learner.is_fused),
        ):
            learner.begin_epoch(epoch, self._pruned_share((epoch - 1) / settings.epochs))
            for number, batch in enumerate(batches):
                done = (epoch - 1 + number / len(batches)) / settings.epochs
                if learner.schedule == "cosine":
                    rate = settings.learning_rate * (1 + math.cos(math.pi * done)) / 2
                    learner.optimiser.param_groups[0]["lr"] = rate
                total += self.set_gradients(batch, load, epoch)
                learner.optimiser.step()
                self._require_finite(epoch)
                learner.after_step()
                if learner.prunes:
                    learner.prune(self._pruned_share(done + 1 / (len(batches) * settings.epochs)))
            learner.end_epoch()
        return sum(self._workers.gather(total)) / sum(map(len, batches))

    def set_gradients(self, batch: Array, load: Callable[[Array], tuple[object, object]], epoch: int) -> float:
        """Set the gradients of the batch's mean loss in every worker. Return the summed loss of this worker's share."""

        def mean_loss(share: Array) -> Tensor:
            entropy = np.random.SeedSequence([self.settings.seed, epoch, share[0]])
            inputs, targets = load(share)
            return self.learner.loss(self.task, inputs, targets, int(entropy.generate_state(1)[0]))

        return self._gradients.set(batch, mean_loss)

    def float_logits(self, part: SplitPart) -> Array:
        """Compute the float model's logits for one part of the split."""
        loader = self.learner.loader.on(part)
        with within_device_memory(self._memory_advice):
            return self._workers.map_shares(lambda share: self.learner.float_logits(loader, share), loader.nodes)

    def integer_logits(self, part: SplitPart) -> Array:
        """Compute the integer network's logits for one part of the split, in real units."""
        network = self.learner.checkpoint().quantize()
        loader = self.learner.loader.on(part)
        logits = self._workers.map_shares(lambda share: classify(network, loader.source, share)[0], loader.nodes)
        return logits * network.scale

    @cached_property
    def _epochs(self) -> Callable[[int], Epoch]:
        """The task's batches. They are set up in the first epoch, so that a teacher's time counts as training."""
        return self.task.epochs(self.learner.loader, self.settings)

    def _pruned_share(self, done: float) -> float:
        """Follow a cubic pruning schedule. A network that was trained before is kept as sparse as it is."""
        remaining = 0 if self._start else max(1 - done / _PRUNING_SHARE, 0)
        return self.settings.prune * (1 - remaining**3)

    def _require_finite(self, epoch: int) -> None:
        if not all(math.isfinite(weights.detach().sum()) for weights in self.learner.trained.parameters()):
            raise CheckFailedError(f"training diverged in epoch {epoch}; lower the learning rate")

    def _first_history(self) -> History:
        if self._start is None:
            return History()
        self.learner.load_weights(self._start.best)
        return History(list(self._start.epochs), self._start.best_epoch, snapshot(self.learner.state))

    def _next_epoch(self, history: History) -> None:
        started = time.perf_counter()
        epoch = len(history.epochs) + 1
        figures = {"loss": self.train_epoch(epoch)}
        if epoch in (1, self.settings.epochs) or epoch % self.learner.validates_every == 0:
            is_integer = self.learner.converts and not self.settings.float_only
            logits = self.integer_logits("validation") if is_integer else self.float_logits("validation")
            scores = self.task.score(self.data.labels[self.data.split.validation], logits, self.data.classes)
            figures |= {f"validation_{metric}": scores[metric] for metric in self.task.metrics if metric in scores}
            score = scores[self.task.main_metric]
            # A tie goes to the later epoch: an easy validation set is solved long before training is done.
            if history.best_epoch < self._first_epoch_to_keep or score >= self._best_score(history):
                history.best_epoch = epoch
                history.best = snapshot(self.learner.state)
        history.epochs.append(figures | {"seconds": time.perf_counter() - started})

    def _is_done(self, history: History) -> bool:
        """Check the epochs and the patience. Patience runs out only at a validation, where progress could show."""
        epochs = len(history.epochs)
        if epochs >= self.settings.epochs:
            return True
        if history.best_epoch < self._first_epoch_to_keep:
            return False
        has_waited = epochs - history.best_epoch >= self.settings.patience
        return has_waited and self.task.validation_key in history.epochs[-1]

    def _best_score(self, history: History) -> float:
        return history.epochs[history.best_epoch - 1][self.task.validation_key]
