"""A graph as it was read: events, labels and features under the user's own ids."""

from dataclasses import dataclass
from typing import Literal

from spikeloom.base.arrays import Array

UNLABELLED = -1
SMALLEST_CLASS = 3  # one node each to train, validate and test

TimeKind = Literal["number", "date", "none"]
DateOrder = Literal["dmy", "mdy"]
Benchmark = Literal["tmall", "patent"]


@dataclass(frozen=True)
class NodeFeatures:
    """The user's own features.

    Attributes:
        values: Finite floats, `[1, nodes, dimensions]` if fixed or `[snapshots, nodes, dimensions]`.
        known: `[nodes]` booleans; false where the source has no row for the node, whose values are zero.
        names: One per dimension, or empty where the source names none.
        origin: The file or object, for messages.
    """

    values: Array
    known: Array
    names: tuple[str, ...]
    origin: str


@dataclass(frozen=True)
class Dataset:
    """What a reader understood. The order of `ids` and `classes` does not depend on the order of rows.

    Attributes:
        origin: The edge file or object, for messages.
        ids: Every node that has an edge or a label, or that a graph object or matrix holds.
        source: `[events]` int32 positions in `ids`, one per edge row.
        target: The same for the other end.
        time: `[events]` int64 or float64. Dates are int64 microseconds since 1970 (UTC); zeros if untimed.
        labels: `[nodes]` int32 positions in `classes`, or `UNLABELLED`.
        notes: What was decided while reading: columns, skipped title lines, the date format.
        warnings: What was read but will hurt.
        split: The source's own training, validation and test nodes, as positions in `ids`.
        date_order: How dates such as 03/04/2020 were read, if there were any.
        benchmark: Set for the authors' sets that have a binning of their own.
    """

    origin: str
    ids: tuple[str, ...]
    source: Array
    target: Array
    time: Array
    time_kind: TimeKind
    labels: Array
    classes: tuple[str, ...]
    features: NodeFeatures | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    split: tuple[Array, Array, Array] | None = None
    date_order: DateOrder | None = None
    benchmark: Benchmark | None = None
