"""GSAT's defaults and search space."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spikeloom.base.errors import InputError
from spikeloom.training.models.gsat.settings import MEMORY_ADVICE, GsatSettings
from spikeloom.training.models.spec import ModelSpec, engine_warm_up
from spikeloom.training.search_space import PRUNING, WEIGHT_BITS, SearchSpace

if TYPE_CHECKING:
    from spikeloom.kernels.warming import WarmUp
    from spikeloom.training.learner import Learner

_DEFAULTS: dict[str, Any] = {
    "snapshots": 1,
    "sparse_features": True,
    "widths": (8,),
    "alpha": 4.0,
    "feature_size": 80,
    "fading": (0.0,),
    "epochs": 300,
    "patience": 100,
    "learning_rate": 0.01,
    "weight_decay": 2e-3,
    "dropout": 0.85,
}
_SPACE = SearchSpace(
    choices={
        "widths": [(2,), (4,), (8,), (16,)],
        "heads": [1, 2, 4, 8],
        "attention_steps": [1, 2, 4, 8],
        "remove_edges": [0.6, 0.35, 0.0],
        "feature_size": [16, 32, 80],
        "weight_bits": WEIGHT_BITS,
        "prune": PRUNING,
        "dropout": [0.85, 0.7, 0.5],
    },
    starts=[{"attention_steps": 1, "remove_edges": 0.35, "prune": 0.5}, {}, {"heads": 2, "attention_steps": 1}],
    cost_options=("prune", "heads", "widths"),
)


class GsatSpec(ModelSpec):
    name = "gsat"
    title = "GSAT"
    data_kind = "snapshots"
    options = GsatSettings
    fixed = frozenset({"snapshots", "snapshot_by", "recent_snapshots", "window", "fading", "teacher", "label_input"})
    memory_advice = MEMORY_ADVICE

    def build(self, settings: GsatSettings, data: Any) -> "Learner":
        from spikeloom.training.models.gsat.learner import GsatLearner

        return GsatLearner(settings, data)

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return _DEFAULTS

    def search_space(self, settings: Any) -> SearchSpace:
        return _SPACE

    def warm_ups(self, settings: GsatSettings) -> list["WarmUp"]:
        return [engine_warm_up()]

    def require_usable(self, settings: GsatSettings, workers: int) -> None:
        if workers > 1:
            raise InputError("gsat trains on the whole graph at once, so it takes one worker; run it without torchrun")
        super().require_usable(settings, workers)

    def comparison_refusal(self, settings: GsatSettings) -> str:
        return "compare is for SpikeNet; benchmarks/gsat_accuracy.py compares GSAT"
