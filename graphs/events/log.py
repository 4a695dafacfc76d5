"""Events in the order of their times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import TimeKind
from spikeloom.graphs.events.coding import ColumnCode
from spikeloom.graphs.events.node_table import NodeTable
from spikeloom.graphs.events.outcomes import OutcomeTiming
from spikeloom.graphs.randomness import node_keys
from spikeloom.graphs.readers.outcome_rows import row_places

UNKNOWN_NODE = -1
_NEARLY_ALL = 0.8


class Events(NamedTuple):
    """A batch of timed edges: events that happened, or queries, which are candidate edges to score.

    Attributes:
        source: int32 node numbers, as is `target`. In a query, `UNKNOWN_NODE` has no history.
        time: float64. Dates are microseconds since 1970 (UTC).
        values: uint8 `[events, columns]`: the bin of each attribute and outcome, from 1 on. 0 is a missing value.
            An attribute is known when the event is scored, and an outcome only afterwards.
        known: The time at which its outcomes are known, which may be its own, or infinity.
    """

    source: Array
    target: Array
    time: Array
    values: Array
    known: Array

    @classmethod
    def of(cls, source: Any, target: Any, time: Any, values: Array | None = None) -> "Events":
        """Return events whose outcomes, if they have any `values`, are known at once."""
        times = np.array(time, np.float64)
        values = np.zeros((len(times), 0), np.uint8) if values is None else values
        return cls(np.array(source, np.int32), np.array(target, np.int32), times, values, times)

    @property
    def size(self) -> int:
        return len(self.time)

    def take(self, chosen: Array | slice) -> "Events":
        return Events(*(field[chosen] for field in self))

    def followed_by(self, others: "Events") -> "Events":
        return Events(*(np.concatenate(pair) for pair in zip(self, others, strict=True)))

    def with_targets(self, targets: Array) -> "Events":
        """Repeat each event once for each of its `targets`, which are `[events, candidates]`."""
        repeated = self.take(np.arange(self.size).repeat(targets.shape[1]))
        return repeated._replace(target=targets.ravel().astype(np.int32))

    def distinct(self) -> "Events":
        """Return the events without those that repeat the ends and the time of an earlier one."""
        return self.take(~pd.DataFrame({"pair": self.pairs(), "time": self.time}).duplicated().to_numpy())

    def moved_to(self, times: Array) -> "Events":
        """Return the events at other times, with their outcomes as long after those."""
        return self._replace(
            time=times, known=np.where(times == self.time, self.known, times + (self.known - self.time))
        )

    def places_in(self, others: "Events") -> Array:
        """Find each event among `others`, or give -1. Of a pair's events at one time, each is found only once."""
        likely = np.flatnonzero(np.isin(others.time, self.time))
        keys = (pd.DataFrame({"pair": events.pairs(), "time": events.time}) for events in (self, others.take(likely)))
        places: Array = np.append(likely, -1)[row_places(*keys)]
        return places

    def triples(self) -> list[tuple[int, int, float]]:
        """List each event's source, target and time."""
        return list(zip(self.source.tolist(), self.target.tolist(), self.time.tolist(), strict=True))

    def pairs(self) -> Array:
        return pair_keys(self.source, self.target)


def pair_keys(sources: Array, targets: Array) -> Array:
    """Return one int64 for each source and target together."""
    keys: Array = sources.astype(np.int64) << 32 | targets
    return keys


@dataclass(frozen=True, eq=False)
class EventLog:
    """All of a run's events.

    Attributes:
        ids: The id of each node number.
        codes: The bins of each column of `events.values`.
        labels: int32: each event's position in `classes`, or `UNLABELLED`. Empty if events have no classes.
        validation_start: The first validation event. Training learns from those before it.
        test_start: The first test event.
        nodes: The attributes of nodes, some of which may have no event yet.
    """

    ids: tuple[str, ...]
    events: Events
    codes: tuple[ColumnCode, ...]
    labels: Array
    classes: tuple[str, ...]
    validation_start: int
    test_start: int
    time_kind: TimeKind
    timing: OutcomeTiming
    nodes: NodeTable

    @cached_property
    def keys(self) -> Array:
        return node_keys(self.ids)

    @cached_property
    def expects_attributes(self) -> bool:
        """Whether nearly all nodes have attributes, so that the network has hardly met one without."""
        return bool(self.nodes.codes) and self.nodes.has(self.keys).mean() >= _NEARLY_ALL

    @property
    def periods(self) -> dict[str, slice]:
        """Return the events of each part of the split."""
        return {
            "train": slice(0, self.validation_start),
            "validation": slice(self.validation_start, self.test_start),
            "test": slice(self.test_start, self.events.size),
        }

    def time_text(self, time: float) -> str:
        return time_text(time, self.time_kind)


def time_text(time: float, kind: TimeKind) -> str:
    if kind == "date":
        return str(np.datetime64(int(time), "us")).replace("T", " ").removesuffix(".000000")
    return repr(float(time)).removesuffix(".0")
