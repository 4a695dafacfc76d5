"""Node features as the network reads them: int8, `[1 or snapshots, nodes, dimensions]`."""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from spikeloom.base.arrays import Array
from spikeloom.base.mapping import is_large, scratch_zeros
from spikeloom.base.memory import require_memory
from spikeloom.base.threads import parallel_map
from spikeloom.graphs.dataset import NodeFeatures

FEATURE_UNIT = 32
"""The integer that stands for 1.0, so int8 spans about four standard deviations each way."""

FEATURE_PEAK = 127
ROWS_AT_ONCE = 32_768


def cache_folder() -> Path:
    return Path(os.environ.get("SPIKELOOM_CACHE") or platformdirs.user_cache_dir("spikeloom"))


def allocate_features(snapshots: int, nodes: int, dimensions: int) -> Array:
    """Return zeros, which lie on the cache folder's disk if they are large."""
    shape = snapshots, nodes, dimensions
    if is_large(shape):
        return scratch_zeros(cache_folder(), shape)
    purpose = f"features for {snapshots:,} snapshots of {nodes:,} nodes in {dimensions:,} dimensions"
    require_memory(math.prod(shape), purpose, "use fewer snapshots or fewer dimensions")
    return np.zeros(shape, np.int8)


def with_blank_rows(features: Array, nodes: int) -> Array:
    """Return a copy that has room for `nodes`."""
    extended = allocate_features(len(features), nodes, features.shape[2])
    list(parallel_map(lambda pair: np.copyto(*pair), zip(extended[:, : features.shape[1]], features, strict=True)))
    return extended


def quantize_features(values: Array) -> Array:
    quantized: Array = np.clip(np.rint(values * FEATURE_UNIT), -FEATURE_PEAK, FEATURE_PEAK).astype(np.int8)
    return quantized


def encoded_features(features: Array, threshold: int, removed: tuple[int, ...] = ()) -> Array:
    """Encode features as on and off spikes, and leave out the `removed` channels.

    A threshold doubles the channels: the first half fire at `threshold` and above, and the second at `-threshold` and
    below. Of those channels, the `removed` ones are left out.
    """
    snapshots, nodes, dimensions = features.shape
    encoded = allocate_features(snapshots, nodes, (2 * dimensions if threshold else dimensions) - len(removed))
    for step, first in itertools.product(range(snapshots), range(0, nodes, ROWS_AT_ONCE)):
        rows = step, slice(first, first + ROWS_AT_ONCE)
        values = features[rows]
        if threshold:
            values = np.hstack([values >= threshold, values <= -threshold])
        encoded[rows] = np.delete(values, removed, 1) if removed else values
    return encoded


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """How the user's columns were brought to unit size: `(value - offset) / spread`.

    `offset` and `spread` are `[dimensions]`, or `[snapshots, dimensions]` where each snapshot has its own.
    With `by_row`, each row was instead divided by its largest value.
    """

    offset: Array
    spread: Array
    names: tuple[str, ...]
    by_row: bool = False

    @property
    def channels(self) -> int:
        return int(self.offset.shape[-1])

    def standardise(self, values: Array, step: int = -1) -> Array:
        """Bring values to unit size.

        `values` are `[nodes, dimensions]`, of the snapshot `step`, which may count from the end.
        """
        offsets, spreads = np.atleast_2d(self.offset, self.spread)
        row = int(np.clip(step, -len(offsets), len(offsets) - 1))
        scaled: Array = (values - offsets[row]) / spreads[row]
        return scaled

    def apply(self, features: NodeFeatures) -> tuple[Array, float]:
        """Return the int8 features, and the share of non-zero values that had to be clipped."""
        quantized = allocate_features(*features.shape)
        clipped = 0
        for step, nodes, values in _blocks(features, features.known):
            scaled = self.standardise(values, step)
            clipped += int(np.count_nonzero(np.abs(scaled) * FEATURE_UNIT > FEATURE_PEAK + 0.5))
            quantized[step, nodes] = quantize_features(scaled)
        return quantized, clipped / max(int(np.count_nonzero(quantized)), 1)


def _blocks(features: NodeFeatures, chosen: Array) -> Iterator[tuple[int, Array, Array]]:
    """Yield a step, some of the `chosen` nodes, and their values."""
    nodes = np.flatnonzero(chosen)
    for step in range(features.shape[0]):
        for some in np.split(nodes, range(ROWS_AT_ONCE, len(nodes), ROWS_AT_ONCE)):
            yield step, some, features.take(step, some)


def fit_scaling(features: NodeFeatures, visible: Array) -> FeatureScaling:
    """Standardise each column over the `visible` nodes. A mostly zero column is only scaled, and stays sparse."""
    rows = features.known & visible
    count = max(int(rows.sum()) * features.shape[0], 1)
    mean = sum(values.sum(0, np.float64) for *_, values in _blocks(features, rows)) / count
    nonzero = sum(np.count_nonzero(values, 0) for *_, values in _blocks(features, rows))
    is_sparse = 2 * nonzero < count
    offset = np.where(is_sparse, 0.0, mean)
    squares = sum(np.square(values - offset).sum(0) for *_, values in _blocks(features, rows))
    spread = np.sqrt(squares / np.where(is_sparse, np.maximum(nonzero, 1), count))
    is_constant = spread <= 1e-12 * np.abs(offset)
    if (is_constant & (spread > 0)).any():  # the mean's rounding, or a small spread of large values
        is_constant &= _ranges(features, rows) <= 1e-15 * np.abs(offset)
    return FeatureScaling(offset, np.where(is_constant, 1.0, spread), features.names)


def fit_snapshot_scaling(features: NodeFeatures, visible: Array) -> FeatureScaling:
    """Standardise each snapshot of the `visible` nodes as one flat vector, as SpikeNet's authors do with a .npy."""
    rows = features.known & visible
    steps, _, dimensions = features.shape
    count = max(int(rows.sum()) * dimensions, 1)
    means = np.zeros(steps)
    for step, _, values in _blocks(features, rows):
        means[step] += values.sum(dtype=np.float64) / count
    variances = np.zeros(steps)
    for step, _, values in _blocks(features, rows):
        variances[step] += np.square(values.astype(np.float64) - means[step]).sum() / count
    spreads = np.sqrt(variances)
    spreads[spreads <= 1e-14 * np.abs(means)] = 1.0
    columns = np.ones(dimensions)
    return FeatureScaling(np.outer(means, columns), np.outer(spreads, columns), features.names)


def _ranges(features: NodeFeatures, rows: Array) -> Array:
    extremes = [(values.min(0), values.max(0)) for *_, values in _blocks(features, rows)]
    return np.asarray(np.ptp(np.concatenate(extremes), axis=0))
