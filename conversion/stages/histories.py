"""The stage that turns the recent events around each query into spikes."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.proxies import NotConvertibleError
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.gather import Gather, features_name
from spikeloom.conversion.stages.spiking import Input
from spikeloom.conversion.stages.stage import Batch, Shape, Work
from spikeloom.graphs.events.encoding import encoding_operations, storing_operations
from spikeloom.graphs.events.queries import Queries, dense_spikes

HISTORY_SPIKES = features_name(0)


@stored("history_gather")
@dataclass(frozen=True)
class HistoryGather(Gather):
    """Encodes each query's recent events as spikes. The run's `HistoryRecipe` says what each channel means."""

    steps: int
    channels: int
    removed: tuple[int, ...] = field(default=(), metadata={"optional": True})

    sample_name = "query"
    fanouts = ()

    def inputs(self, names: Collection[str], channels: int, graded: bool) -> tuple[Input, ...]:
        return (Input(HISTORY_SPIKES, 1, self.channels, 1, graded=False),)

    def signals(self, source: Queries, samples: Array, names: Collection[str]) -> dict[str, Array]:
        return {HISTORY_SPIKES: self.dense(source.spikes(samples))}

    def dense(self, spikes: Array) -> Array:
        """Expand the lists of active channels from `Queries.spikes` into a dense array of spikes."""
        return np.delete(dense_spikes(spikes, self.channels, np.int16), self.removed, 2)[:, :, None]

    def as_read(self, takes_max: bool, input_threshold: int) -> "HistoryGather":
        if input_threshold:
            raise NotConvertibleError("follows an OnOffEncoder, but the histories are spikes already")
        return self

    def check(self, shapes: dict[str, Shape]) -> None:
        shapes[HISTORY_SPIKES] = Shape(self.channels - len(self.removed), self.steps)

    def run(self, batch: Batch) -> None:
        batch.signals |= self.signals(batch.source, batch.nodes, ())

    def count(self, batch: Batch) -> list[Work]:
        """Count the host's operations, as if every query then happened and was stored as an event."""
        recipe = batch.source.recipe
        queries = len(batch.nodes)
        return [
            Work("encoding the histories", "host", {"host": queries * encoding_operations(recipe)}),
            Work("storing the event", "host", {"host": queries * storing_operations(recipe)}),
        ]
