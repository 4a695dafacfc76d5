"""StreamNet's defaults and search space."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from spikeloom.tasks.settings import CLASS_OPTIONS
from spikeloom.training.models.spec import ModelSpec
from spikeloom.training.models.streamnet.settings import StreamNetSettings
from spikeloom.training.search_space import PRUNING, WEIGHT_BITS, SearchSpace

if TYPE_CHECKING:
    from spikeloom.training.learner import Learner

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
    choices={
        "widths": [(8,), (16,), (32,), (32, 16), (48, 16), (64, 16), (80, 32), (128, 32)],
        "weight_bits": WEIGHT_BITS,
        "prune": PRUNING,
        "operation_penalty": [1.0, 0.3, 0.0],
        "dropout": [0.2, 0.1, 0.0],
    },
    starts=[{}, {"widths": (48, 16), "weight_bits": 4, "prune": 0.3}, {"widths": (16,), "prune": 0.5}],
    completed=lambda chosen: chosen | {"remove_dead": True},
)


class StreamNetSpec(ModelSpec):
    name = "streamnet"
    title = "StreamNet"
    data_kind = "events"
    options = StreamNetSettings
    fixed = CLASS_OPTIONS

    def build(self, settings: StreamNetSettings, data: Any) -> "Learner":
        from spikeloom.training.models.streamnet.learner import StreamNetLearner

        return StreamNetLearner(settings, data)

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return _DEFAULTS

    def search_space(self, settings: Any) -> SearchSpace:
        return _SPACE
