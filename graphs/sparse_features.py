"""Features for a model that reads whole rows: a sparse int8 matrix `[nodes, dimensions]`."""

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import NodeFeatures
from spikeloom.graphs.features import FEATURE_PEAK, FeatureScaling, fit_scaling

MAX_VALUES_IN_A_ROW = 100_000  # so that a projection's sums fit 32 bits


def fit_sparse_scaling(features: NodeFeatures, visible: Array) -> FeatureScaling:
    """Fit the scaling on the `visible` nodes.

    Mostly zero features, such as word counts, keep their proportions. Others are standardised by column.
    """
    rows, dimensions = features.known & visible, features.shape[2]
    matrix = features.matrix()[rows]
    if 2 * matrix.count_nonzero() >= rows.sum() * dimensions or _has_dwarfing_column(matrix):
        return fit_scaling(features.dense(), visible)
    return FeatureScaling(np.zeros(dimensions), np.ones(dimensions), features.names, by_row=True)


def _has_dwarfing_column(matrix: scipy.sparse.csr_matrix) -> bool:
    """Return whether one column is far larger than all others.

    Dividing each row by a value such as a Unix time would round all its other values to zero.
    """
    is_full = 2 * matrix.getnnz(axis=0) > matrix.shape[0]
    others = np.abs(matrix[:, ~is_full].data)
    if not is_full.any() or not others.size:
        return False
    largest = abs(matrix[:, is_full]).max(axis=1).toarray()
    return bool(np.median(largest) > 2 * FEATURE_PEAK * np.median(others))


def scale_sparse(scaling: FeatureScaling, features: NodeFeatures) -> tuple[scipy.sparse.csr_matrix, float]:
    """Return the int8 matrix, and the share of non-zero values that had to be clipped."""
    if not scaling.by_row:
        dense, clipped = scaling.apply(features.dense())
        return scipy.sparse.csr_matrix(dense[0]), clipped
    matrix = features.matrix().astype(np.float64)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    counts = np.diff(matrix.indptr)
    if counts.max() > MAX_VALUES_IN_A_ROW:
        raise InputError(
            f"{features.origin}: a node has {counts.max():,} non-zero features, above the limit {MAX_VALUES_IN_A_ROW:,}"
        )
    matrix.data = np.rint(matrix.data / np.repeat(abs(matrix).max(1).toarray().ravel(), counts) * FEATURE_PEAK)
    matrix.eliminate_zeros()
    return matrix.astype(np.int8), 0.0
