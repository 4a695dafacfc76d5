"""GSAT's options."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field, model_validator
from typing_extensions import Self

from spikeloom.base.errors import InputError
from spikeloom.training.layers.settings import MAX_ATTENTION_STEPS
from spikeloom.training.search_space import PRUNING, WEIGHT_BITS, SearchSpace
from spikeloom.training.settings import MAX_WIDTH, Settings

if TYPE_CHECKING:
    from spikeloom.training.loop import Assignment, ModelTrainer

_DEFAULTS: dict[str, Any] = {
    "snapshots": 1,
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
    dials={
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
    levers=("prune", "heads", "widths"),
)


class GsatSettings(Settings):
    title = "GSAT"
    fixed = Settings.fixed | {"snapshots", "snapshot_by", "recent_snapshots", "window", "fading", "teacher"}
    reads_sparse_features = True

    heads: int = Field(8, ge=1, le=64, description="Attention heads of each hidden layer.")
    mu: float = Field(0.25, ge=0.001, le=1_000, description="The attention neurons' threshold.")
    attention_steps: int = Field(8, ge=1, le=MAX_ATTENTION_STEPS, description="T, the attention neurons' steps.")
    remove_edges: float = Field(0.0, ge=0, le=0.95, description="Share of edges that each hidden head removes.")
    edge_dropout: float = Field(0.3, ge=0, lt=1, description="Share of edges dropped in each epoch.")

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        widest = self.heads * max(self.widths)
        if widest > MAX_WIDTH:
            raise ValueError(f"heads × widths is {widest:,}, above the limit {MAX_WIDTH:,}")
        return self

    @classmethod
    def defaults(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return _DEFAULTS

    def search_space(self) -> SearchSpace:
        return _SPACE

    def trainer(self, assignment: "Assignment") -> "ModelTrainer":
        from spikeloom.training.models.gsat.trainer import GsatTrainer

        return GsatTrainer(self, assignment)

    def require_usable(self, workers: int) -> None:
        if workers > 1:
            raise InputError("gsat trains on the whole graph at once, so it takes one worker; run it without torchrun")
        super().require_usable(workers)

    def comparison_refusal(self) -> str:
        return "compare is for SpikeNet; benchmarks/gsat_accuracy.py compares GSAT"
