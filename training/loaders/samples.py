"""Loaders of sequences: tensors `[steps, batch, channels]`."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.units import plural
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.outliers import OUTLIER_RATIO, typical_size
from spikeloom.conversion.proxies import Values
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.data import Data, SplitPart
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.samples import SampleData, numbered_samples
from spikeloom.graphs.settings import MAX_SNAPSHOTS, ReadingSettings
from spikeloom.graphs.source import FeatureTable
from spikeloom.graphs.splits import Split
from spikeloom.tasks.sequences import SequenceClassification
from spikeloom.training.loaders.loader import Loader

_BATCH_SIZE = 1_024
_MAX_BATCH_VALUES = 2**25
_BLOCK_VALUES = 2**21  # so many are looked at in float64 at a time
# Where no synapse rounds, fewer bits in the samples leave more for the weights.
_LEVELS = FEATURE_PEAK, 48, 20, 8, 3, 1
_MIN_GRID_LEVELS = 8
_USUAL_PEAKS = 4  # a sample is usual if its largest value is at most this many times the median sample's


class SequenceLoader(Loader):
    """Gives `(sequences, labels)` for any data whose inputs are a `FeatureTable`.

    Args:
        part: `train`, `validation`, `test` or `all`.
        unit: The integer that stands for 1.0 in the table.
        graded: Whether the table holds values. Otherwise it holds only 0 and 1.
    """

    def __init__(
        self,
        graph: Data,
        part: SplitPart = "train",
        *,
        batch_size: int = 32,
        unit: float = 1.0,
        graded: bool = True,
        seed: int = 0,
    ) -> None:
        if not isinstance(graph.whole, FeatureTable):
            raise InputError(f"a SequenceLoader reads a FeatureTable, which {plural(graph.noun)} do not have")
        super().__init__(graph, part, batch_size, seed)
        self.steps = graph.whole.steps
        self._unit = unit
        self._is_graded = graded

    def inputs(self, nodes: Array, epoch: int = 0) -> Tensor:
        return _sequences(self.source.features, nodes, self.steps, self._unit)

    def arguments(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "unit": self._unit, "graded": self._is_graded, "seed": self.seed}

    def start_conversion(self) -> tuple[Builder, Values]:
        builder = Builder(TreeGather(self.steps, (), history_share=1.0, walk=False, seed=0))
        return builder, builder.features(self.graph.channels, self._unit, self._is_graded)


class SampleLoader(SequenceLoader):
    """Gives `(samples, labels)`: tensors `[steps, batch, channels]` and `[batch]`.

    The samples decide the number formats, and are the run's test set.

    Args:
        samples: `[steps, samples, channels]`, as spikes or real values. They are not copied, so leave them unchanged.
        labels: Each sample's class, counted from 0.
    """

    _divisor = 1.0  # a stored run has only the int8 values

    def __init__(self, samples: Any, labels: Any = None) -> None:
        self._values = _checked_samples(samples)
        if not all(np.isfinite(block).all() for _, block in self._blocks()):
            raise InputError("samples hold NaN or infinite values")
        self._is_graded = not all(((block == 0) | (block == 1)).all() for _, block in self._blocks())
        self._labels = _checked_labels(labels, self._values.shape[1])
        self._store(self._natural_unit())

    def other_scales(self) -> Iterator[Self]:
        """Yield loaders with other scales. Each has its own int8 copy of the samples, so it is made on demand."""
        sample_peaks = np.concatenate([np.abs(block).max((0, 2)) for _, block in self._blocks()])
        of_usual_samples = sample_peaks[sample_peaks <= _USUAL_PEAKS * typical_size(sample_peaks)].max()
        typical = typical_size(np.array([typical_size(block) for _, block in self._blocks()]))
        sizes = (np.abs(block) for _, block in self._blocks())
        of_usual_values = max(size.max(where=size <= OUTLIER_RATIO * typical, initial=0) for size in sizes)
        peaks = sorted({sample_peaks.max(), of_usual_samples, of_usual_values}, reverse=True)
        tried = {self._unit}
        for levels, peak in itertools.product(_LEVELS if self._is_graded else (), peaks):
            if levels / peak not in tried and (levels / peak < self._unit or peak < peaks[0]):
                tried.add(levels / peak)
                loader = copy.copy(self)
                loader._store(float(levels / peak))
                yield loader

    @classmethod
    def restore(cls, graph: Data, arguments: dict[str, Any]) -> Self:
        loader = cls.__new__(cls)
        loader._unit = arguments["unit"]
        loader._is_graded = arguments["graded"]
        loader._labels = graph.labels
        assert isinstance(graph, SampleData)
        loader._values = np.broadcast_to(graph.whole.features, (graph.steps, len(graph.ids), graph.channels))
        loader._divisor = loader._unit
        loader._start(graph)
        return loader

    @property
    def calibration_nodes(self) -> Array:
        return self.graph.split.test

    def inputs(self, nodes: Array, epoch: int = 0) -> Tensor:
        return _sequences(self._values, nodes, self.steps, self._divisor)

    def arguments(self) -> dict[str, Any]:
        return {"unit": self._unit, "graded": self._is_graded}

    def _natural_unit(self) -> float:
        """Return the scale at which counts or other evenly spaced levels are exact, or else the finest one."""
        if not self._is_graded:
            return 1.0
        peak = max(float(np.abs(block).max()) for _, block in self._blocks())
        levels = np.zeros(1)
        for _, block in self._blocks():
            for values in block:  # a step at a time, which takes little memory
                if len(levels := np.union1d(levels, values)) > 2 * FEATURE_PEAK:
                    return FEATURE_PEAK / peak
        for step in (1.0, *([np.diff(levels).min()] if len(levels) >= _MIN_GRID_LEVELS else [])):
            is_exact = np.allclose(levels / step, np.rint(levels / step), rtol=0, atol=1e-4)
            if is_exact and peak <= FEATURE_PEAK * step and len(levels) > 2:
                return float(1 / step)
        return FEATURE_PEAK / peak

    def _store(self, unit: float) -> None:
        """Store the samples as int8, in which `unit` stands for 1.0."""
        self._unit = unit
        peak = FEATURE_PEAK / unit * (1 + 1e-9)
        features = np.empty(_distinct_steps(self._values).shape, np.int8)
        outliers = 0
        for place, block in self._blocks():
            features[:, place] = np.rint(block.clip(-peak, peak) * self._unit)
            outliers += int(np.count_nonzero(np.abs(block) > peak))
        data = _as_data(features, len(self._values), self._labels, self._is_graded)
        note = f"{outliers:,} outlying values of the samples were cut off at ±{peak:.3g}."
        self._start(data.with_messages([note] if outliers else []))

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield a few samples at a time: their place, and their distinct steps in float64."""
        values = _distinct_steps(self._values)
        size = max(_BLOCK_VALUES // values[:, 0].size, 1)
        for start in range(0, values.shape[1], size):
            yield slice(start, start + size), values[:, start : start + size].astype(np.float64) / self._divisor

    def _start(self, data: SampleData) -> None:
        batch_size = min(_BATCH_SIZE, max(_MAX_BATCH_VALUES // (data.steps * data.channels), 1))
        super().__init__(data, "test", batch_size=batch_size, unit=self._unit, graded=self._is_graded)


def _sequences(tables: Array, chosen: Array, steps: int, divisor: float) -> Tensor:
    """Return float32 `[steps, chosen, channels]`. A lone table serves every step."""
    values = np.empty((steps, len(chosen), tables.shape[2]), np.float32)
    for step in range(steps):
        values[step] = tables[min(step, len(tables) - 1), chosen].astype(np.float64) / divisor
    return torch.from_numpy(values)


def _distinct_steps(values: Array) -> Array:
    """Return only the first step of samples that are held still by `expand` or `broadcast_to`."""
    return values if values.strides[0] else values[:1]


def _as_data(features: Array, steps: int, labels: Array, is_graded: bool) -> SampleData:
    """Wrap int8 samples. Their classes are left for the model to decide."""
    _, count, channels = features.shape
    everyone = np.arange(count)
    return SampleData(
        table=numbered_samples(features, steps),
        labels=labels,
        classes=(),
        split=Split(everyone[:0], everyone[:0], everyone),
        settings=ReadingSettings.from_json({"task": SequenceClassification.name}),
        description={
            "kind": SampleData.kind,
            "example": SampleData.noun,
            "samples": count,
            "steps": steps,
            "labelled": len(labels),
            "features": f"{channels} channels of {'values' if is_graded else 'spikes'}",
        },
        notes=("The number formats were calibrated on the samples that are scored.",),
    )


def as_numbers(values: Any, name: str) -> Array:
    """Convert to an array. An array or a tensor of real numbers is not copied."""
    if isinstance(values, Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def _checked_samples(samples: Any) -> Array:
    values = as_numbers(samples, "samples")
    if values.ndim != 3 or not values.size or len(values) > MAX_SNAPSHOTS:
        raise InputError(
            f"samples must be [steps, samples, channels] with up to {MAX_SNAPSHOTS:,} steps, not {list(values.shape)}"
        )
    return values


def _checked_labels(labels: Any, count: int) -> Array:
    if labels is None:
        return np.zeros(0, np.int32)
    values = as_numbers(labels, "labels").astype(np.float64)
    are_classes = (values >= 0) & (values < 2**31) & (values == np.rint(values))
    if values.shape != (count,) or not are_classes.all():
        raise InputError(f"labels must be {count:,} whole numbers from 0 on, one for each sample")
    return values.astype(np.int32)
