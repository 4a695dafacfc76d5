"""Rotating one snapshot's node vectors onto another's (orthogonal Procrustes), so that their dimensions agree."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.graphs.features import FEATURE_UNIT, ROWS_AT_ONCE, quantize_features

SAMPLED_ROWS = 32
"""The rows for each dimension from which a covariance is estimated."""

_PULL_TO_IDENTITY = 1e-6  # decides the directions that the vectors do not span
_FOR_A_ROTATION = 12  # times the cube of the dimensions: a singular value decomposition, and one product


def sampled_rows(keys: Array, dimensions: int) -> Array | slice:
    """Choose rows by the nodes' random keys, so that their order does not matter."""
    count = SAMPLED_ROWS * dimensions
    return keys <= np.partition(keys, count)[count] if len(keys) > count else slice(None)


def align(rows: Array, reference: Array, keys: Array) -> None:
    """Rotate int8 `rows` in place, to be nearest to those of `reference` that are not zero."""
    dimensions = rows.shape[1]
    shared = np.flatnonzero(reference.any(1))
    shared = shared[sampled_rows(keys[shared], dimensions)]
    products = rows[shared].T.astype(np.float64) @ reference[shared].astype(np.float64)
    left, _, right = np.linalg.svd(products + _PULL_TO_IDENTITY * (np.abs(products).max() or 1) * np.eye(dimensions))
    rotation = (left @ right / FEATURE_UNIT).astype(np.float32)

    def rotate(first: int, last: int) -> None:
        rows[first:last] = quantize_features(rows[first:last].astype(np.float32) @ rotation)

    in_ranges(rotate, len(rows), ROWS_AT_ONCE // 8)


def alignment_operations(nodes: int, dimensions: int) -> int:
    """Count the multiply-adds of `align`."""
    return (nodes + min(nodes, SAMPLED_ROWS * dimensions)) * dimensions**2 + _FOR_A_ROTATION * dimensions**3
