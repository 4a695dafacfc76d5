"""Training SpikeNet in batches, aware of quantization."""

from typing import Any

from spikeloom.base.memory import require_memory
from spikeloom.base.threads import thread_count
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.feature_choice import STEPS_ON_LABELS
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.sampler import hop_starts
from spikeloom.training.fused.workspace import bytes_per_thread
from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.learner import Learner
from spikeloom.training.loaders.trees import TreeLoader
from spikeloom.training.models.spikenet.class_sharing import pull_to_shared, share_gradients, start_shared
from spikeloom.training.models.spikenet.module import SpikeNet
from spikeloom.training.models.spikenet.settings import MEMORY_ADVICE, SpikeNetSettings
from spikeloom.training.sparsity import SparsityRegulariser
from spikeloom.training.tracing.storing import store_model

_SHAPE_OPTIONS = {"widths", "aggregator", "combine", "pooling", "input_threshold", "dropout"}
_FUSED_SCORING_BATCH = 8_192


class SpikeNetLearner(Learner):
    """SpikeNet with its tree loader and its sparsity regulariser."""

    settings: SpikeNetSettings
    loader: TreeLoader

    def __init__(self, settings: SpikeNetSettings, graph: Graph) -> None:
        loader = TreeLoader(graph, **loader_options(settings, graph))
        options = settings.model_dump(include=_SHAPE_OPTIONS | NeuronSettings.model_fields.keys())
        options["recency"] = recency(settings, graph)
        if not loader.fanouts:
            options["combine"] = "shared"  # it has no matrix for neighbours
            options["widths"] = [settings.width_on_labels(len(graph.classes))]
        super().__init__(SpikeNet(graph.channels, len(graph.classes), loader.steps, **options), loader, settings)
        if not loader.fanouts:
            start_shared(self.model)
            self.optimiser.register_step_pre_hook(lambda *_: share_gradients(self.model, len(loader.nodes)))
        self.schedule = settings.schedule
        has_kernel = bool(loader.fanouts) and settings.aggregator != "max-after" and settings.reset == "zero"
        self.is_fused = self.device.type == "cpu" and has_kernel
        self.scoring_batch = _FUSED_SCORING_BATCH if self.is_fused else None
        stack = [(layer.conv, layer.neurons) for layer in self.model.layers]
        self.regulariser = SparsityRegulariser(settings, self.model, stack, self.model.readout, loader)
        self._require_memory()

    def after_step(self) -> None:
        if not self.loader.fanouts:
            rate = self.optimiser.param_groups[0]["lr"] / self.settings.learning_rate
            pull_to_shared(self.model, len(self.loader.nodes), rate)

    def checkpoint(self) -> Checkpoint:
        if refusal := self.settings.conversion_refusal:
            return Checkpoint((), (), store_model(self.model, self.loader, is_quantized=False), refusal)
        return super().checkpoint()

    def _require_memory(self) -> None:
        starts = hop_starts(self.loader.fanouts)
        layers = self.model.layers
        slots = starts[-2:0:-1] or [1]
        neurons = sum(slots[depth] * len(layer.conv.terms()[2]) for depth, layer in enumerate(layers))
        inputs = starts[-1] * layers[0].conv.in_channels
        if self.is_fused:
            needed = thread_count() * bytes_per_thread(neurons, inputs, self.loader.steps)
            require_memory(needed, "training", MEMORY_ADVICE)
        elif self.device.type == "cpu":
            nodes = min(self.loader.batch_size, len(self.loader.graph.ids))
            require_memory((40 * neurons + 10 * inputs) * self.loader.steps * nodes, "training", MEMORY_ADVICE)


def recency(settings: SpikeNetSettings, graph: Graph) -> float:
    return settings.recency or (1.0 if graph.provenance.steps_count_alike else 0.5)


def loader_options(settings: SpikeNetSettings, graph: Graph) -> dict[str, Any]:
    """Return the keyword arguments of the `TreeLoader` that these settings call for."""
    options = settings.model_dump(include={"fanouts", "batch_size", "history_share", "sampler", "seed"})
    recipe, steps = graph.provenance.recipe, settings.static_steps
    if settings.history_share is None and recipe and recipe.fades:
        options["history_share"] = 0.0  # the features bring the old edges, as far as they matter
    if graph.provenance.has_only_labels:
        options["fanouts"], steps = (), min(steps, STEPS_ON_LABELS)
    return options | {"steps": steps if graph.snapshots == 1 else None}
