"""Samples: independent sequences of input, such as spike trains or recordings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.data import Data, StoredData
from spikeloom.graphs.source import FeatureTable


def numbered_samples(features: Array, steps: int) -> FeatureTable:
    """Wrap int8 `[1 or steps, samples, channels]`. A sample's id is its number."""
    return FeatureTable(tuple(map(str, range(features.shape[1]))), features, steps)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampleData(Data):
    """Sequences of equal length, which a `SampleLoader` makes from an array. All of them are test samples."""

    kind = "samples"
    noun = "sample"

    table: FeatureTable

    @property
    def whole(self) -> FeatureTable:
        return self.table

    @property
    def steps(self) -> int:
        return self.table.steps

    snapshots = steps  # the name under which `TrainedRun.graph` documents the number of time steps

    def save(self) -> StoredData:
        return StoredData({"steps": self.steps}, {}, {"values": self.table.features})

    @classmethod
    def load(cls, stored: StoredData, **fields: Any) -> Self:
        return cls(table=numbered_samples(stored.features["values"], stored.content["steps"]), **fields)

    def read_later(self, source: Any, options: Mapping[str, Any]) -> Any:
        raise InputError("this run holds a sequence model, which reads samples and not a graph")
