"""The recipe of rolling features: its blocks side by side, computed snapshot after snapshot."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.base.progress import progress
from spikeloom.base.storage import StoredFile
from spikeloom.graphs.alignment import align, alignment_operations
from spikeloom.graphs.cache import cached, event_arrays
from spikeloom.graphs.features import allocate_features
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.recipes import FeatureRecipe
from spikeloom.graphs.rolling.block import Block
from spikeloom.graphs.rolling.ranges import LongRange, ShortRange
from spikeloom.graphs.rolling.snapshot import Snapshot, snapshot_sizes
from spikeloom.graphs.rolling.statistics import EdgeMeans, NodeActivity, Surroundings

METHOD = "rolling"
_BLOCKS: dict[str, Any] = {
    block.kind: block for block in (LongRange, ShortRange, NodeActivity, Surroundings, EdgeMeans)
}


@dataclass(frozen=True)
class RollingRecipe(FeatureRecipe):
    """Computes each snapshot's features from the one before.

    Attributes:
        is_aligned: Training's tables are each rotated onto the one before. Later tables are aligned in any case.
    """

    is_cumulative = True

    blocks: tuple[Block, ...]
    is_aligned: bool = True

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "RollingRecipe":
        blocks = []
        for kind, fields in record["blocks"]:
            blocks.append(_BLOCKS[kind](**{name: _frozen(value) for name, value in fields.items()}))
        return cls(tuple(blocks), record["aligned"])

    def to_json(self) -> dict[str, Any]:
        blocks = [[block.kind, vars(block)] for block in self.blocks]
        return {"method": METHOD, "blocks": blocks, "aligned": self.is_aligned}

    @property
    def channels(self) -> int:
        return sum(block.channels for block in self.blocks)

    @property
    def reads_values(self) -> bool:
        return any(block.reads_values for block in self.blocks)

    @property
    def fades(self) -> bool:
        return min((block.fading for block in self.blocks if isinstance(block, LongRange)), default=0) > 0

    def describe(self) -> str:
        blocks = ", ".join(f"{block.title} ({block.channels})" for block in self.blocks)
        return f"{self.channels} dimensions, computed for each snapshot: {blocks}"

    def tables(self, history: EdgeHistory, first: int, spill: Path | None = None) -> tuple[Array, StoredFile | None]:
        events = history.events
        about = self.to_json() | {"snapshots": [first, events.snapshots], "rules": [events.window, events.directed]}
        arrays = event_arrays(events) | {"counts": history.counts, "values": history.values}
        return cached(METHOD, about, arrays, self._shape(history, first), partial(self._fill, history, None), spill)

    def moved_on(self, before: EdgeHistory, after: EdgeHistory) -> FeatureRecipe:
        snapshots = [Snapshot(history, history.snapshots - 1) for history in (before, after)]
        return replace(self, blocks=tuple(block.moved_on(*snapshots) for block in self.blocks))

    def later_tables(self, history: EdgeHistory, first: int, previous: Array) -> Array:
        return self._fill(history, previous, allocate_features(*self._shape(history, first)))

    def steady(self, history: EdgeHistory, tables: Array, trained: Array) -> None:
        for count, table in enumerate(tables, 1):
            snapshot = Snapshot(history, history.snapshots - len(tables) + count - 1)
            for block, columns in self._columns():
                rows = snapshot.present, columns
                table[rows] = block.steadied(snapshot, table[rows], trained[rows], count)

    def place_newcomers(self, history: EdgeHistory, tables: Array) -> None:
        for step, table in enumerate(tables, history.snapshots - len(tables)):
            is_new = (history.events.first_step <= step) & ~table.any(1)
            if is_new.any():
                snapshot = Snapshot(history, step)
                new = np.flatnonzero(is_new[snapshot.present])
                for block, columns in self._columns():
                    table[is_new, columns] = block.newcomers(snapshot, table[snapshot.present, columns], new)

    def operations(self, history: EdgeHistory, first: int, goes_on: bool = False) -> list[float]:
        counts = []
        aligned_blocks = [block for block in self.blocks if block.rotates and (self.is_aligned or goes_on)]
        for size in snapshot_sizes(history, first):
            total = sum(block.operations(size, is_first=not goes_on) for block in self.blocks) if size.nodes else 0
            if goes_on:
                total += sum(alignment_operations(size.nodes, block.channels) for block in aligned_blocks)
            counts.append(total / len(history.events.ids))
            goes_on = goes_on or size.nodes > 0
        return counts

    def _shape(self, history: EdgeHistory, first: int) -> tuple[int, int, int]:
        return history.snapshots - first, len(history.events.ids), self.channels

    def _columns(self) -> Iterator[tuple[Block, slice]]:
        bounds = itertools.pairwise(itertools.accumulate((block.channels for block in self.blocks), initial=0))
        return zip(self.blocks, itertools.starmap(slice, bounds), strict=True)

    def _fill(self, history: EdgeHistory, trained: Array | None, tables: Array) -> Array:
        """Compute the features of the last snapshots into `tables`.

        Tables after a `trained` one are all aligned with that, since a chain of alignments would still drift.
        """
        require_feature_memory(history, self.channels)
        previous = trained
        # BLAS's sums would vary with its threads.
        with threadpool_limits(1, "blas"), progress("Features", len(tables)) as bar:
            for step, table in enumerate(tables, history.snapshots - len(tables)):
                snapshot = Snapshot(history, step)
                if len(snapshot):
                    for block, columns in self._columns():
                        before = None if previous is None else previous[snapshot.present, columns]
                        rows = block.rows(snapshot, before)
                        if block.rotates and trained is not None:
                            align(rows, trained[snapshot.present, columns], snapshot.keys)
                        elif block.rotates and before is not None and self.is_aligned:
                            align(rows, before, snapshot.keys)
                        table[snapshot.present, columns] = rows
                    previous = table
                bar.advance()
        return tables


def require_feature_memory(history: EdgeHistory, dimensions: int) -> None:
    nodes = len(history.events.ids)
    purpose = f"features of {nodes:,} nodes in {dimensions:,} dimensions"
    require_memory(6 * dimensions * nodes + 96 * len(history.counts), purpose, "use a smaller --feature-size")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
