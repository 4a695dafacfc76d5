"""What the commands need to know of SpikeNet."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from spikeloom.training.models.spec import ModelSpec, engine_warm_up
from spikeloom.training.models.spikenet.presets import PRESETS
from spikeloom.training.models.spikenet.search_space import spikenet_space
from spikeloom.training.models.spikenet.settings import MEMORY_ADVICE, SpikeNetSettings
from spikeloom.training.search_space import SearchSpace

if TYPE_CHECKING:
    from spikeloom.kernels.warming import WarmUp
    from spikeloom.training.learner import Learner

_SILENT_SHARE_WORTH_A_WARNING = 0.1
_THERMOMETER_LEVELS = 6
_FOLLOW_THE_DATA = {"recent_snapshots": "auto", "recency": None, "history_share": None}
# Whoever sets one of these wants a tree and its features.
_OF_NEIGHBOURS = {"fanouts", "sampler", "history_share", "static_steps", "aggregator", "combine"}
_OF_NEIGHBOURS |= {"features", "feature_size", "fading"}


class SpikeNetSpec(ModelSpec):
    name = "spikenet"
    title = "SpikeNet"
    data_kind = "snapshots"
    options = SpikeNetSettings
    memory_advice = MEMORY_ADVICE

    def build(self, settings: SpikeNetSettings, data: Any) -> "Learner":
        from spikeloom.training.models.spikenet.learner import SpikeNetLearner

        return SpikeNetLearner(settings, data)

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        defaults = PRESETS.get(options.get("preset") or "", {})
        sends_spikes = {**defaults, **options}.get("input_threshold")
        return {
            **_FOLLOW_THE_DATA,
            **defaults,
            "label_levels": _THERMOMETER_LEVELS if sends_spikes else 1,
            "labels_may_suffice": not _OF_NEIGHBOURS & options.keys(),
        }

    def search_space(self, settings: SpikeNetSettings) -> SearchSpace:
        return spikenet_space(settings.widths, settings.fanouts)

    def idle_options(self, prepared: Callable[[], Any]) -> set[str]:
        return _OF_NEIGHBOURS | {"recent_snapshots", "teacher"} if prepared().provenance.has_only_labels else set()

    def warm_ups(self, settings: SpikeNetSettings) -> list["WarmUp"]:
        from spikeloom.kernels.warming import WarmUp
        from spikeloom.training.fused.tree_kernel import run_trees

        own = WarmUp(run_trees, "spikeloom.training.models.spikenet.warm_up")
        # With one spare core, the trainer compiles the engine itself, since it needs that first.
        return [*([own] if settings.device == "cpu" else []), engine_warm_up()]

    def conversion_refusal(self, settings: SpikeNetSettings) -> str | None:
        return settings.conversion_refusal

    def data_warnings(self, settings: SpikeNetSettings, data: Any) -> list[str]:
        from spikeloom.graphs.features import FEATURE_UNIT

        if not settings.input_threshold:
            return []
        table = data.whole.features[-1]
        largest = table.max(1).clip(min=-table.min(1))
        is_silent = largest[largest > 0] < settings.input_threshold * FEATURE_UNIT
        share = int(is_silent.sum()) / max(len(is_silent), 1)
        if share <= _SILENT_SHARE_WORTH_A_WARNING:
            return []
        return [f"{share:.0%} of the nodes have no feature large enough to send a spike; lower --input-threshold"]
