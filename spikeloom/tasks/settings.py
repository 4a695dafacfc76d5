"""The options that tasks read."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from spikeloom.base.options import AnyCase, Section, lower_case
from spikeloom.graphs.settings import ReadingSettings

CLASS_OPTIONS = frozenset({"split", "class_weights", "metric"})


def _class_weights(value: Any) -> Any:
    """Read text such as `fraud=10,spam=2` as a mapping."""
    if isinstance(value, str) and "=" in value:
        pairs = (part.rpartition("=") for part in value.split(","))
        return {name.strip(): weight for name, _, weight in pairs}
    return {str(name): weight for name, weight in value.items()} if isinstance(value, Mapping) else lower_case(value)


def _metric(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


_ClassWeights = Literal["balanced", "none"] | dict[str, Annotated[float, Field(ge=1e-6, le=1e6)]]
NodeMetric = Literal["micro_f1", "macro_f1", "auc", "average_precision"]


class TargetSettings(Section):
    """What a model learns from, and how its epochs are judged."""

    teacher: Annotated[Literal["none", "propagation", "boosting"], AnyCase] = Field(
        "none",
        description="none; propagation: also train on the classes that label propagation gives other nodes, if that "
        "helps; or "
        "boosting, the default for --task events: learn from boosted trees.",
    )
    class_weights: Annotated[_ClassWeights, BeforeValidator(_class_weights)] | None = Field(
        None,
        description="balanced, none, or weights by class as in fraud=10,spam=2. Default: balanced if one class has "
        "three quarters of the labels.",
    )
    metric: Annotated[NodeMetric, BeforeValidator(_metric)] | None = Field(
        None,
        description="What picks the epoch: micro_f1, macro_f1, or for two classes auc or average_precision. Default: "
        "micro_f1; for such skewed classes, auc or macro_f1.",
    )


class TaskSettings(TargetSettings, ReadingSettings):
    """All options that do not depend on the model."""
