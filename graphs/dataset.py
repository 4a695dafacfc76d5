"""A graph as it was read: events, labels and features under the user's own ids."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.kinds import Kinds
from spikeloom.graphs.reading_rules import ReadingRules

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
        """Return the dense features of some nodes at one snapshot."""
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
        """Return only the last snapshots of dense features."""
        return replace(self, values=self.values[-snapshots:])

    def matrix(self) -> scipy.sparse.csr_matrix:
        """Return the last snapshot's features as a sparse matrix."""
        is_sparse = scipy.sparse.issparse(self.values)
        return self.values if is_sparse else scipy.sparse.csr_matrix(self.take(-1, np.arange(len(self.known))))


class EventColumn(NamedTuple):
    """An attribute, an outcome or the events' labels, from the table's columns at `positions`.

    A missing value is the empty text, and NaN among the `numbers`. Those are None for a column of text. Only a column
    of `vectors`, which are `[rows, size]`, can have several positions.
    """

    positions: tuple[int, ...]
    texts: Array
    numbers: Array | None
    vectors: Array | None = None

    @classmethod
    def of_vectors(cls, positions: Sequence[int], vectors: Array) -> "EventColumn":
        return cls(tuple(positions), np.full(len(vectors), "", object), None, vectors.astype(np.float64, copy=False))

    @property
    def as_numbers(self) -> Array:
        return np.full(len(self.texts), np.nan) if self.numbers is None else self.numbers

    @property
    def unreadable(self) -> Array:
        """Which cells of a column of numbers hold something else."""
        found: Array = np.isnan(self.as_numbers) & (self.texts != "") & (self.numbers is not None)
        return found


class NodeColumns(NamedTuple):
    """The attributes of a stream's nodes, with a row for each of the `ids`. Some of those may have no event yet."""

    origin: str
    ids: Array
    columns: Mapping[str, EventColumn]


@dataclass(frozen=True)
class Schema:
    """How the training table was read. A run stores it, so that later files, however short, are read the same way.

    Attributes:
        kinds: The kinds of the sources and of the targets, if the graph is bipartite.
        header: The name of each column of the edge table, which is empty for one that has none.
        columns: The positions in it of the source, the target, any time, and any separate time of day.
        clock_digits: The digits of a time of day with no colon: 2, 4 or 6. With 0, that column may hold anything.
        value_columns: The position of each attribute, outcome or event label, by name.
        vectors: For those that are vectors, the number of columns from that position on, and the vector's size.
        mixed_columns: Those of them that held some text among numbers. Only in these may later text count as missing.
        weight_columns: The positions of the weight and the sign.
        separator: That of a text table.
        decimal: The decimal mark, if the table's numbers showed one.
        time_kind: Whether the times were numbers or dates.
        date_order: How dates such as 03/04/2020 were read, if there were any.
        feature_count: The number of feature columns as they were given.
        left_out: The titles of the feature columns that hold labels or the split.
        reading: The rules that the readers followed.
    """

    kinds: Kinds | None = None
    header: tuple[str, ...] = ()
    columns: tuple[int, ...] = ()
    clock_digits: int = 0
    value_columns: Mapping[str, int] = field(default_factory=dict)
    vectors: Mapping[str, Sequence[int]] = field(default_factory=dict)
    mixed_columns: tuple[str, ...] = ()
    weight_columns: tuple[int, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    time_kind: TimeKind = "none"
    date_order: DateOrder | None = None
    feature_count: int = 0
    left_out: tuple[str, ...] = ()
    reading: ReadingRules = field(default_factory=ReadingRules)

    def positions(self, name: str) -> range:
        """Return the position of an attribute, an outcome or the event label; or all those of a vector."""
        return range(self.value_columns[name], self.value_columns[name] + self.vectors.get(name, [1])[0])

    def describe(self) -> dict[str, Any]:
        """Describe it in JSON's types. A column is given by its name, or else by its position from 1."""
        titles = [name or position for position, name in enumerate(self.header, 1)]
        roles = zip(("source", "target", "time", "time_of_day"), self.columns, strict=False)
        return {
            "columns": {role: titles[column] for role, column in roles},
            "values": [titles[column] for column in (*self.weight_columns, *self.value_columns.values())],
            "header": any(self.header),
            "kinds": list(self.kinds or ()),
            **{name: getattr(self, name) for name in ("separator", "decimal", "time_kind", "date_order")},
        }

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Schema":
        fields: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in record.items()}
        fields["reading"] = ReadingRules.from_json(record["reading"])
        return cls(**fields)


@dataclass(frozen=True)
class Dataset:
    """A graph as a reader found it in the input. The order of `ids` and `classes` does not depend on the order of rows.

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
        node_columns: For a stream, what takes the place of `features`.
        weights: `[events]` floats, with NaN where an edge has none.
        is_outcome: In a later table, which rows only bring the outcome of an event that is not in it.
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
    schema: Schema = Schema()
    event_columns: Mapping[str, EventColumn] = field(default_factory=dict)
    node_columns: NodeColumns | None = None
    weights: Array | None = None
    is_outcome: Array | None = None
    locate: Callable[[int], str] = "event {}".format

    @property
    def is_event(self) -> Array:
        return np.ones(len(self.time), bool) if self.is_outcome is None else ~self.is_outcome

    @property
    def full_schema(self) -> Schema:
        """The schema, with the times and the value columns that were found."""
        positions = {name: column.positions[0] for name, column in self.event_columns.items()}
        mixed = tuple(name for name, column in self.event_columns.items() if column.unreadable.any())
        vectors = {
            name: [len(column.positions), column.vectors.shape[1]]
            for name, column in self.event_columns.items()
            if column.vectors is not None
        }
        schema = replace(self.schema, value_columns=positions, vectors=vectors, mixed_columns=mixed)
        return replace(schema, time_kind=self.time_kind, date_order=self.date_order)
