"""Training GSAT on the whole graph at once. What is validated and kept is a running average of the weights."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from spikeloom.base.arrays import Array, keep_freed_memory
from spikeloom.base.memory import require_memory
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.graph import Graph
from spikeloom.training.layers.pruning import zero_smallest
from spikeloom.training.learner import Learner
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.loaders.whole_graph import GraphLoader
from spikeloom.training.models.gsat.module import GSAT
from spikeloom.training.models.gsat.settings import MEMORY_ADVICE, GsatSettings
from spikeloom.training.resume import restore
from spikeloom.training.tracing.converting import model_logits

AVERAGE_KEPT = 0.95
_SHAPE_OPTIONS = {"widths", "heads", "mu", "attention_steps", "remove_edges", "weight_bits"}
_TRAINING_OPTIONS = {"dropout", "edge_dropout", "surrogate", "alpha", "seed"}


def prune_with_average(trained: torch.Tensor, average: torch.Tensor, share: float) -> None:
    """Prune the trained matrix, and zero the same weights in its average."""
    if share:
        zero_smallest([trained], share)
        average.data.masked_fill_(trained == 0, 0)


class GsatLearner(Learner):
    """GSAT with Adam, in float. `model` is the running average of `trained`."""

    settings: GsatSettings
    validates_every = 5  # an epoch is one optimiser step, which moves the average little
    schedule = "constant"

    def __init__(self, settings: GsatSettings, graph: Graph) -> None:
        channels = settings.heads * sum(settings.widths) + len(graph.classes)
        needed = channels * (len(graph.ids) * (100 + settings.attention_steps) + 24 * graph.channels)
        require_memory(needed, "training", MEMORY_ADVICE)
        keep_freed_memory()
        options = settings.model_dump(include=_SHAPE_OPTIONS | _TRAINING_OPTIONS)
        super().__init__(GSAT(graph.channels, len(graph.classes), **options), GraphLoader(graph), settings)
        self._average = AveragedModel(self.trained, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_KEPT))
        self.model = self._average.module
        self.state = torch.nn.ModuleDict({"trained": self.trained, "average": self._average})

    def new_optimiser(self) -> torch.optim.Optimizer:
        layers = self.trained.layers
        groups: list[dict[str, Any]] = [
            {"params": [layer.weights for layer in layers], "weight_decay": self.settings.weight_decay},
            {"params": [parameter for layer in layers for parameter in (layer.theta, layer.bias)]},
        ]
        return torch.optim.Adam(groups, self.settings.learning_rate, fused=True)

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        for model in self.trained, self.model:
            restore(model, weights)

    def begin(self) -> None:
        """Do nothing: attention trains in float, and converts as it is."""

    def after_step(self) -> None:
        for layer in self.trained.layers:
            layer.theta.data.clamp_(min=0)  # the layer takes it as zero anyway, and from there it recovers sooner
        self._average.update_parameters(self.trained)

    def prune(self, share: float) -> None:
        for trained, average in zip(self.trained.layers, self.model.layers, strict=True):
            prune_with_average(trained.weights, average.weights, share)

    def checkpoint(self) -> Checkpoint:
        self._fit_gains()
        return super().checkpoint()

    def float_logits(self, loader: Loader, examples: Array) -> Array:
        self._fit_gains()
        return super().float_logits(loader, examples)

    def _fit_gains(self) -> None:
        """Fit the gains on the training graph. Any other graph is then scored with them, as by the integer network."""
        if not self.settings.remove_edges:
            return
        for layer in self.model.layers:
            layer.fits_gain = True
        model_logits(self.model, self.loader, self.loader.nodes)
        for layer in self.model.layers:
            layer.fits_gain = False
