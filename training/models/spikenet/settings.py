"""SpikeNet's options."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from spikeloom.base.options import AnyCase
from spikeloom.training.layers.settings import Aggregator, Combine, NeuronSettings
from spikeloom.training.loaders.settings import TreeSettings
from spikeloom.training.settings import Settings, SparsitySettings

Pooling = Literal["linear", "sum", "mean"]
Preset = Literal["paper", "accurate", "sparse"]

_NEURONS_FOR_A_CLASS, _MANY_NEURONS = 12, 1_024
MEMORY_ADVICE = "use smaller fanouts, widths or batches, or fewer snapshots"


class SpikeNetSettings(Settings, TreeSettings, NeuronSettings, SparsitySettings):
    """SpikeNet's options beside the common ones."""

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
    recency: float | None = Field(
        0.5,
        gt=0,
        le=1,
        description="Linear pooling learns each step's weights at this share of the next step's scale. Where early "
        "snapshots matter, the default is 1.",
    )

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if len(self.widths) != len(self.fanouts):
            raise ValueError(
                f"widths names {len(self.widths)} layers and fanouts {len(self.fanouts)} hops; each layer needs one hop"
            )
        return self

    def width_on_labels(self, classes: int) -> int:
        """Return the neurons of a network that reads only known labels: as many for each class."""
        is_default = self.widths == type(self).model_fields["widths"].default
        least = min(_NEURONS_FOR_A_CLASS, _MANY_NEURONS // classes) if is_default else 1
        return classes * max(round(self.widths[0] / classes), least)

    @property
    def conversion_refusal(self) -> str | None:
        """Why the trained model will have no integer form, if so."""
        if self.aggregator != "max-after":
            return None
        return (
            "the max-after aggregator is float only: a chip's synapses add, and cannot take a maximum after "
            "the weights. Use --aggregator max, or train it in float only with `spikeloom train --float-only`"
        )
