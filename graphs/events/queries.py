"""Queries about a run's events: the input of a stream model."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.threads import parallel_map
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.recipe import HistoryRecipe

_QUERIES_AT_ONCE = 16_384


def dense_spikes(spikes: Array, channels: int, dtype: type) -> Array:
    """Turn the channel lists of `Histories.advance` into `[steps, queries, channels]` of 0 and 1."""
    dense: Array = np.zeros((spikes.shape[1], len(spikes), channels), dtype)
    query, step, place = np.nonzero(spikes >= 0)
    dense[step, query, spikes[query, step, place]] = 1
    return dense


class Queries:
    """Possible events to score, in any order. Each sees the log's events strictly before its own time."""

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
        """Return other queries about the same events."""
        return Queries(self.log, self.recipe, asked)

    def spikes(self, chosen: Array) -> Array:
        """Return the chosen queries' spikes as channel lists. All are encoded when the first is needed."""
        with self._encoding:
            if self._spikes is None:
                self._spikes = self.map(np.asarray)
        return self._spikes.take(chosen, 0)

    def map(self, function: Callable[[Array], Array]) -> Array:
        """Apply `function` to the spikes of all queries, a part at a time on all cores, and join its rows."""
        results: Any = None
        for places, rows in parallel_map(lambda part: (part[0], function(part[1])), self._in_parts()):
            if results is None:
                results = np.empty((len(self), *rows.shape[1:]), rows.dtype)
            results[places] = rows
        whole: Array = results
        return whole

    def _in_parts(self) -> Iterator[tuple[Array, Array]]:
        """Yield some queries' places and their spikes, in the order of time. The events are replayed once."""
        events = self.log.events
        histories = Histories(self.recipe, self.log.keys, self.log.nodes)
        order = np.argsort(self.asked.time, kind="stable")
        replayed = 0
        for first in range(0, len(order), _QUERIES_AT_ONCE):
            places = order[first : first + _QUERIES_AT_ONCE]
            asked = self.asked.take(places)
            earlier = int(np.searchsorted(events.time, asked.time[-1]))
            yield places, histories.advance(events.take(slice(replayed, earlier)), asked)
            replayed = earlier


class _Descriptions(Sequence[str]):
    """Names each query by its ends and its time, for messages and reports."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries

    def __len__(self) -> int:
        return len(self._queries)

    def __getitem__(self, place: Any) -> Any:
        log = self._queries.log
        source, target, time, *_ = self._queries.asked.take(place)
        return f"{log.ids[source]} → {log.ids[target]} at {log.time_text(float(time))}"
