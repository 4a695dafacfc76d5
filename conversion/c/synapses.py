"""Lays out a weight matrix so that one source's synapses lie together, and a spike reads only those."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.c.source import Constants


class SynapseTable(NamedTuple):
    """The arrays whose names start with `name`. `work` has the additions that each source's spike takes."""

    name: str
    targets: int
    is_dense: bool
    work: Array


def add_synapses(constants: Constants, name: str, weights: Any) -> SynapseTable:
    """Store int8 `[targets, sources]` in whichever form is smaller: a full row for each source, or a list.

    A list leaves out zeros, and counts its targets from the first. So a convolution's positions share their lists.
    """
    columns = scipy.sparse.csc_matrix(weights)
    columns.eliminate_zeros()
    columns.sort_indices()
    starts: dict[bytes, int] = {}
    values: list[int] = []
    offsets: list[int] = []
    rows = []
    for first, last in zip(columns.indptr[:-1], columns.indptr[1:], strict=True):
        own, base = columns.data[first:last], columns.indices[first] if first < last else 0
        steps = columns.indices[first:last] - base
        if (key := own.tobytes() + steps.tobytes()) not in starts:
            starts[key] = len(values)
            values += own.tolist()
            offsets += steps.tolist()
        rows.append((starts[key], last - first, base))
    lists = Constants()
    lists.add(f"{name}_weights", values, "int8")
    lists.add(f"{name}_offsets", np.array(offsets, int))
    for part, column in zip(("starts", "counts", "bases"), np.array(rows).T, strict=True):
        lists.add(f"{name}_{part}", column)
    targets, sources = columns.shape
    if lists.size >= targets * sources:
        constants.add(f"{name}_weights", columns.T.toarray(), "int8")
        return SynapseTable(name, targets, True, np.full(sources, targets))
    constants.definitions += lists.definitions
    constants.size += lists.size
    return SynapseTable(name, targets, False, np.diff(columns.indptr))
