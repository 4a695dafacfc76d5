"""A graph as it was read: events, labels and features under the user's own ids."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.kinds import Kinds
from spikeloom.graphs.reading_rules import ReadingRules

RULES_VERSION = 6
UNLABELLED = -1
SMALLEST_CLASS = 3  # one node each to train, validate and test

TimeKind = Literal["number", "date", "none"]
DateOrder = Literal["dmy", "mdy"]
Benchmark = Literal["tmall", "patent"]


@dataclass(frozen=True)
class NodeFeatures:
    """The user's own features.

    Attributes:
        values: Finite floats, `[1, nodes, dimensions]` if fixed or `[snapshots, nodes, dimensions]`; or a
            sparse matrix `[nodes, dimensions]`.
        known: `[nodes]` booleans; false where the source has no row for the node, whose values are zero.
        names: One per dimension, or empty where the source names none.
        origin: The file or object, for messages.
        rows: If set, `values` is the source's own array of any number type, and this is each node's row in it.
        columns: If set, the only columns of `values` that are features.
    """

    values: Any
    known: Array
    names: tuple[str, ...]
    origin: str
    rows: Array | None = None
    columns: Array | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        steps = len(self.values) if self.values.ndim == 3 else 1
        dimensions = self.values.shape[-1] if self.columns is None else len(self.columns)
        return steps, len(self.known), dimensions

    @property
    def is_npy(self) -> bool:
        return self.origin.lower().endswith(".npy")

    def take(self, step: int, nodes: Array) -> Array:
        """Dense features of some nodes."""
        values: Array = self.values[step, nodes if self.rows is None else self.rows[nodes]]
        if self.columns is not None:
            values = values[:, self.columns]
        values = values.astype(np.result_type(values, np.float32), copy=False)  # large integers need float64
        values[~self.known[nodes]] = 0
        return values

    def dense(self) -> "NodeFeatures":
        if not scipy.sparse.issparse(self.values):
            return self
        purpose = f"{self.origin}: features of shape {list(self.values.shape)}"
        require_memory(4 * self.shape[1] * self.shape[2], purpose, "use fewer dimensions, or --model gsat")
        return replace(self, values=self.values.toarray()[None])

    def last(self, snapshots: int) -> "NodeFeatures":
        """Of dense features."""
        return replace(self, values=self.values[-snapshots:])

    def matrix(self) -> scipy.sparse.csr_matrix:
        """The last snapshot's."""
        is_sparse = scipy.sparse.issparse(self.values)
        return self.values if is_sparse else scipy.sparse.csr_matrix(self.take(-1, np.arange(len(self.known))))


class EventColumn(NamedTuple):
    """An attribute, an outcome or the events' labels, from the edge table's column at `position`.

    A missing value is the empty text, and NaN among the `numbers`. Those are None for a column of text.
    """

    position: int
    texts: Array
    numbers: Array | None


@dataclass(frozen=True)
class Conventions:
    """What reading decided. A run keeps it, so that later files, however short, are read the same way.

    The defaults describe a run of format version 1, which was stored without any.

    Attributes:
        version: That of the format in which the rules last changed: 1, 2, 4 or 6. A run keeps to its own, so that the
            same files give it the same data, features and training.
        kinds: Those of the sources and of the targets, if the graph is bipartite.
        header: A title for each column of the edge table.
        columns: The positions in it of the source, the target and any time.
        feature_count: The columns of the features as they were given.
        left_out: The titles of those that hold labels or the split.
    """

    version: int = 1
    kinds: Kinds | None = None
    header: tuple[str, ...] = ()
    columns: tuple[int, ...] = ()
    feature_count: int = 0
    left_out: tuple[str, ...] = ()
    reading: ReadingRules = field(default_factory=ReadingRules)

    @property
    def chooses_on_validation(self) -> bool:
        """Whether features, class weights and the teacher are chosen for the data."""
        return self.version >= 4

    @property
    def keeps_rows(self) -> bool:
        """Whether the run knows the exact rows that it was made from."""
        return self.version >= 6

    @property
    def aligns_features(self) -> bool:
        """Whether each snapshot's rolling features are rotated onto those before."""
        return self.version >= 6

    def to_json(self) -> dict[str, Any]:
        stored = {name: value for name, value in asdict(self).items() if name != "reading"}  # it follows from `version`
        return {name: list(value) if isinstance(value, tuple) else value for name, value in stored.items()}

    @classmethod
    def from_json(cls, record: dict[str, Any] | None) -> "Conventions":
        fields: dict[str, Any] = {}
        for name, value in (record or {}).items():
            fields[name] = tuple(value) if isinstance(value, list) else value
        return cls(**fields)


@dataclass(frozen=True)
class Dataset:
    """What a reader understood. The order of `ids` and `classes` does not depend on the order of rows.

    Attributes:
        origin: The edge file or object, for messages.
        ids: Every node that has an edge or a label, or that a graph object or matrix holds.
            In a bipartite graph each starts with its kind, as in `item:7`.
        source: `[events]` int32 positions in `ids`, one per edge row.
        target: The same for the other end.
        time: `[events]` int64 or float64. Dates are int64 microseconds since 1970 (UTC); zeros if untimed.
        labels: `[nodes]` int32 positions in `classes`, or `UNLABELLED`.
        notes: What was decided while reading: columns, skipped title lines, the date format.
        warnings: What was read but will hurt.
        split: The source's own training, validation and test nodes, as positions in `ids`.
        date_order: How dates such as 03/04/2020 were read, if there were any.
        benchmark: Set for the authors' sets that have a binning of their own.
        event_columns: Those that the options name, under those names.
        weights: `[events]` floats, with NaN where an edge has none.
        locate: Turns an event into words such as "line 7".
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
    conventions: Conventions = Conventions()
    event_columns: Mapping[str, EventColumn] = field(default_factory=dict)
    weights: Array | None = None
    locate: Callable[[int], str] = "event {}".format

    def under_rules(self, version: int) -> "Dataset":
        """Return the dataset as one that is prepared by the rules of that format version."""
        return replace(self, conventions=replace(self.conventions, version=version))
