"""All of a graph's events on its whole timeline, with how often each came and what it carried."""

from dataclasses import dataclass, replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.store import TemporalGraph, event_codes


@dataclass(frozen=True, eq=False)
class EdgeHistory:
    """The distinct events of all snapshots.

    A network steps through the last snapshots; features and label propagation read all.

    Attributes:
        events: Each distinct snapshot, source and target, in that order.
        counts: int32 `[events]`: the rows that each stands for.
        values: int64 `[events, channels]`: the sums of those rows' coded weights and attributes.
    """

    events: TemporalGraph
    counts: Array
    values: Array

    @classmethod
    def of_rows(cls, rows: TemporalGraph, values: Array, counts: Array | None = None) -> "EdgeHistory":
        """Build the history of `rows`, which may repeat, and come in any order."""
        codes = event_codes(rows)
        order = np.argsort(codes, kind="stable" if counts is not None else None)  # that is quick on sorted stretches
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        kept = order[starts]
        source = rows.source[kept].astype(np.int32)
        target = rows.target[kept].astype(np.int32)
        events = replace(rows, source=source, target=target, step=rows.step[kept].astype(np.int16))
        if counts is None:
            counts = np.ones(len(codes), np.int32)
        return cls(
            events, np.add.reduceat(counts[order], starts, dtype=np.int32), np.add.reduceat(values[order], starts)
        )

    @property
    def snapshots(self) -> int:
        return self.events.snapshots

    def rows_before(self, step: int) -> int:
        return int(np.searchsorted(self.events.step, step))

    def first(self, snapshots: int) -> "EdgeHistory":
        """Return the same nodes, with only the events of so many first snapshots."""
        if snapshots == self.snapshots:
            return self
        return self.during(0, snapshots)

    def during(self, first: int, last: int) -> "EdgeHistory":
        """Return the same nodes, with only the events from the snapshot `first` until before `last`."""
        return self._only(slice(self.rows_before(first), self.rows_before(last)), last)

    def without(self, hidden: Array) -> "EdgeHistory":
        """Return the same nodes, less every event that touches one of `hidden`."""
        if not len(hidden):
            return self
        is_hidden = np.isin(self.events.source, hidden) | np.isin(self.events.target, hidden)
        return self._only(~is_hidden, self.snapshots)

    def last(self, steps: int) -> TemporalGraph:
        """Return the graph that a network of so many steps reads. Its first snapshot takes in all earlier events."""
        events = self.events
        if steps == self.snapshots:
            return events
        step = np.maximum(events.step - (self.snapshots - steps), 0)
        return replace(events, snapshots=steps).with_events(events.ids, events.source, events.target, step)

    def has_ends(self, rows: TemporalGraph) -> Array:
        """Mark the rows whose two ends have an event in the row's snapshot. Their `ids` begin with ours."""
        return np.isin(event_codes(rows), event_codes(replace(self.events, ids=rows.ids)))

    def joined_by(self, rows: TemporalGraph, values: Array, is_new: Array) -> "EdgeHistory":
        """Return the history with the marked rows added. Their `ids` and `snapshots` begin with ours."""
        ours = self.events
        both = replace(
            rows,
            source=np.concatenate([ours.source, rows.source[is_new]]),
            target=np.concatenate([ours.target, rows.target[is_new]]),
            step=np.concatenate([ours.step, rows.step[is_new]]),
        )
        counts = np.concatenate([self.counts, np.ones(is_new.sum(), np.int32)])
        return EdgeHistory.of_rows(both, np.concatenate([self.values, values[is_new]]), counts)

    def _only(self, rows: Array | slice, snapshots: int) -> "EdgeHistory":
        old = self.events
        events = replace(old, source=old.source[rows], target=old.target[rows], step=old.step[rows])
        return EdgeHistory(replace(events, snapshots=snapshots), self.counts[rows], self.values[rows])
