"""Training SpikeNet in batches, aware of quantization."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.memory import require_memory
from spikeloom.base.progress import log
from spikeloom.base.threads import thread_count
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.graph import SplitPart
from spikeloom.graphs.sampler import hop_starts
from spikeloom.training.devices import usable_device
from spikeloom.training.fused.workspace import bytes_per_thread
from spikeloom.training.gradients import SharedGradients, one_torch_thread
from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.loaders.trees import TreeLoader
from spikeloom.training.loop import Assignment, ModelTrainer
from spikeloom.training.models.spikenet.module import SpikeNet
from spikeloom.training.models.spikenet.settings import SpikeNetSettings
from spikeloom.training.tracing.converting import checkpoint_of, in_float, model_logits, quantize
from spikeloom.training.tracing.storing import store_model

_PRUNING_SHARE = 0.5  # of the epochs; a network from before their end is not yet as sparse as was asked
_SHAPE_OPTIONS = {"widths", "aggregator", "combine", "pooling", "recency", "input_threshold", "dropout"}
_FUSED_SCORING_BATCH = 8_192
_SMALLER = "use smaller fanouts, widths or batches, or fewer snapshots"


@contextmanager
def _within_device_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(f"the device is out of memory; {_SMALLER}, or --device cpu") from error


class SpikeNetTrainer(ModelTrainer):
    settings: SpikeNetSettings
    model: SpikeNet
    loader: TreeLoader

    @_within_device_memory()
    def __init__(self, settings: SpikeNetSettings, assignment: Assignment) -> None:
        if settings.precision != "float32":
            log.warning("Warning: --precision has no effect; training is in float32")
        graph = assignment.graph
        self._device = usable_device(settings.device)
        self._is_fused = self._device.type == "cpu" and settings.aggregator != "max-after"
        self.loader = tree_loader(settings, assignment)
        options = settings.model_dump(include=_SHAPE_OPTIONS | NeuronSettings.model_fields.keys())
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            self.model = SpikeNet(graph.channels, len(graph.classes), self.loader.steps, **options).to(self._device)
        optimiser = torch.optim.AdamW(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        super().__init__(settings, assignment, self.model, optimiser)
        self._require_memory()
        if settings.prune and not self.start:
            self.first_epoch_to_keep = max(_PRUNING_SHARE * settings.epochs, 1)
        self._gradients = SharedGradients(self.model, self.workers)

    def begin(self) -> None:
        if not self.settings.float_only:
            quantize(self.model, self.loader, arithmetic=self.settings.arithmetic)
            self.checkpoint()  # the units that an unbroken training would have now

    def checkpoint(self) -> Checkpoint:
        if refusal := self.settings.conversion_refusal():
            return Checkpoint((), (), store_model(self.model, self.loader, is_quantized=False), refusal)
        return checkpoint_of(self.model, self.loader, self.settings.arithmetic)

    @_within_device_memory()
    def train_epoch(self, epoch: int) -> float:
        total = 0.0
        with torch.random.fork_rng([]), one_torch_thread(self._is_fused):
            for batch, done in self.scheduled(self.loader.batches(epoch), epoch, self.settings.schedule):
                total += self.set_gradients(batch, epoch)
                self.optimiser.step()
                self.require_finite(epoch)
                if self.settings.prune:
                    self._prune(done)
        return sum(self.workers.gather(total)) / len(self.loader.nodes)

    def set_gradients(self, batch: Array, epoch: int) -> float:
        """Those of the batch's mean loss, in every worker. Returns the summed loss of this worker's share."""
        generator: Any = torch.default_generator if self._device.type == "cpu" else torch  # which seeds every device

        def mean_loss(nodes: Array) -> Tensor:
            entropy = np.random.SeedSequence([self.settings.seed, epoch, nodes[0]])
            generator.manual_seed(int(entropy.generate_state(1)[0]))
            trees = self.loader.inputs(nodes, epoch).to(self._device)
            return self.task.loss(self.model, trees, self.loader.labels(nodes).to(self._device))

        return self._gradients.set(batch, mean_loss)

    @_within_device_memory()
    def float_logits(self, part: SplitPart) -> Array:
        loader = self.loader.on(part)
        batch_size = _FUSED_SCORING_BATCH if self._is_fused else None
        with in_float(self.model):
            return self.workers.map_shares(lambda own: model_logits(self.model, loader, own, batch_size), loader.nodes)

    def _prune(self, done: float) -> None:
        """Fast at first, and then ever more gently. A network that was trained before is kept as sparse as it is."""
        remaining = 0 if self.start else max(1 - done / _PRUNING_SHARE, 0)
        for layer in self.model.layers:
            layer.conv.prune(self.settings.prune * (1 - remaining**3))

    def _require_memory(self) -> None:
        starts = hop_starts(self.loader.fanouts)
        layers = self.model.layers
        neurons = sum(starts[len(layers) - depth] * len(layer.conv.terms()[2]) for depth, layer in enumerate(layers))
        inputs = starts[-1] * layers[0].conv.in_channels
        if self._is_fused:
            require_memory(thread_count() * bytes_per_thread(neurons, inputs, self.loader.steps), "training", _SMALLER)
        elif self._device.type == "cpu":
            nodes = min(self.loader.batch_size, len(self.graph.ids))
            require_memory((40 * neurons + 10 * inputs) * self.loader.steps * nodes, "training", _SMALLER)


def tree_loader(settings: SpikeNetSettings, assignment: Assignment) -> TreeLoader:
    graph = assignment.graph
    return TreeLoader(
        graph,
        fanouts=settings.fanouts,
        batch_size=settings.batch_size,
        history_share=settings.history_share,
        sampler=settings.sampler,
        steps=settings.static_steps if graph.snapshots == 1 else None,
        seed=settings.seed,
    )
