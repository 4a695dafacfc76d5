"""Sequences with no graph. A run keeps them as the nodes of a graph that has no edges."""

import copy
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
_COARSER = 6  # where no synapse rounds, fewer bits in the samples leave more for the weights
_USUAL_PEAKS = 4  # a sample is usual if its largest value is at most this many times the median sample's


class SampleLoader(Loader):
    """Gives `(samples, labels)`: tensors `[steps, batch, channels]` and `[batch]`.

    The samples decide the number formats, and stand in for a run's test nodes.

    Args:
        samples: `[steps, samples, channels]`, as spikes or real values.
        labels: Each sample's class, counted from 0.
    """

    def __init__(self, samples: Any, labels: Any = None) -> None:
        self._values = _checked_samples(samples)
        self._is_graded = not np.isin(self._values, (0, 1)).all()
        self._labels = _checked_labels(labels, self._values.shape[1])
        self._store(peak=float(np.abs(self._values).max()))

    def other_scales(self) -> list[Self]:
        sizes = np.abs(self._values)
        sample_peaks = sizes.max((0, 2))
        of_usual_samples = sample_peaks[sample_peaks <= _USUAL_PEAKS * typical_size(sample_peaks)].max()
        of_usual_values = sizes[sizes <= OUTLIER_RATIO * typical_size(sizes)].max()
        peaks = sorted({sizes.max(), of_usual_samples, of_usual_values}, reverse=True)
        loaders = []
        for peak in peaks[1:] + [_COARSER * peak for peak in peaks if self._is_graded]:
            loaders.append(copy.copy(self))
            loaders[-1]._store(float(peak))
        return loaders

    @classmethod
    def restore(cls, graph: Graph, arguments: dict[str, Any]) -> Self:
        loader = cls.__new__(cls)
        loader._unit = arguments["unit"]
        loader._is_graded = arguments["graded"]
        loader._labels = graph.labels
        loader._values = graph.whole.features / loader._unit
        Loader.__init__(loader, graph, "test", _BATCH_SIZE, seed=0)
        return loader

    @property
    def calibration_nodes(self) -> Array:
        return self.graph.split.test

    def inputs(self, nodes: Array, epoch: int = 0) -> Tensor:
        return torch.from_numpy(self._values[:, nodes]).float()

    def arguments(self) -> dict[str, Any]:
        return {"unit": self._unit, "graded": self._is_graded}

    def start_conversion(self) -> tuple[Builder, Values]:
        builder = Builder(TreeGather(len(self._values), (), history_share=1.0, walk=False, seed=0))
        return builder, builder.features(self.graph.channels, self._unit, self._is_graded)

    def _store(self, peak: float) -> None:
        """As int8, in which `peak` is the largest size."""
        self._unit = FEATURE_PEAK / peak if self._is_graded else 1.0
        features = np.rint(self._values.clip(-peak, peak) * self._unit).astype(np.int8, order="C")
        graph = _as_graph(features, self._labels, self._is_graded)
        if outliers := np.count_nonzero(np.abs(self._values) > peak):
            graph.record["data"]["notes"].append(
                f"{outliers:,} outlying values of the samples were cut off at ±{peak:.3g}."
            )
        Loader.__init__(self, graph, "test", _BATCH_SIZE, seed=0)


def _as_graph(features: Array, labels: Array, is_graded: bool) -> Graph:
    """Its classes are left for the model to decide."""
    steps, count, channels = features.shape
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
    if isinstance(values, Tensor):
        values = values.detach().cpu().double().numpy()
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error


def _checked_samples(samples: Any) -> Array:
    values = as_numbers(samples, "samples")
    if values.ndim != 3 or not values.size or len(values) > MAX_SNAPSHOTS:
        raise InputError(
            f"samples must be [steps, samples, channels] with up to {MAX_SNAPSHOTS:,} steps, not {list(values.shape)}"
        )
    if not np.isfinite(values).all():
        raise InputError("samples hold NaN or infinite values")
    return values


def _checked_labels(labels: Any, count: int) -> Array:
    if labels is None:
        return np.zeros(0, np.int32)
    values = as_numbers(labels, "labels")
    are_classes = (values >= 0) & (values < 2**31) & (values == np.rint(values))
    if values.shape != (count,) or not are_classes.all():
        raise InputError(f"labels must be {count:,} whole numbers from 0 on, one for each sample")
    return values.astype(np.int32)
