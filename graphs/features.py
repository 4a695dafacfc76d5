"""Node features as the network reads them: int8, `[1 or snapshots, nodes, dimensions]`."""

from dataclasses import dataclass

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.base.threads import thread_count
from spikeloom.graphs.dataset import NodeFeatures

FEATURE_UNIT = 32
"""The integer that stands for 1.0, so int8 spans about four standard deviations each way."""

FEATURE_PEAK = 127


def allocate_features(snapshots: int, nodes: int, dimensions: int) -> Array:
    require_memory(
        # Saving makes a second copy, and each thread holds a snapshot in floats, several times.
        nodes * dimensions * (2 * snapshots + 20 * min(thread_count(), snapshots)),
        f"features for {snapshots:,} snapshots of {nodes:,} nodes in {dimensions:,} dimensions",
        "use fewer snapshots or fewer dimensions",
    )
    return np.zeros((snapshots, nodes, dimensions), np.int8)


def quantize_features(values: Array) -> Array:
    quantized: Array = np.clip(np.rint(values * FEATURE_UNIT), -FEATURE_PEAK, FEATURE_PEAK).astype(np.int8)
    return quantized


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """How the user's columns were brought to unit size: `(value - offset) / spread`.

    With `by_row`, each row was instead divided by its largest value.
    """

    offset: Array
    spread: Array
    names: tuple[str, ...]
    by_row: bool = False

    def apply(self, features: NodeFeatures) -> tuple[Array, float]:
        """The int8 features, and the share of non-zero values that had to be clipped."""
        quantized = allocate_features(*features.values.shape)
        clipped = 0
        for step, values in enumerate(features.values):
            scaled = (values[features.known] - self.offset) / self.spread
            clipped += int(np.count_nonzero(np.abs(scaled) * FEATURE_UNIT > FEATURE_PEAK + 0.5))
            quantized[step, features.known] = quantize_features(scaled)
        return quantized, clipped / max(int(np.count_nonzero(quantized)), 1)


def fit_scaling(features: NodeFeatures, visible: Array) -> FeatureScaling:
    """Standardise each column over the `visible` nodes. A mostly zero column is only scaled, and stays sparse."""
    rows = features.known & visible
    count = max(int(rows.sum()) * len(features.values), 1)
    mean = sum(values[rows].sum(0, np.float64) for values in features.values) / count
    nonzero = sum(np.count_nonzero(values[rows], 0) for values in features.values)
    is_sparse = 2 * nonzero < count
    offset = np.where(is_sparse, 0.0, mean)
    squares = sum(np.square(values[rows] - offset).sum(0) for values in features.values)
    spread = np.sqrt(squares / np.where(is_sparse, np.maximum(nonzero, 1), count))
    is_constant = spread <= 1e-12 * np.abs(offset)
    return FeatureScaling(offset, np.where(is_constant, 1.0, spread), features.names)
