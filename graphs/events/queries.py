"""Queries about a run's events. They are what a stream model reads, as a `Source` is for a model of nodes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.threads import parallel_map
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.graphs.graph import Graph

_QUERIES_AT_ONCE = 16_384


def dense_spikes(spikes: Array, channels: int, dtype: type) -> Array:
    """`[steps, queries, channels]` of 0 and 1, from the lists that `Histories.advance` gives."""
    dense: Array = np.zeros((spikes.shape[1], len(spikes), channels), dtype)
    query, step, place = np.nonzero(spikes >= 0)
    dense[step, query, spikes[query, step, place]] = 1
    return dense


class Queries:
    """Each of the `asked` sees the log's events strictly before its own time. They may be in any order."""

    features = None  # they are made for each query

    def __init__(self, log: EventLog, recipe: HistoryRecipe, asked: Events) -> None:
        self.log = log
        self.recipe = recipe
        self.asked = asked
        self._spikes: Array | None = None
        self._encoding = threading.Lock()

    def __len__(self) -> int:
        return self.asked.size

    @property
    def channels(self) -> int:
        return self.recipe.channels

    @property
    def ids(self) -> Sequence[str]:
        return _Descriptions(self)

    def about(self, asked: Events) -> "Queries":
        """Other queries about the same events."""
        return Queries(self.log, self.recipe, asked)

    def spikes(self, chosen: Array) -> Array:
        """As `Histories.advance` gives them. All are encoded when the first is needed."""
        with self._encoding:
            if self._spikes is None:
                self._spikes = self.map(np.asarray)
        return self._spikes.take(chosen, 0)

    def map(self, function: Callable[[Array], Array]) -> Array:
        """`function(spikes)` for all queries, with a row for each. It gets a part at a time, on all cores."""
        results: Any = None
        for places, rows in parallel_map(lambda part: (part[0], function(part[1])), self._in_parts()):
            if results is None:
                results = np.empty((len(self), *rows.shape[1:]), rows.dtype)
            results[places] = rows
        whole: Array = results
        return whole

    def _in_parts(self) -> Iterator[tuple[Array, Array]]:
        """Some queries' places and their spikes, in the order of time. The events are replayed once."""
        events = self.log.events
        histories = Histories(self.recipe, len(self.log.ids))
        order = np.argsort(self.asked.time, kind="stable")
        replayed = 0
        for first in range(0, len(order), _QUERIES_AT_ONCE):
            places = order[first : first + _QUERIES_AT_ONCE]
            asked = self.asked.take(places)
            earlier = int(np.searchsorted(events.time, asked.time[-1]))
            yield places, histories.advance(events.take(slice(replayed, earlier)), asked)
            replayed = earlier


class _Descriptions(Sequence[str]):
    """Queries have no ids, so messages and reports name them by their ends and their time."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries

    def __len__(self) -> int:
        return len(self._queries)

    def __getitem__(self, place: Any) -> Any:
        log = self._queries.log
        source, target, time, _ = self._queries.asked.take(place)
        return f"{log.ids[source]} → {log.ids[target]} at {log.time_text(float(time))}"


@dataclass(frozen=True, eq=False, repr=False)
class EventGraph(Graph):
    """A stream that is ready to learn from. Its examples are queries: `labels` and `split` are about those."""

    whole: Queries  # type: ignore[assignment]
    seen: Queries  # type: ignore[assignment]

    def __repr__(self) -> str:
        log = self.log
        return f"EventGraph(nodes={len(log.ids)}, events={log.events.size}, channels={self.channels})"

    @property
    def log(self) -> EventLog:
        return self.whole.log

    @property
    def snapshots(self) -> int:
        return 0

    def positions(self, ids: Sequence[Any]) -> Array:
        """A query is named by its number, as in `split.test`."""
        places = np.asarray(ids)
        if places.dtype.kind not in "iu" or places.min() < 0 or places.max() >= len(self.whole):
            raise InputError(f"a stream's queries are numbered from 0 to {len(self.whole) - 1:,}, as in graph.split")
        return places
