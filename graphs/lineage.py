"""What a graph's snapshots and features were made from. With it they can take in more events, and move on."""

from dataclasses import dataclass
from typing import Any

from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.known_rows import KnownRows
from spikeloom.graphs.recipes import FeatureRecipe
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.source import Source


@dataclass(frozen=True, eq=False)
class Lineage:
    """A network reads a window of `steps` snapshots. In training it ends at `past`, and afterwards at the last.

    Attributes:
        timeline: That of the history.
        recipe: For the computed features, which come after the user's own. None if there are none.
        tables: The features, from the first snapshot of training's window on; or one table or sparse matrix for all.
        past: The snapshots that training may read. Only a split by time holds any back.
    """

    history: EdgeHistory
    timeline: Timeline
    coding: EdgeCoding
    recipe: FeatureRecipe | None
    tables: Any
    steps: int
    past: int
    known_rows: KnownRows

    @property
    def holds_back(self) -> bool:
        return self.past < self.history.snapshots

    def latest(self) -> Source:
        return Source(self.history.last(self.steps), self.tables[-self.steps :] if self.holds_back else self.tables)

    def earlier(self) -> Source:
        """Training's window, if it `holds_back` later snapshots."""
        return Source(self.history.first(self.past).last(self.steps), self.tables[: self.steps])
