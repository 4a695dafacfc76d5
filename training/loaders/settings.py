"""The options that say how batches are made and trees are sampled."""

import math
from typing import Annotated, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from spikeloom.base.options import AnyCase, Section
from spikeloom.graphs.settings import MAX_SNAPSHOTS
from spikeloom.training.settings import Sizes

MAX_TREE_SLOTS = 4_096
MAX_FANOUT = 256  # so that a sum of int8 features fits 16 bits

SamplerKind = Literal["uniform", "walk"]


class BatchSettings(Section):
    batch_size: int | None = Field(
        None, ge=1, description="Most nodes or events in one optimiser step. Default: 256, or fewer on small data."
    )
    schedule: Annotated[Literal["cosine", "constant"], AnyCase] = Field(
        "cosine", description="The rate over the epochs: cosine (falling to zero) or constant."
    )


class TreeSettings(BatchSettings):
    fanouts: Sizes = Field((5, 2), min_length=1, description="Neighbours sampled at each hop.")
    sampler: Annotated[SamplerKind, AnyCase] = Field("uniform", description="uniform or walk.")
    history_share: float | None = Field(
        0.5,
        ge=0,
        le=1,
        description="Share of neighbours from the graph so far; the rest from new edges. Where the features let old "
        "events fade, the default is 0.",
    )
    static_steps: int = Field(8, ge=1, le=MAX_SNAPSHOTS, description="Times that a graph of one snapshot is resampled.")

    @model_validator(mode="after")
    def _check_tree(self) -> Self:
        if max(self.fanouts) > MAX_FANOUT:
            raise ValueError(f"a fanout of {max(self.fanouts):,} is above the limit {MAX_FANOUT}")
        slots = sum(math.prod(self.fanouts[:hop]) for hop in range(len(self.fanouts) + 1))
        if slots > MAX_TREE_SLOTS:
            raise ValueError(f"fanouts make a tree of {slots:,} slots, above the limit {MAX_TREE_SLOTS:,}")
        return self
