"""Training GSAT on the whole graph at once. What is validated and kept is a running average of the weights."""

from typing import Any

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from spikeloom.base.arrays import Array, keep_freed_memory
from spikeloom.base.memory import require_memory
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.graph import SplitPart
from spikeloom.training.devices import seeded, usable_device, within_device_memory
from spikeloom.training.layers.pruning import zero_smallest
from spikeloom.training.loaders.whole_graph import GraphLoader
from spikeloom.training.loop import Assignment, ModelTrainer
from spikeloom.training.models.gsat.module import GSAT
from spikeloom.training.models.gsat.settings import GsatSettings
from spikeloom.training.resume import restore
from spikeloom.training.tracing.converting import checkpoint_of, model_logits

AVERAGE_KEPT = 0.95
_SMALLER = "use fewer --heads, or smaller --widths"
_SHAPE_OPTIONS = {"widths", "heads", "mu", "attention_steps", "remove_edges", "weight_bits"}
_TRAINING_OPTIONS = {"dropout", "edge_dropout", "surrogate", "alpha", "seed"}


def prune_with_average(trained: torch.Tensor, average: torch.Tensor, share: float) -> None:
    """The average keeps the weights that the trained matrix keeps."""
    if share:
        zero_smallest([trained], share)
        average.data.masked_fill_(trained == 0, 0)


class GsatTrainer(ModelTrainer):
    settings: GsatSettings
    model: GSAT
    validates_every = 5  # an epoch is one optimiser step, which moves the average little

    @within_device_memory(_SMALLER)
    def __init__(self, settings: GsatSettings, assignment: Assignment) -> None:
        graph = assignment.graph
        channels = settings.heads * sum(settings.widths) + len(graph.classes)
        needed = channels * (len(graph.ids) * (100 + settings.attention_steps) + 24 * graph.channels)
        require_memory(needed, "training", _SMALLER)
        keep_freed_memory()
        self.loader = GraphLoader(graph)
        options = settings.model_dump(include=_SHAPE_OPTIONS | _TRAINING_OPTIONS)
        with seeded(settings.seed):
            self._trained = GSAT(graph.channels, len(graph.classes), **options).to(usable_device(settings.device))
        self._average = AveragedModel(self._trained, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_KEPT))
        self.model = self._average.module  # type: ignore[assignment]
        layers = self._trained.layers
        groups: list[dict[str, Any]] = [
            {"params": [layer.weights for layer in layers], "weight_decay": settings.weight_decay},
            {"params": [parameter for layer in layers for parameter in (layer.theta, layer.bias)]},
        ]
        state = torch.nn.ModuleDict({"trained": self._trained, "average": self._average})
        super().__init__(settings, assignment, state, torch.optim.Adam(groups, settings.learning_rate, fused=True))

    def take_weights(self, weights: dict[str, Array]) -> None:
        for model in self._trained, self.model:
            restore(model, weights)

    def prune(self, share: float) -> None:
        for trained, average in zip(self._trained.layers, self.model.layers, strict=True):
            prune_with_average(trained.weights, average.weights, share)

    @within_device_memory(_SMALLER)
    def train_epoch(self, epoch: int) -> float:
        nodes = self.loader.nodes
        labels = self.loader.labels(nodes).to(self._trained.layers[0].bias.device)
        loss = self.task.loss(self._trained, self.loader.inputs(nodes, epoch), labels)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        for layer in self._trained.layers:
            layer.theta.data.clamp_(min=0)  # the layer takes it as zero anyway, and from there it recovers sooner
        self.require_finite(epoch)
        self._average.update_parameters(self._trained)
        self.prune(self.pruned_share(epoch / self.settings.epochs))
        return float(loss.item())

    def checkpoint(self) -> Checkpoint:
        self._fit_gains()
        return checkpoint_of(self.model, self.loader)

    def float_logits(self, part: SplitPart) -> Array:
        self._fit_gains()
        loader = self.loader.on(part)
        return model_logits(self.model, loader, loader.nodes)

    def _fit_gains(self) -> None:
        """On the graph that training sees. Any other graph is then scored with these, as by the integer network."""
        if not self.settings.remove_edges:
            return
        for layer in self.model.layers:
            layer.fits_gain = True
        model_logits(self.model, self.loader, self.loader.nodes)
        for layer in self.model.layers:
            layer.fits_gain = False
