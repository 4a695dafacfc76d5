"""Samples: independent sequences of input, such as spike trains or recordings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.data import Data, StoredData
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.source import FeatureTable

_VALUES_AT_ONCE = 2**16  # which stay in the cache


def numbered_samples(features: Array, steps: int) -> FeatureTable:
    """Wrap int8 `[1 or steps, samples, channels]`. A sample's id is its number."""
    return FeatureTable(tuple(map(str, range(features.shape[1]))), features, steps)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampleData(Data):
    """Sequences of equal length, which a `SampleLoader` makes. Any to calibrate on follow the test samples."""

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

    @property
    def calibration(self) -> Array:
        """The samples that decide the number formats: those kept for that, or else the test samples."""
        apart = np.arange(len(self.split.test), len(self.ids))
        return apart if len(apart) else self.split.test

    def save(self) -> StoredData:
        return StoredData({"steps": self.steps}, {}, {"values": self.table.features})

    @classmethod
    def load(cls, stored: StoredData, **fields: Any) -> Self:
        return cls(table=numbered_samples(stored.features["values"], stored.content["steps"]), **fields)

    def read_later(self, source: Any, options: Mapping[str, Any]) -> Any:
        raise InputError("this run holds a sequence model, which reads samples and not a graph")


def as_array(values: Any, name: str) -> Array:
    """Return an array, a tensor or a .npy file as an array, with no copy. A file is mapped into memory."""
    if hasattr(values, "detach"):  # a tensor, known without importing PyTorch
        values = (values.float() if "bfloat16" in str(values.dtype) else values).detach().cpu()
    try:
        if isinstance(values, str | os.PathLike):
            return np.lib.format.open_memmap(Path(values).expanduser(), "r")
        return np.asarray(values)
    except (OSError, TypeError, ValueError, EOFError) as error:
        source = f"{values}: " if isinstance(values, str | os.PathLike) else ""
        raise InputError(f"{source}{name} must be an array, or a .npy file of one: {error}") from error


def as_numbers(values: Any, name: str) -> Array:
    """Convert to an array of real numbers. One that holds them already is not copied."""
    array = as_array(values, name)
    try:
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def are_spikes(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def in_fixed_point(values: Array, unit: float) -> tuple[Array, int]:
    """Return values as int8, in which `unit` stands for 1.0, and how many of them had to be cut off."""
    integers, clipped = np.empty(values.shape, np.int8), 0
    rows = max(_VALUES_AT_ONCE * len(values) // max(values.size, 1), 1)
    for first in range(0, len(values), rows):
        some = np.multiply(values[first : first + rows], unit, dtype=np.float64)
        np.rint(some, out=some)
        if max(some.max(initial=0), -some.min(initial=0)) > FEATURE_PEAK:
            clipped += int(np.count_nonzero(np.abs(some) > FEATURE_PEAK))
            some.clip(-FEATURE_PEAK, FEATURE_PEAK, out=some)
        integers[first : first + rows] = some
    return integers, clipped
