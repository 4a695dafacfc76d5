"""A model with its loader and optimiser, ready for the trainer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.tasks.task import Task
from spikeloom.training.devices import seed_device, usable_device
from spikeloom.training.layers.pruning import zero_smallest
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.resume import restore
from spikeloom.training.settings import Settings
from spikeloom.training.sparsity import SparsityRegulariser
from spikeloom.training.tracing.converting import checkpoint_of, model_logits, quantize
from spikeloom.training.tracing.modes import in_float


class Learner:
    """A model with its loader and optimiser. By default it trains with AdamW, aware of quantization.

    The trainer calls the methods below, which a model with special needs overrides.

    Attributes:
        model: The module that is validated and converted.
        trained: The module that gets the gradients.
        state: All that changes in training, apart from the optimiser.
        converts: It has an integer network. Otherwise it is validated in float.
        prunes: It follows the option `prune`.
        validates_every: The epochs between two validations.
        is_fused: Compiled kernels do its work, so PyTorch gets one thread.
        scoring_batch: The batch size for scoring in float. Default: the loader's.
        schedule: The learning rate over the epochs: `cosine` or `constant`.
    """

    converts = True
    prunes = True
    validates_every = 1
    is_fused = False
    scoring_batch: int | None = None
    schedule = "cosine"
    regulariser: SparsityRegulariser | None = None

    def __init__(self, model: nn.Module, loader: Loader, settings: Settings) -> None:
        self.settings = settings
        self.loader = loader
        self.device = usable_device(settings.device)
        self.model: Any = model.to(self.device)
        self.trained: Any = self.model
        self.state: nn.Module = self.model
        self.optimiser = self.new_optimiser()

    def new_optimiser(self) -> torch.optim.Optimizer:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        return torch.optim.AdamW(self.trained.parameters(), rate, weight_decay=decay, fused=True)

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        """Start from a trained model's weights, as its checkpoint has them."""
        restore(self.model, weights)

    def begin(self) -> None:
        """Prepare for training, once the first weights are in place."""
        if self.converts and not self.settings.float_only:
            quantize(self.model, self.loader)
            self.checkpoint()  # sets the scales that an unbroken training would have now

    def begin_epoch(self, epoch: int, pruned_share: float) -> None:
        if self.regulariser:
            self.regulariser.begin_epoch()

    def loss(self, task: Task, inputs: Any, targets: Any, seed: int) -> Tensor:
        """Return a batch's mean loss, with any penalty. `seed` is for its dropout."""
        seed_device(self.device, seed)
        targets = targets.to(self.device) if isinstance(targets, Tensor) else targets
        loss = task.loss(self.trained, inputs.to(self.device), targets)
        return loss + self.regulariser.penalty().to(loss.device) if self.regulariser else loss

    def after_step(self) -> None:
        """Adjust the weights after a step of the optimiser, before they are pruned."""

    def prune(self, share: float) -> None:
        """Zero this share of each layer's weights."""
        if self.regulariser:
            self.regulariser.prune(share)
            return
        for layer in self.model.modules():
            if isinstance(layer, nn.Linear):
                zero_smallest([layer.weight], share)

    def end_epoch(self) -> None:
        if self.regulariser:
            self.regulariser.end_epoch()

    def checkpoint(self) -> Checkpoint:
        """Convert the present weights, with number formats that are calibrated for them."""
        removes_dead = self.regulariser is not None and self.regulariser.removes_dead
        return checkpoint_of(self.model, self.loader, removes_dead=removes_dead)

    def float_logits(self, loader: Loader, examples: Array) -> Array:
        """Compute logits with quantization off, and with the integer network's random draws."""
        with in_float(self.model):
            return model_logits(self.model, loader, examples, self.scoring_batch)
