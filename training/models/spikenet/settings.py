"""SpikeNet's options."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from spikeloom.base.options import AnyCase
from spikeloom.training.layers.settings import Aggregator, Combine, NeuronSettings
from spikeloom.training.loaders.settings import TreeSettings
from spikeloom.training.models.spikenet.presets import PRESETS
from spikeloom.training.models.spikenet.search_space import spikenet_space
from spikeloom.training.search_space import SearchSpace
from spikeloom.training.settings import Settings, ThriftSettings

if TYPE_CHECKING:
    from spikeloom.kernels.warming import Exercise
    from spikeloom.training.loop import Assignment, ModelTrainer

Pooling = Literal["linear", "sum", "mean"]
Preset = Literal["paper", "accurate", "sparse"]

_SILENT_SHARE_WORTH_A_WARNING = 0.1


class SpikeNetSettings(Settings, TreeSettings, NeuronSettings, ThriftSettings):
    title = "SpikeNet"

    preset: Annotated[Preset, AnyCase] | None = Field(None, description="Other defaults: paper, accurate or sparse.")
    aggregator: Annotated[Aggregator, AnyCase] = Field(
        "mean", description="mean, sum, max, or max-after (after the weights; float only)."
    )
    combine: Annotated[Combine, AnyCase] = Field(
        "add", description="A node and its neighbours: add, concat, or shared (one matrix for both)."
    )
    input_threshold: float = Field(
        0.0, ge=0, le=3, description="Send a spike for each feature of at least this size. At 0, values are sent."
    )
    pooling: Annotated[Pooling, AnyCase] = Field("linear", description="Over steps: linear, sum or mean.")
    recency: float = Field(
        0.5, gt=0, le=1, description="Linear pooling learns each step's weights at this share of the next step's scale."
    )

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if len(self.widths) != len(self.fanouts):
            raise ValueError(
                f"widths names {len(self.widths)} layers and fanouts {len(self.fanouts)} hops; each layer needs one hop"
            )
        return self

    @classmethod
    def defaults(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return PRESETS.get(options.get("preset") or "", {})

    def trainer(self, assignment: "Assignment") -> "ModelTrainer":
        from spikeloom.training.models.spikenet.trainer import SpikeNetTrainer

        return SpikeNetTrainer(self, assignment)

    def exercises(self) -> list["Exercise"]:
        from spikeloom.kernels.warming import Exercise
        from spikeloom.training.fused.tree_kernel import run_trees

        own = Exercise(run_trees, "spikeloom.training.models.spikenet.exercise")
        # With one spare core, the trainer compiles the engine itself, since it needs that first.
        return ([own] if self.device == "cpu" else []) + super().exercises()

    def search_space(self) -> SearchSpace:
        return spikenet_space(self.widths, self.fanouts)

    def conversion_refusal(self) -> str | None:
        if self.aggregator != "max-after":
            return None
        return (
            "the max-after aggregator is float only: a chip's synapses add, and cannot take a maximum after "
            "the weights. Use --aggregator max, or train it in float only with `spikeloom train --float-only`"
        )

    def scales_whole_snapshots(self) -> bool:
        return self.preset == "paper"

    def feature_warnings(self, features: Any) -> list[str]:
        from spikeloom.graphs.features import FEATURE_UNIT

        if not self.input_threshold:
            return []
        largest = features[-1].max(1).clip(min=-features[-1].min(1))
        is_silent = largest[largest > 0] < self.input_threshold * FEATURE_UNIT
        share = int(is_silent.sum()) / max(len(is_silent), 1)
        if share <= _SILENT_SHARE_WORTH_A_WARNING:
            return []
        return [f"{share:.0%} of the nodes have no feature large enough to send a spike; lower --input-threshold"]
