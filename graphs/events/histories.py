"""The histories of all nodes. Training, evaluation and live streams all get their spikes from this one class."""

from collections.abc import Mapping

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.events.encoding import encode
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.memory import (
    CLOCK,
    NODE_ROW,
    UNDO_DEPTH,
    UNDO_ROWS,
    NodeMemory,
    remember,
    row_before,
    save_undo,
    undo,
)
from spikeloom.graphs.events.recipe import ChannelLayout, HistoryRecipe
from spikeloom.kernels.compiling import kernel, specialised

_GROWTH = 1.5


class Histories:
    """Every node's recent events, in a fixed amount of memory for each node.

    The kernel checks nothing: events and queries must come in the order of their times, none before `time`,
    and name only nodes that `make_room` has allowed for.
    """

    def __init__(self, recipe: HistoryRecipe, nodes: int) -> None:
        self.recipe = recipe
        self.nothing = Events(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0), np.zeros((0, 0), np.uint8))
        self._nodes = 0
        rows, backups, overwritten = (np.zeros(size, NODE_ROW) for size in (1, 2, UNDO_ROWS * UNDO_DEPTH))
        self._memory = NodeMemory(rows, backups, np.zeros(1 + UNDO_DEPTH, CLOCK), overwritten)
        self._memory.clock["time"] = -np.inf
        self._time = self._memory.clock["time"]
        self._advance = _advance
        self.make_room(nodes)

    @property
    def time(self) -> float:
        """The time of the latest event."""
        return float(self._time[0])

    def count(self, name: str) -> int:
        """Return the number of `events` so far, or of the `repeats` among them."""
        return int(self._memory.clock[name][0])

    def targets(self) -> Array:
        """Return the nodes that have been a target."""
        return np.flatnonzero(self._memory.rows["events"][1 : self._nodes + 1, 1]).astype(np.int32)

    def make_room(self, nodes: int) -> None:
        rows, backups, clock, _ = self._memory
        if nodes >= len(rows):
            size = max(nodes + 1, int(_GROWTH * len(rows)))
            require_memory(size * NODE_ROW.itemsize, f"the histories of {nodes:,} nodes", "use fewer nodes")
            in_use = backups[: clock["backups"].max()]  # now, or once events are taken back
            self._memory = self._memory._replace(rows=_grown(rows, size), backups=_grown(in_use, size + 1))
        self._nodes = max(self._nodes, nodes)

    def advance(self, events: Events, queries: Events, undoable: int = 0) -> Array:
        """Add the events, and encode each query from all events strictly before its time.

        Args:
            undoable: How many of the last events `take_back` may be given, up to `UNDO_DEPTH`.

        Returns:
            int16 `[queries, steps, most spikes]`: the channels that spike at each step, and then `NO_SPIKE`.
        """
        recipe = self.recipe
        spikes = np.empty((queries.size, recipe.steps, recipe.most_spikes), np.int16)
        self._advance(self._memory, events, queries, recipe.layout, spikes, undoable)
        return spikes

    def skip_type_checks(self) -> None:
        """Make `advance` microseconds faster, for a caller whose arrays are contiguous and typed as `Events` says."""
        spikes = np.zeros((0, 0, 0), np.int16)
        self._advance = specialised(_advance, self._memory, self.nothing, self.nothing, self.recipe.layout, spikes, 0)

    def take_back(self, events: Events) -> None:
        """Undo the latest events, given in the order in which they were added. They must be `undoable`."""
        _take_back(self._memory, events)

    def arrays(self) -> dict[str, Array]:
        """Return the histories as bytes. No event can be taken back from a copy that is made of them."""
        rows, backups, clock, _ = self._memory
        parts = {"rows": rows[: self._nodes + 1], "backups": backups[: self.count("backups")], "clock": clock[:1]}
        return {name: part.view(np.uint8) for name, part in parts.items()}

    @classmethod
    def from_arrays(cls, recipe: HistoryRecipe, arrays: Mapping[str, Array]) -> "Histories":
        histories = cls(recipe, len(arrays["rows"]) // NODE_ROW.itemsize - 1)
        for name in "rows", "backups", "clock":
            getattr(histories._memory, name).view(np.uint8)[: len(arrays[name])] = arrays[name]
        return histories


def _grown(rows: Array, size: int) -> Array:
    """Return a copy with room for `size` rows. Zeros take no memory until they are written."""
    more = np.zeros(size, NODE_ROW)
    more[: len(rows)].view(np.uint8)[:] = rows.view(np.uint8)
    return more


@kernel
def _advance(
    memory: NodeMemory, events: Events, queries: Events, layout: ChannelLayout, spikes: Array, undoable: int
) -> None:
    event = 0
    for query in range(len(spikes) + 1):
        time = queries.time[query] if query < len(spikes) else np.inf
        while event < len(events.time) and events.time[event] < time:
            source, target = events.source[event] + 1, events.target[event] + 1
            if len(events.time) - event <= undoable:
                save_undo(memory, source, target, events.time[event])
            remember(memory, source, target, events.time[event], events.values[event])
            event += 1
        if query < len(spikes):
            rows = queries.source[query] + 1, queries.target[query] + 1
            ends = row_before(memory, rows[0], time), row_before(memory, rows[1], time)
            encode(ends, rows, time, queries.values[query], layout, spikes[query])


@kernel
def _take_back(memory: NodeMemory, events: Events) -> None:
    for event in range(len(events.time) - 1, -1, -1):
        undo(memory, events.source[event] + 1, events.target[event] + 1, events.time[event])
