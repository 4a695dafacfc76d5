"""The histories of all nodes. Training, evaluation and live streams all get their spikes from this one class."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.events import history_kernels
from spikeloom.graphs.events.backlog import CLOCK, ENTRY, EVENT, IMAGE, OUTCOME, Backlog
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.memory import NODE_ROW, RECEIVED
from spikeloom.graphs.events.node_table import NO_NODE_TABLE, NodeTable
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.kernels.compiling import specialised

_GROWTH = 1.5
_LEAST_ENTRIES, _LEAST_COPIES = 1_024, 128


class Histories:
    """Every node's recent events, in a fixed amount of memory for each node.

    The kernel checks nothing: events must come in the order of their times, none before `time`, and they and the
    queries name only nodes that `add_nodes` has added.

    Args:
        keys: A hash of each node's id, from `node_keys`.
        table: The attributes of nodes.
    """

    def __init__(self, recipe: HistoryRecipe, keys: Array, table: NodeTable = NO_NODE_TABLE) -> None:
        self.recipe = recipe
        self.table = table
        self.nothing = Events.of([], [], [])
        self._nodes = 0
        self._log = Backlog(
            rows=np.zeros(1, NODE_ROW),
            keys=np.zeros(1, np.uint64),
            attributes=np.zeros((1, len(table.codes)), np.uint8),
            clock=np.zeros(1, CLOCK),
            entries=np.zeros(_LEAST_ENTRIES, ENTRY),
            waiting=np.zeros(1, ENTRY),
            copies=np.zeros(_LEAST_COPIES, NODE_ROW),
            owners=np.zeros(_LEAST_COPIES, np.int32),
            serials=np.zeros(1, np.int64),
            images=np.zeros(0, NODE_ROW),
        )
        self._log.clock[["time", "horizon"]] = -np.inf, -np.inf
        self._time = self._log.clock["time"]
        self._advance = history_kernels.advance
        self.add_nodes(keys)

    @property
    def time(self) -> float:
        """The time of the latest event."""
        return float(self._time[0])

    @property
    def events(self) -> int:
        return self._count("events")

    def repeats(self) -> int:
        """Count the events that had the ends and the time of an earlier one."""
        self._seek(np.nextafter(self.time, np.inf))
        return self._count("repeats")

    def targets(self, time: float) -> Array:
        """Return the nodes that were a target before this time."""
        self._seek(time)
        return np.flatnonzero(self._log.rows["events"][1 : self._nodes + 1, RECEIVED]).astype(np.int32)

    def ends_at(self, time: float) -> list[tuple[int, int]]:
        """List the source and the target of each event at a time from the horizon on."""
        entries = self._log.entries[: self._count("entries")]
        found = entries[(entries["time"] == time) & (entries["kind"] == EVENT)]
        return list(zip((found["source"] - 1).tolist(), (found["target"] - 1).tolist(), strict=True))

    def occurrences(self, asked: Events) -> Array:
        """Count the events with each query's ends and time, and the outcomes that they were given: `[queries, 2]`.

        Where the ends may have forgotten some, the first count is -1.
        """
        self._seek(self.time)
        counts = np.zeros((asked.size, 2), np.int64)
        history_kernels.count_events(self._log, asked, self.recipe.layout, counts)
        waiting = self._log.waiting[: self._count("waiting")]
        waiting = waiting[np.isin(waiting["event_time"], asked.time) & (waiting["kind"] == OUTCOME)]
        given = Counter(waiting[["source", "target", "event_time"]].tolist())
        counts[:, 1] += np.array([given[source + 1, target + 1, time] for source, target, time in asked.triples()], int)
        return counts

    def add_nodes(self, keys: Array) -> None:
        """Give so many more nodes the next numbers."""
        log, nodes = self._log, self._nodes + len(keys)
        if nodes >= len(log.rows):
            size = max(nodes + 1, int(_GROWTH * len(log.rows)))
            require_memory(size * NODE_ROW.itemsize, f"the histories of {nodes:,} nodes", "use fewer nodes")
            self._grow(rows=size, keys=size, attributes=size, serials=size)
        self._log.keys[1 + self._nodes : 1 + nodes] = keys
        if self.table.codes:
            self._log.attributes[1 + self._nodes : 1 + nodes] = self.table.bins_of(keys)
        self._nodes = nodes

    def advance(self, events: Events, queries: Events, horizon: float = np.inf) -> Array:
        """Add the events, and encode each query from all that was known strictly before its time.

        Args:
            queries: In the order of time if there are events, and none before the last call's horizon.
            horizon: Later calls may ask about this time, and take back the events from it on. It never moves back,
                nor past the latest event.

        Returns:
            int16 `[queries, steps, most spikes]`: the channels that spike at each step, and then `NO_SPIKE`.
        """
        recipe = self.recipe
        spikes = np.empty((queries.size, recipe.steps, recipe.most_spikes), np.int16)
        done = self._advance(self._log, events, queries, recipe.layout, spikes, horizon, (0, 0))
        while done[0] >= 0:
            self._make_room()
            done = self._advance(self._log, events, queries, recipe.layout, spikes, horizon, done)
        return spikes

    def resolve(self, outcomes: Events) -> None:
        """Add the outcomes of earlier events. None is known before the horizon."""
        self._grow(waiting=self._count("waiting") + outcomes.size + 1)
        history_kernels.resolve(self._log, outcomes)

    def forget(self, nodes: Array) -> None:
        """Erase the nodes' histories, their events that still wait, and their hashes. Nothing can be taken back."""
        self._settle()
        log, rows = self._log, nodes + 1
        for entries in log.entries[: self._count("entries")], log.waiting[: self._count("waiting")]:
            is_theirs = np.isin(entries["source"], rows) | (
                np.isin(entries["target"], rows) & (entries["kind"] != IMAGE)
            )
            blank = np.zeros(np.count_nonzero(is_theirs), ENTRY)
            blank["time"] = entries["time"][is_theirs]
            log.images[entries["target"][is_theirs & (entries["kind"] == IMAGE)]] = np.zeros(1, NODE_ROW)
            entries[is_theirs] = blank
        for row in rows.tolist():
            history_kernels.erase(log.rows[: self._nodes + 1], log.keys, row)
        log.rows[rows], log.keys[rows], log.attributes[rows] = np.zeros(1, NODE_ROW), 0, 0

    def skip_type_checks(self) -> None:
        """Make `advance` microseconds faster, for a caller whose arrays are contiguous and typed as `Events` says."""
        arguments = self.nothing, self.nothing, self.recipe.layout, np.zeros((0, 0, 0), np.int16), 0.0, (0, 0)
        self._advance = specialised(history_kernels.advance, self._log, *arguments)

    def take_back(self, events: Events) -> None:
        """Undo the latest events, none of which is before the horizon."""
        history_kernels.take_back(self._log, events, self.recipe.layout)

    def arrays(self) -> dict[str, Array]:
        """Return the histories as bytes, valid until the next call. No event so far can then be taken back."""
        self.repeats()  # which sorts the latest time's entries, as a query may have done
        self._settle()
        log = self._log
        log.serials[:] = log.clock["serial"] = 0
        entries = log.entries[: self._count("entries")]
        parts = {
            "rows": log.rows[: self._nodes + 1],
            "clock": log.clock,
            "entries": entries,
            "waiting": log.waiting[: self._count("waiting")],
            "images": log.images if (entries["kind"] == IMAGE).any() else log.images[:0],
        }
        return {name: part.view(np.uint8) for name, part in parts.items()}

    @classmethod
    def from_arrays(
        cls, recipe: HistoryRecipe, keys: Array, arrays: Mapping[str, Array], table: NodeTable = NO_NODE_TABLE
    ) -> "Histories":
        histories = cls(recipe, keys, table)
        for name in "entries", "waiting", "images":
            histories._grow(**{name: len(arrays[name]) // getattr(histories._log, name).itemsize + 1})
        for name in "rows", "clock", "entries", "waiting", "images":
            getattr(histories._log, name).view(np.uint8)[: len(arrays[name])] = arrays[name]
        return histories

    def _count(self, name: str) -> int:
        return int(self._log.clock[name][0])

    def _seek(self, time: float) -> None:
        while not history_kernels.seek(self._log, time, self.recipe.layout):
            self._make_room()

    def _settle(self) -> None:
        """Move the horizon to the latest event, and keep nothing from before it but the rows."""
        self._log.clock["horizon"] = self.time
        self._seek(self.time)
        history_kernels.drop_settled(self._log)

    def _make_room(self) -> None:
        """Drop what has settled, and leave each array at least half empty."""
        history_kernels.drop_settled(self._log)
        entries, waiting, copies = map(self._count, ("entries", "waiting", "copies"))
        copies = 2 * copies + min(2 * (entries - self._count("applied")), len(self._log.rows))
        self._grow(entries=2 * entries + 4, waiting=2 * waiting + 2, copies=copies, owners=copies)

    def _grow(self, **sizes: int) -> None:
        """Make the named arrays at least so long. Zeros take no memory until they are written."""
        for name, size in sizes.items():
            old = getattr(self._log, name)
            if size > len(old):
                new = np.zeros((size, *old.shape[1:]), old.dtype)
                new[: len(old)].view(np.uint8)[:] = old.view(np.uint8)
                self._log = self._log._replace(**{name: new})
