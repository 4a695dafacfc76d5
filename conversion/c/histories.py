"""Translates a stream's recipe and its columns' bins into the constants that histories.c and columns.c read."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spikeloom.conversion.c.source import Constants, render
from spikeloom.graphs.events import long_term, memory, projection, recipe, similarity
from spikeloom.graphs.events.log import EventLog
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.graphs.kinds import Kinds, kind_prefix

_ENTRIES_FOR_A_NODE, _AMPLE_ENTRIES = 16, 4_096  # room for bursts, at a sixth of the table's size


class TableSizes(NamedTuple):
    """How many `nodes` the table holds, and how many events and outcomes can wait in its `backlog`."""

    nodes: int
    backlog: int

    @classmethod
    def fitting(cls, log: EventLog, nodes: int | None) -> "TableSizes":
        """Leave room for twice the run's nodes, unless a number is given, and for twice its longest backlog."""
        events, nodes = log.events, nodes or 2 * len(log.ids)
        waits = (events.known > events.time) & np.isfinite(events.known)
        times, counts = np.unique(events.time, return_counts=True)
        given, known = (
            np.searchsorted(events.time[waits], times, "right"),
            np.searchsorted(np.sort(events.known[waits]), times),
        )
        return cls(
            nodes, max(2 * int((counts + given - known).max()), min(_ENTRIES_FOR_A_NODE * nodes, _AMPLE_ENTRIES))
        )


@dataclass
class HistorySource:
    """A stream's histories and their encoding as C."""

    recipe: HistoryRecipe
    log: EventLog
    kinds: Kinds | None
    sizes: TableSizes
    thresholds: Sequence[float]

    def __post_init__(self) -> None:
        self._tables, self._columns = Constants(), Constants()
        layout, table = self.recipe.layout, self.log.nodes
        self._tables.add("lags", recipe.LAGS)
        if self.recipe.half_lives:
            self._tables.add("half_lives", layout.half_lives)
        if self.log.codes:
            for name in "columns", "column_bins", "is_ordered":
                self._tables.add(name, getattr(layout, name) * 1)
        if table.codes:
            for name in "node_columns", "node_bins":
                self._tables.add(name, getattr(layout, name))
            self._tables.add("attribute_keys", table.keys, "uint64")
            self._tables.add("attribute_bins", table.bins)
        for number, code in enumerate(self.log.codes):
            if code.edges is None:
                self._columns.add_texts(f"words{number}", code.words)
                continue
            self._columns.add(f"edges{number}", np.array(code.edges, float))
            for name in ("centre", "spread", "weights") if code.projection else ():
                self._columns.add(f"{name}{number}", getattr(code.projection, name))

    @property
    def constants_size(self) -> int:
        return self._tables.size + self._columns.size

    @property
    def node_size(self) -> int:
        """The bytes of `sl_node`."""
        columns = max(len(self.log.codes), 1)
        rings = 2 * recipe.NODE_EVENTS * _aligned(15 + columns)
        pairs = recipe.PARTNERS * (8 + _aligned(16 * recipe.PAIR_EVENTS + 10 + 2 * columns))
        sets = 8 + 16 * recipe.RATES + 8 * (3 + 2 * similarity.PEER_WORDS + similarity.SESSION_WORDS)
        return (
            _aligned(12 + 4 * columns + len(self.log.nodes.codes)) + rings + pairs + sets * bool(self.recipe.half_lives)
        )

    @property
    def state_size(self) -> int:
        """About the bytes of `sl_stream`, with a node's place in the index."""
        return (1 + self.sizes.nodes) * (self.node_size + 28) + self.sizes.backlog * _aligned(33 + len(self.log.codes))

    def files(self) -> dict[str, str]:
        modules = recipe, memory, similarity, long_term, projection
        values = vars(self) | {
            "layout": self.recipe.layout,
            "stamp": zlib.crc32(repr((self.recipe, self.log.codes, self.log.nodes.codes)).encode()),
            "tables": self._tables,
            "column_tables": self._columns,
            "prefixes": [kind_prefix(kind) for kind in self.kinds] if self.kinds else ["", ""],
            "fixed": {name: value for module in modules for name, value in vars(module).items() if name.isupper()},
        }
        names = "stream.h", "recipe.h", "table.c", "histories.c", "encoding.c", "columns.c"
        return {name: render(name, **values) for name in names}


def _aligned(size: int) -> int:
    return -(-size // 8) * 8
