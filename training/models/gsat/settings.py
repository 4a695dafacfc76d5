"""GSAT's options."""

from pydantic import Field, model_validator
from typing_extensions import Self

from spikeloom.training.layers.settings import MAX_ATTENTION_STEPS
from spikeloom.training.settings import MAX_WIDTH, Settings

MEMORY_ADVICE = "use fewer --heads, or smaller --widths"


class GsatSettings(Settings):
    """GSAT's options beside the common ones."""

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
