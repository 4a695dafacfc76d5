"""StreamNet's options."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field

from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.loaders.settings import BatchSettings
from spikeloom.training.search_space import PRUNING, WEIGHT_BITS, SearchSpace
from spikeloom.training.settings import CLASS_OPTIONS, Settings, ThriftSettings

if TYPE_CHECKING:
    from spikeloom.training.loop import Assignment, ModelTrainer

_DEFAULTS: dict[str, Any] = {
    "split": "time",
    "fading": (0.0,),
    "train_ratio": 0.85,
    "validation_ratio": 0.15,
    "widths": (80, 32),
    "dropout": 0.2,
    "epochs": 10,
    "learning_rate": 0.02,
    "weight_decay": 0.3,
}
_SPACE = SearchSpace(
    dials={
        "widths": [(8,), (16,), (32,), (32, 16), (48, 16), (64, 16), (80, 32), (128, 32)],
        "weight_bits": WEIGHT_BITS,
        "prune": PRUNING,
        "operation_penalty": [1.0, 0.3, 0.0],
        "dropout": [0.2, 0.1, 0.0],
    },
    starts=[{}, {"widths": (48, 16), "weight_bits": 4, "prune": 0.3}, {"widths": (16,), "prune": 0.5}],
    completed=lambda chosen: chosen | {"remove_dead": True},
)
_ABOUT_NODES = {"labels", "label_columns", "features", "feature_size", "fading", "inductive", "only_own_features"}
_ABOUT_SNAPSHOTS = {"snapshots", "snapshot_by", "recent_snapshots", "window", "directed"}


class StreamNetSettings(Settings, BatchSettings, NeuronSettings, ThriftSettings):
    title = "StreamNet"
    fixed = frozenset(_ABOUT_NODES | _ABOUT_SNAPSHOTS | CLASS_OPTIONS)
    reads_events = True

    epoch_events: int = Field(60_000, ge=1, description="Most training events in an epoch, which draws them afresh.")

    @property
    def reads_weights(self) -> bool:
        return False

    @classmethod
    def defaults(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return _DEFAULTS

    def search_space(self) -> SearchSpace:
        return _SPACE

    def trainer(self, assignment: "Assignment") -> "ModelTrainer":
        from spikeloom.training.models.streamnet.trainer import StreamNetTrainer

        return StreamNetTrainer(self, assignment)
