"""What a graph's snapshots and features were made from, so that they can take in later events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.features import FeatureScaling
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.known_rows import KnownRows
from spikeloom.graphs.label_block import LabelBlock
from spikeloom.graphs.recipes import FeatureRecipe
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.source import Source
from spikeloom.graphs.store import TemporalGraph


@dataclass(frozen=True, eq=False)
class Provenance:
    """A graph's events on its whole timeline, with its features and how they were made.

    A network reads a window of `steps` snapshots. In training it ends at `past`, and afterwards at the last.

    Attributes:
        scaling: How the user's own features were scaled. None if there are none.
        recipe: How the computed features were made. They come after the user's own. None if there are none.
        labels: How known labels became the last channels. None if they are no input.
        tables: The features, from the first snapshot of training's window on; or one table or sparse matrix for all.
        past: The number of snapshots that training may read. Only a split by time holds any back.
        steps_count_alike: The early steps may say as much of the classes as the last.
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
    labels: LabelBlock | None = None
    steps_count_alike: bool = False

    @property
    def holds_back(self) -> bool:
        return self.past < self.history.snapshots

    @property
    def has_only_labels(self) -> bool:
        """Whether a neighbour has nothing to send."""
        return self.labels is not None and not self.recipe and not self.scaling

    @property
    def recipe_columns(self) -> slice:
        """The channels that the recipe computes."""
        first = self.scaling.channels if self.scaling else 0
        return slice(first, first + (self.recipe.channels if self.recipe else 0))

    def source(self, graph: TemporalGraph, tables: Any) -> Source:
        """Return a network's inputs, of which a neighbour sends all but the labels."""
        channels = tables.shape[-1]
        return Source(graph, tables, range(channels - self.labels.channels, channels) if self.labels else ())

    @cached_property
    def latest(self) -> Source:
        """The window that ends at the last snapshot."""
        tables = self.tables[-self.steps :] if self.holds_back else self.tables
        return self.source(self.history.last(self.steps), tables)

    def training_window(self) -> Source:
        """Return the window that ends at `past`."""
        if not self.holds_back:
            return self.latest
        return self.source(self.history.first(self.past).last(self.steps), self.tables[: self.steps])
