"""Training SpikeNet in batches, aware of quantization."""

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.base.threads import thread_count
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.graph import SplitPart
from spikeloom.graphs.sampler import hop_starts
from spikeloom.training.devices import own_random_state, seed_device, seeded, usable_device, within_device_memory
from spikeloom.training.fused.workspace import bytes_per_thread
from spikeloom.training.gradients import SharedGradients, one_torch_thread
from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.loaders.trees import TreeLoader
from spikeloom.training.loop import Assignment, ModelTrainer
from spikeloom.training.models.spikenet.module import SpikeNet
from spikeloom.training.models.spikenet.settings import SpikeNetSettings
from spikeloom.training.thrift import Thrift
from spikeloom.training.tracing.converting import checkpoint_of, in_float, model_logits, quantize
from spikeloom.training.tracing.storing import store_model

_SHAPE_OPTIONS = {"widths", "aggregator", "combine", "pooling", "recency", "input_threshold", "dropout"}
_FUSED_SCORING_BATCH = 8_192
_SMALLER = "use smaller fanouts, widths or batches, or fewer snapshots"


class SpikeNetTrainer(ModelTrainer):
    settings: SpikeNetSettings
    model: SpikeNet
    loader: TreeLoader

    @within_device_memory(_SMALLER)
    def __init__(self, settings: SpikeNetSettings, assignment: Assignment) -> None:
        graph = assignment.graph
        self._device = usable_device(settings.device)
        self._is_fused = self._device.type == "cpu" and settings.aggregator != "max-after" and settings.reset == "zero"
        self.loader = tree_loader(settings, assignment)
        options = settings.model_dump(include=_SHAPE_OPTIONS | NeuronSettings.model_fields.keys())
        with seeded(settings.seed):
            self.model = SpikeNet(graph.channels, len(graph.classes), self.loader.steps, **options).to(self._device)
        optimiser = torch.optim.AdamW(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        super().__init__(settings, assignment, self.model, optimiser)
        self._require_memory()
        stack = [(layer.conv, layer.neurons) for layer in self.model.layers]
        self._thrift = Thrift(settings, self.model, stack, self.model.readout, self.loader)
        self._gradients = SharedGradients(self.model, self.workers)

    def begin(self) -> None:
        if not self.settings.float_only:
            quantize(self.model, self.loader)
            self.checkpoint()  # the units that an unbroken training would have now

    def checkpoint(self) -> Checkpoint:
        if refusal := self.settings.conversion_refusal():
            return Checkpoint((), (), store_model(self.model, self.loader, is_quantized=False), refusal)
        return checkpoint_of(self.model, self.loader, removes_dead=self.settings.remove_dead)

    def prune(self, share: float) -> None:
        self._thrift.prune(share)

    @within_device_memory(_SMALLER)
    def train_epoch(self, epoch: int) -> float:
        total = 0.0
        with own_random_state(self._device), one_torch_thread(self._is_fused):
            self._thrift.begin_epoch()
            for batch, done in self.scheduled(self.loader.batches(epoch), epoch, self.settings.schedule):
                total += self.set_gradients(batch, epoch)
                self.optimiser.step()
                self.require_finite(epoch)
                self.prune(self.pruned_share(done))
            self._thrift.end_epoch()
        return sum(self.workers.gather(total)) / len(self.loader.nodes)

    def set_gradients(self, batch: Array, epoch: int) -> float:
        """Those of the batch's mean loss, in every worker. Returns the summed loss of this worker's share."""

        def mean_loss(nodes: Array) -> Tensor:
            entropy = np.random.SeedSequence([self.settings.seed, epoch, nodes[0]])
            seed_device(self._device, int(entropy.generate_state(1)[0]))
            trees = self.loader.inputs(nodes, epoch).to(self._device)
            return (
                self.task.loss(self.model, trees, self.loader.labels(nodes).to(self._device)) + self._thrift.penalty()
            )

        return self._gradients.set(batch, mean_loss)

    @within_device_memory(_SMALLER)
    def float_logits(self, part: SplitPart) -> Array:
        loader = self.loader.on(part)
        batch_size = _FUSED_SCORING_BATCH if self._is_fused else None
        with in_float(self.model):
            return self.workers.map_shares(lambda own: model_logits(self.model, loader, own, batch_size), loader.nodes)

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
