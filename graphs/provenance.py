"""What a graph's snapshots and features were made from, so that they can take in later events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.features import FeatureScaling
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.known_rows import KnownRows
from spikeloom.graphs.recipes import FeatureRecipe
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.source import Source


@dataclass(frozen=True, eq=False)
class Provenance:
    """A graph's events on its whole timeline, with its features and how they were made.

    A network reads a window of `steps` snapshots. In training it ends at `past`, and afterwards at the last.

    Attributes:
        scaling: How the user's own features were scaled. None if there are none.
        recipe: How the computed features were made. They come after the user's own. None if there are none.
        tables: The features, from the first snapshot of training's window on; or one table or sparse matrix for all.
        past: The number of snapshots that training may read. Only a split by time holds any back.
    """

    history: EdgeHistory
    timeline: Timeline
    coding: EdgeCoding
    scaling: FeatureScaling | None
    recipe: FeatureRecipe | None
    tables: Any
    steps: int
    past: int
    known_rows: KnownRows

    @property
    def holds_back(self) -> bool:
        return self.past < self.history.snapshots

    @cached_property
    def latest(self) -> Source:
        """The window that ends at the last snapshot."""
        return Source(self.history.last(self.steps), self.tables[-self.steps :] if self.holds_back else self.tables)

    def training_window(self) -> Source:
        """Return the window that ends at `past`."""
        if not self.holds_back:
            return self.latest
        return Source(self.history.first(self.past).last(self.steps), self.tables[: self.steps])
