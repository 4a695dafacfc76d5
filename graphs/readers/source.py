"""What one kind of DATA yields, before labels and features are joined to its nodes."""

from dataclasses import dataclass
from typing import Any

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import Benchmark
from spikeloom.graphs.readers.edges import Events


@dataclass(frozen=True)
class Source:
    """DATA's events, and its own labels and features, unread because the user may replace them.

    Attributes:
        labels: A path, a table, or an object that `labels=` would take.
        features: A path, or an object that `features=` would take.
        row_ids: The id that each row of an array belongs to, where that is not the row's number.
        split: Training, validation and test nodes, as positions in `events.ids`.
    """

    events: Events
    labels: Any = None
    features: Any = None
    row_ids: Array | None = None
    split: tuple[Array, Array, Array] | None = None
    benchmark: Benchmark | None = None
