"""Finds feature columns that are the labels in another form."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse

from spikeloom.base.arrays import Array

_ROWS_AT_ONCE = 256


def label_copies(matrix: Any, rows: Array, classes: Array, suspects: Collection[int] = ()) -> set[int]:
    """Find the columns whose value follows from a node's class: the labels themselves, recoded, or one-hot.

    Args:
        matrix: Dense or sparse, `[rows, columns]`.
        rows: Those of the labelled nodes, whose `classes` are given.
        suspects: Columns that have the label column's name, so that few nodes are proof enough.
    """
    if not len(rows):
        return set()
    order = np.argsort(classes, kind="stable")
    members = np.split(rows[order], np.flatnonzero(np.diff(classes[order])) + 1)
    copies = np.arange(matrix.shape[1])
    for nodes in members:
        for start in range(0, len(nodes), _ROWS_AT_ONCE):
            values = _take(matrix, np.append(nodes[0], nodes[start : start + _ROWS_AT_ONCE]), copies)
            copies = copies[(values == values[0]).all(axis=0)]
            if not len(copies):
                return set()

    # A class of one node agrees with any column, so it proves nothing.
    sizes = np.array([len(nodes) if len(nodes) > 1 else 0 for nodes in members])
    by_class = _take(matrix, np.array([nodes[0] for nodes in members]), copies)
    found = set()
    for column, values in zip(copies.tolist(), by_class.T, strict=True):
        commonest = int(np.bincount(np.unique(values, return_inverse=True)[1], sizes).max())
        arrangements = math.comb(int(sizes.sum()), min(commonest, int(sizes.sum()) - commonest, 30))
        if column in suspects or arrangements >= 10 * matrix.shape[1]:
            found.add(column)
    return found


def _take(matrix: Any, rows: Array, columns: Array) -> Array:
    values = matrix[rows][:, columns]
    dense = values.toarray() if sparse.issparse(values) else values
    return np.asarray(np.nan_to_num(dense, nan=np.inf))  # so that one gap equals another
