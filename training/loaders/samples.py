"""Loaders of sequences: tensors `[steps, batch, ...]`."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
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
from spikeloom.conversion.sequence_builder import SequenceBuilder
from spikeloom.graphs.data import Data, SplitPart
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.sample_targets import Targets, read_classes, read_values
from spikeloom.graphs.samples import SampleData, are_spikes, as_numbers, in_fixed_point, numbered_samples
from spikeloom.graphs.settings import MAX_SNAPSHOTS, ReadingSettings
from spikeloom.graphs.source import FeatureTable
from spikeloom.graphs.splits import Split
from spikeloom.tasks.sequences import SequenceClassification, SequenceRegression
from spikeloom.training.loaders.loader import Loader

_BATCH_SIZE = 1_024
_MAX_BATCH_VALUES = 2**25
_BLOCK_VALUES = 2**20  # so many are looked at in float64 at a time
# Where no synapse rounds, fewer bits in the samples leave more for the weights.
_LEVELS = FEATURE_PEAK, 48, 20, 8, 3, 1
_MIN_GRID_LEVELS = 8
_USUAL_PEAKS = 4  # a sample is usual if its largest value is at most this many times the median sample's
_CALIBRATED_ON_TEST = "The number formats were calibrated on the samples that are scored."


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
        self._shape: tuple[int, ...] = (graph.channels,)

    def inputs(self, nodes: Array, epoch: int = 0) -> Tensor:
        return _sequences(self.source.features, nodes, self.steps, self._unit)

    def arguments(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "unit": self._unit, "graded": self._is_graded, "seed": self.seed}

    def start_conversion(self) -> tuple[Builder, Values]:
        builder = SequenceBuilder(self.steps, self._shape, self._unit, self.keeps_steps)
        return builder, builder.features(self.graph.channels, self._unit, self._is_graded, shape=self._shape)


class SampleLoader(SequenceLoader):
    """Gives `(samples, labels)`: tensors `[steps, batch, ...]` and `[batch]`. The samples are the run's test set.

    Args:
        samples: `[steps, samples, ...]`, as spikes or real values. They are not copied, so leave them unchanged.
        labels: Each sample's class: its number from 0 on, or its name.
        calibration: Other samples like them, which then decide the input's scale and the number formats.
        classes: The name of each of the model's outputs, in their order. Names in `labels` need them.
        targets: Real values in place of labels: `[samples, outputs]`, or `[steps, samples, outputs]`.
    """

    _divisor = 1.0  # a stored run has only the int8 values
    _is_trained_for = False

    def __init__(
        self,
        samples: Any,
        labels: Any = None,
        *,
        calibration: Any = None,
        classes: Sequence[Any] | None = None,
        targets: Any = None,
    ) -> None:
        self._parts = [_checked_samples(samples, "samples")]
        steps, count, *shape = self._parts[0].shape
        self._shape = tuple(shape)
        if calibration is not None:
            self._parts.append(_checked_samples(calibration, "calibration samples"))
            if (len(self._parts[1]), *self._parts[1].shape[2:]) != (steps, *shape):
                wanted = ", ".join(map(str, [steps, "samples", *shape]))
                raise InputError(f"calibration must be [{wanted}] like the samples, not {list(self._parts[1].shape)}")
        if targets is not None and not (labels is None and classes is None):
            raise InputError("give labels and classes for a classifier, or targets for real values, but not both")
        self._targets = read_classes(labels, classes, count) if targets is None else read_values(targets, steps, count)
        self._is_graded = not all(map(are_spikes, self._blocks()))
        self._store(self._natural_unit())

    def other_scales(self) -> Iterator[Self]:
        """Yield loaders with other scales. Each has its own int8 copy of the samples, so it is made on demand."""
        sample_peaks = np.concatenate([np.abs(block).max((0, 2)) for block in self._blocks()])
        of_usual_samples = sample_peaks[sample_peaks <= _USUAL_PEAKS * typical_size(sample_peaks)].max()
        typical = typical_size(np.array([typical_size(block) for block in self._blocks()]))
        sizes = (np.abs(block) for block in self._blocks())
        of_usual_values = max(size.max(where=size <= OUTLIER_RATIO * typical, initial=0) for size in sizes)
        peaks = sorted({sample_peaks.max(), of_usual_samples, of_usual_values}, reverse=True)
        tried = {self._unit}
        for levels, peak in itertools.product(_LEVELS if self._is_graded else (), peaks):
            if levels / peak not in tried and (levels / peak < self._unit or peak < peaks[0]):
                tried.add(levels / peak)
                loader = copy.copy(self)
                loader._store(float(levels / peak))
                yield loader

    def as_trained(self, unit: float, is_graded: bool) -> Self:
        """Return a loader with the input's scale that a model was quantized for. Its test samples decide nothing."""
        loader = copy.copy(self)
        loader._is_graded, loader._is_trained_for = is_graded, True
        loader._store(unit)
        return loader

    @classmethod
    def restore(cls, graph: Data, arguments: dict[str, Any]) -> Self:
        assert isinstance(graph, SampleData)
        loader = cls.__new__(cls)
        loader._divisor = loader._unit = arguments["unit"]
        loader._is_graded = arguments["graded"]
        loader._shape = tuple(arguments.get("shape", [graph.channels]))
        count = len(graph.split.test)
        loader._targets = Targets(graph.labels[:count], graph.classes, graph.description.get("targets") == "each step")
        values = np.broadcast_to(graph.whole.features, (graph.steps, len(graph.ids), graph.channels))
        loader._parts = [part for part in (values[:, :count], values[:, count:]) if part.size]
        loader._start(graph)
        return loader

    @property
    def calibration_nodes(self) -> Array:
        assert isinstance(self.graph, SampleData)
        return self.graph.calibration[: 0 if self._is_trained_for and len(self._parts) == 1 else None]

    def inputs(self, nodes: Array, epoch: int = 0) -> Tensor:
        values = torch.empty(self.steps, len(nodes), self.graph.channels, dtype=torch.float32)
        for part in self._parts:
            is_own = (nodes >= 0) & (nodes < part.shape[1])
            values[:, torch.from_numpy(is_own)] = _sequences(part, nodes[is_own], self.steps, self._divisor)
            nodes = nodes - part.shape[1]
        return values.reshape(self.steps, len(nodes), *self._shape)

    def labels(self, nodes: Array) -> Tensor:
        labels = super().labels(nodes)
        return labels.unflatten(1, (self.steps, -1)).transpose(0, 1) if self.keeps_steps else labels

    def arguments(self) -> dict[str, Any]:
        return {"unit": self._unit, "graded": self._is_graded} | (
            {"shape": list(self._shape)} if len(self._shape) > 1 else {}
        )

    def _natural_unit(self) -> float:
        """Return the scale at which counts or other evenly spaced levels are exact, or else the finest one."""
        if not self._is_graded:
            return 1.0
        peak = max(float(np.abs(block).max()) for block in self._blocks()) or 1.0
        levels = np.zeros(1)
        for block in self._blocks():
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
        steps = max(len(_distinct_steps(part)) for part in self._parts)
        features = np.empty((steps, sum(part.shape[1] for part in self._parts), math.prod(self._shape)), np.int8)
        done = clipped = 0
        for block in (block for part in self._parts for block in _blocks(part, self._divisor)):
            if not self._is_graded and not are_spikes(block):
                basis = "the model was quantized for" if self._is_trained_for else "the calibration samples hold only"
                raise InputError(f"the samples hold values other than 0 and 1, but {basis} spikes")
            features[:, done : done + block.shape[1]], beyond = in_fixed_point(block, unit)
            done, clipped = done + block.shape[1], clipped + beyond
        data = _as_data(features, len(self._parts[0]), self._parts[0].shape[1], self._targets, self._is_graded)
        cut = [f"{clipped:,} outlying values of the samples were cut off at ±{FEATURE_PEAK / unit:.3g}"] * bool(clipped)
        if self._is_trained_for or len(self._parts) > 1:
            self._start(data.with_messages(warnings=[f"{text}, where the input's scale ends" for text in cut]))
        else:
            self._start(data.with_messages([_CALIBRATED_ON_TEST, *(f"{text}." for text in cut)]))

    def _blocks(self) -> Iterator[Array]:
        """Yield the samples that decide the input's scale."""
        return _blocks(self._parts[-1], self._divisor)

    def _start(self, data: SampleData) -> None:
        batch_size = min(_BATCH_SIZE, max(_MAX_BATCH_VALUES // (data.steps * data.channels), 1))
        Loader.__init__(self, data, "test", batch_size, seed=0)
        self.steps = data.steps
        self.keeps_steps = self._targets.each_step


def _sequences(tables: Array, chosen: Array, steps: int, divisor: float) -> Tensor:
    """Return float32 `[steps, chosen, channels]`. A lone table serves every step."""
    values = np.empty((steps, len(chosen), *tables.shape[2:]), np.float32)
    for step in range(steps):
        values[step] = tables[min(step, len(tables) - 1), chosen].astype(np.float64) / divisor
    return torch.from_numpy(values).flatten(2)


def _distinct_steps(values: Array) -> Array:
    """Return only the first step of samples that are held still by `expand` or `broadcast_to`."""
    return values if values.strides[0] else values[:1]


def _blocks(samples: Array, divisor: float = 1.0) -> Iterator[Array]:
    """Yield a few samples at a time: their distinct steps, as float64 `[steps, samples, channels]`."""
    values = _distinct_steps(samples)
    size = max(_BLOCK_VALUES // values[:, 0].size, 1)
    for start in range(0, values.shape[1], size):
        block = values[:, start : start + size].astype(np.float64) / divisor
        yield block.reshape(*block.shape[:2], -1)


def _as_data(features: Array, steps: int, count: int, targets: Targets, is_graded: bool) -> SampleData:
    """Wrap int8 samples, of which the first `count` are tested. Classes with no names are left for the model."""
    rows, apart = targets.rows, features.shape[1] - count
    are_values = rows.dtype.kind == "f"
    description: Any = {
        "kind": SampleData.kind,
        "example": SampleData.noun,
        "samples": count,
        "steps": steps,
        "labelled": len(rows),
        "features": f"{features.shape[2]} channels of {'values' if is_graded else 'spikes'}",
        **({"calibration_samples": apart} if apart else {}),
        **({"targets": "each step" if targets.each_step else "each sample", "classes": 0} if are_values else {}),
    }
    return SampleData(
        table=numbered_samples(features, steps),
        labels=np.concatenate([rows, np.full((apart if len(rows) else 0, *rows.shape[1:]), -1, rows.dtype)]),
        classes=targets.names,
        split=Split(np.arange(0), np.arange(0), np.arange(count)),
        settings=ReadingSettings.from_json(
            {"task": (SequenceRegression if are_values else SequenceClassification).name}
        ),
        description=description,
    )


def _checked_samples(samples: Any, name: str) -> Array:
    values = as_numbers(samples, name)
    if values.ndim < 3 or not values.size or len(values) > MAX_SNAPSHOTS:
        raise InputError(
            f"{name} must be [steps, samples, channels] with up to {MAX_SNAPSHOTS:,} steps, not {list(values.shape)}"
        )
    if not all(np.isfinite(block).all() for block in _blocks(values)):
        raise InputError(f"{name} hold NaN or infinite values")
    return values
