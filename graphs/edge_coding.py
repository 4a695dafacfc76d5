"""An edge's weight and attributes as a few integers, which can be summed over events."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Dataset, EventColumn
from spikeloom.graphs.events.coding import MISSING, ColumnCode

VALUE_UNIT = 256
WEIGHT = 0
"""The channel of the signed weight, if there is one. That of its size comes next."""

_MAX_ATTRIBUTES = 8
_MAX_WORDS = 8


@dataclass(frozen=True)
class EdgeCoding:
    """How weights and attributes become integers.

    A weight w counts as log2(1 + |w| / `usual_weight`), with its sign. An edge with none has the usual one.

    An attribute of numbers gives its bin's place from -1 to 1, and its sign if some are negative. One of text gives
    a channel for each of its most usual words.
    """

    usual_weight: float | None = None
    is_signed: bool = False
    attributes: tuple[ColumnCode, ...] = ()

    @classmethod
    def fit(cls, dataset: Dataset, seen: Array) -> "EdgeCoding":
        """Fit the coding on the `seen` rows."""
        if len(dataset.event_columns) > _MAX_ATTRIBUTES:
            raise InputError(f"--attributes names {len(dataset.event_columns)} columns; the limit is {_MAX_ATTRIBUTES}")
        if vectors := [name for name, column in dataset.event_columns.items() if column.vectors is not None]:
            raise InputError(f"--attributes {vectors[0]!r} is a vector, which only the tasks links and events read")
        attributes = tuple(ColumnCode.fit(name, column, seen) for name, column in dataset.event_columns.items())
        weights = np.zeros(0) if dataset.weights is None else dataset.weights[seen]
        weights = weights[~np.isnan(weights)]
        if len(np.unique(weights)) < 2:
            return cls(attributes=attributes)
        return cls(float(np.median(np.abs(weights[weights != 0]))), bool(weights.min() < 0), attributes)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "EdgeCoding":
        return cls(record["usual_weight"], record["is_signed"], tuple(map(ColumnCode.from_json, record["attributes"])))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def has_weights(self) -> bool:
        return self.usual_weight is not None

    def encode(self, dataset: Dataset) -> Array:
        """Return int64 `[rows, channels]`, in which `VALUE_UNIT` stands for 1."""
        rows = len(dataset.source)
        channels = [np.zeros((rows, 0))]
        if self.usual_weight is not None:
            given = np.full(rows, np.nan) if dataset.weights is None else dataset.weights
            weights = np.nan_to_num(given, nan=self.usual_weight)
            sizes = np.log2(self.usual_weight + np.abs(weights)) - np.log2(self.usual_weight)
            channels += [np.sign(weights) * sizes, sizes]
        for code in self.attributes:
            channels += _attribute_channels(code, dataset.event_columns[code.name])
        coded: Array = np.rint(np.column_stack(channels) * VALUE_UNIT).astype(np.int64)
        return coded


def _attribute_channels(code: ColumnCode, column: EventColumn) -> list[Array]:
    bins = code.encode_column(column)
    if code.edges is None:
        return [bins == place + 1 for place in range(min(len(code.words), _MAX_WORDS))]
    places = np.where(bins == MISSING, 0, (2.0 * bins - 1) / code.bins - 1)
    if code.edges and code.edges[0] <= 0:
        return [places, np.sign(np.nan_to_num(column.as_numbers))]
    return [places]
