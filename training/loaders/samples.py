"""Sequences with no graph. A run keeps them as the nodes of a graph that has no edges."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.outliers import OUTLIER_RATIO, typical_size
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.conversion.stand_ins import Values
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.settings import MAX_SNAPSHOTS
from spikeloom.graphs.source import Source
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import edgeless_graph
from spikeloom.training.loaders.loader import Loader

_BATCH_SIZE = 1_024
_MAX_BATCH_VALUES = 2**25
_BLOCK_VALUES = 2**21  # so many are looked at in float64 at a time
_COARSER = 6  # where no synapse rounds, fewer bits in the samples leave more for the weights
_USUAL_PEAKS = 4  # a sample is usual if its largest value is at most this many times the median sample's


class SampleLoader(Loader):
    """Gives `(samples, labels)`: tensors `[steps, batch, channels]` and `[batch]`.

    The samples decide the number formats, and stand in for a run's test nodes.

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
        self._store(peak=max(float(np.abs(block).max()) for _, block in self._blocks()))

    def other_scales(self) -> Iterator[Self]:
        """Each has its own int8 copy of the samples, so it is made only when it is asked for."""
        sample_peaks = np.concatenate([np.abs(block).max((0, 2)) for _, block in self._blocks()])
        of_usual_samples = sample_peaks[sample_peaks <= _USUAL_PEAKS * typical_size(sample_peaks)].max()
        typical = typical_size(np.array([typical_size(block) for _, block in self._blocks()]))
        sizes = (np.abs(block) for _, block in self._blocks())
        of_usual_values = max(size.max(where=size <= OUTLIER_RATIO * typical, initial=0) for size in sizes)
        peaks = sorted({sample_peaks.max(), of_usual_samples, of_usual_values}, reverse=True)
        for peak in peaks[1:] + [_COARSER * peak for peak in peaks if self._is_graded]:
            loader = copy.copy(self)
            loader._store(float(peak))
            yield loader

    @classmethod
    def restore(cls, graph: Graph, arguments: dict[str, Any]) -> Self:
        loader = cls.__new__(cls)
        loader._unit = arguments["unit"]
        loader._is_graded = arguments["graded"]
        loader._labels = graph.labels
        loader._values = np.broadcast_to(graph.whole.features, (graph.snapshots, len(graph.ids), graph.channels))
        loader._divisor = loader._unit
        loader._start(graph)
        return loader

    @property
    def calibration_nodes(self) -> Array:
        return self.graph.split.test

    def inputs(self, nodes: Array, epoch: int = 0) -> Tensor:
        values = np.empty((len(self._values), len(nodes), self.graph.channels), np.float32)
        for step, table in enumerate(self._values):
            values[step] = table[nodes].astype(np.float64) / self._divisor
        return torch.from_numpy(values)

    def arguments(self) -> dict[str, Any]:
        return {"unit": self._unit, "graded": self._is_graded}

    def start_conversion(self) -> tuple[Builder, Values]:
        builder = Builder(TreeGather(len(self._values), (), history_share=1.0, walk=False, seed=0))
        return builder, builder.features(self.graph.channels, self._unit, self._is_graded)

    def _store(self, peak: float) -> None:
        """As int8, in which `peak` is the largest size."""
        self._unit = FEATURE_PEAK / peak if self._is_graded else 1.0
        features = np.empty(_distinct_steps(self._values).shape, np.int8)
        outliers = 0
        for place, block in self._blocks():
            features[:, place] = np.rint(block.clip(-peak, peak) * self._unit)
            outliers += int(np.count_nonzero(np.abs(block) > peak))
        graph = _as_graph(features, len(self._values), self._labels, self._is_graded)
        if outliers:
            graph.record["data"]["notes"].append(
                f"{outliers:,} outlying values of the samples were cut off at ±{peak:.3g}."
            )
        self._start(graph)

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        """A few samples at a time: their place, and their distinct steps in float64."""
        values = _distinct_steps(self._values)
        size = max(_BLOCK_VALUES // values[:, 0].size, 1)
        for start in range(0, values.shape[1], size):
            yield slice(start, start + size), values[:, start : start + size].astype(np.float64) / self._divisor

    def _start(self, graph: Graph) -> None:
        batch_size = min(_BATCH_SIZE, max(_MAX_BATCH_VALUES // (graph.snapshots * graph.channels), 1))
        Loader.__init__(self, graph, "test", batch_size, seed=0)


def _distinct_steps(values: Array) -> Array:
    """Only the first step of samples that are held still by `expand` or `broadcast_to`."""
    return values if values.strides[0] else values[:1]


def _as_graph(features: Array, steps: int, labels: Array, is_graded: bool) -> Graph:
    """Its classes are left for the model to decide."""
    _, count, channels = features.shape
    source = Source(edgeless_graph(tuple(map(str, range(count))), steps, None, False), features)
    everyone = np.arange(count)
    data = {
        "nodes": count,
        "events": 0,
        "snapshots": steps,
        "labelled": len(labels),
        "features": f"{channels} channels of {'values' if is_graded else 'spikes'}",
        "warnings": [],
        "notes": ["The number formats were calibrated on the samples that are scored."],
    }
    record = {"settings": {}, "data": data, "timeline": None}
    return Graph(labels, (), Split(everyone[:0], everyone[:0], everyone), source, source, record)


def as_numbers(values: Any, name: str) -> Array:
    """An array or a tensor of real numbers is not copied."""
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
