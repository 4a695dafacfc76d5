"""Queries about a stream of events, as the spikes of their histories."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import LoaderBatch
from spikeloom.conversion.stages.histories import HistoryGather
from spikeloom.graphs.data import Data, SplitPart
from spikeloom.graphs.events.bins import NO_SPIKE
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.queries import Queries, dense_spikes
from spikeloom.kernels.compiling import kernel
from spikeloom.training.loaders.loader import Loader


@dataclass(frozen=True, eq=False, repr=False)
class QueryBatch:
    """Some queries, each with the latest events of its source, its target and the pair.

    Attributes:
        spikes: int16 `[batch, steps, most spikes]`: the channels that spike at each step, and then -1.
    """

    spikes: Array
    channels: int
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (it is immutable)
    dtype: torch.dtype = torch.float32

    def __repr__(self) -> str:
        return f"QueryBatch(queries={len(self)}, steps={self.spikes.shape[1]}, channels={self.channels})"

    def __len__(self) -> int:
        return len(self.spikes)

    @cached_property
    def features(self) -> Tensor:
        """The spikes as `[steps, batch, channels]` of 0 and 1."""
        return torch.from_numpy(dense_spikes(self.spikes, self.channels, np.uint8)).to(self.device, self.dtype)

    def thinned(self, share: float, random: np.random.Generator) -> "QueryBatch":
        """Drop this share of the spikes at random."""
        kept = np.empty_like(self.spikes)
        _keep(self.spikes, random.random(self.spikes.shape, np.float32) >= share, kept)
        return replace(self, spikes=kept)

    def to(self, *target: Any, **options: Any) -> "QueryBatch":
        """Move it as a tensor moves."""
        moved = torch.empty(0, device=self.device, dtype=self.dtype).to(*target, **options)
        return replace(self, device=moved.device, dtype=moved.dtype)


@kernel
def _keep(spikes: Array, is_kept: Array, kept: Array) -> None:
    for query in range(len(spikes)):
        for step in range(spikes.shape[1]):
            count = 0
            for place in range(spikes.shape[2]):
                kept[query, step, count] = spikes[query, step, place]
                count += is_kept[query, step, place]
            for place in range(count, spikes.shape[2]):
                kept[query, step, place] = NO_SPIKE


class EventLoader(Loader):
    """Gives `(QueryBatch, labels)`. For links, each event is a query with the label 1, and a random target one with 0.

    Args:
        graph: What `read_graph` gave for the task `links` or `events`.
        part: `train`, `validation`, `test` or `all`.
        batch_size: The most queries in a batch.
        seed: Decides the order of the training queries.

    Attributes:
        steps: The steps of a query.
        groups: As `BinnedLinear` takes them.
    """

    def __init__(self, graph: Data, part: SplitPart = "train", *, batch_size: int = 1_024, seed: int = 0) -> None:
        if not isinstance(graph, EventData):
            raise InputError("an EventLoader needs a stream; read it with task='links' or task='events'")
        if batch_size < 1:
            raise InputError(f"batch_size = {batch_size}: give at least 1")
        super().__init__(graph, part, batch_size, seed)
        self._queries = graph.whole
        self.steps = self._queries.recipe.steps
        self.groups = self._queries.recipe.groups

    def inputs(self, nodes: Array, epoch: int = 0) -> QueryBatch:
        return self.inputs_of(self._queries, nodes)

    def inputs_of(self, queries: Queries, chosen: Array) -> QueryBatch:
        """Return a model's input for other queries about the same stream."""
        return QueryBatch(queries.spikes(chosen), queries.channels)

    def arguments(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "seed": self.seed}

    def start_conversion(self) -> tuple[Builder, LoaderBatch]:
        channels = self._queries.channels
        builder = Builder(HistoryGather(self.steps, channels))
        return builder, LoaderBatch(builder.features(channels, unit=1.0, graded=False))
