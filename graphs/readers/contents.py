"""The result that all graph readers share, before labels and features are joined to the nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import Benchmark, EventColumn, Schema
from spikeloom.graphs.readers.times import Times


@dataclass(frozen=True)
class Contents:
    """A graph's events, with its own labels and features still unread, because the user may replace them.

    Attributes:
        ids: Distinct, and in no particular order. `source` and `target` are positions in it.
        labels: A path, a table, or an object that `labels=` would take.
        label_columns: Where `labels` is a table: the positions of a node and its label, or of two such pairs.
        features: A path, or an object that `features=` would take.
        row_ids: The id that each row of an array belongs to, where that is not the row's number.
        split: The ids in each part that DATA gives: "train", "validation" or "test".
    """

    origin: str
    ids: Array
    source: Array
    target: Array
    times: Times
    labels: Any = None
    label_columns: tuple[int, ...] = ()
    features: Any = None
    row_ids: Array | None = None
    split: dict[str, Array] = field(default_factory=dict)
    benchmark: Benchmark | None = None
    schema: Schema = field(default_factory=Schema)
    event_columns: dict[str, EventColumn] = field(default_factory=dict)
    weights: Array | None = None
    is_outcome: Array | None = None
    locate: Callable[[int], str] = "event {}".format
