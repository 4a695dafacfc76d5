"""The user's own features for nodes that a stored graph lacks, or for its later snapshots."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import examples, listed
from spikeloom.graphs.dataset import NodeFeatures
from spikeloom.graphs.features import FeatureScaling, quantize_features, with_blank_rows
from spikeloom.graphs.sparse_features import scale_sparse


def with_own_rows(features: Any, scaling: FeatureScaling, given: NodeFeatures, rows: Array, nodes: Array) -> Any:
    """Return a copy of the stored features, with room for all `nodes`. Those at `rows` of `given` get its values.

    `nodes` has the position of each of `given`'s rows in the graph.
    """
    known = features.shape[-2]
    count = max(known, int(nodes.max()) + 1)
    if scipy.sparse.issparse(features):
        order = np.minimum(np.arange(count), known)  # a node with no row gets an empty one
        order[nodes[rows]] = known + 1 + rows
        blank = scipy.sparse.csr_matrix((1, features.shape[1]), dtype=features.dtype)
        return scipy.sparse.vstack([features, blank, scale_sparse(scaling, given)[0]], "csr")[order]
    extended = with_blank_rows(features, count)
    write_own_rows(extended, scaling, given, rows, nodes)
    return extended


def write_own_rows(tables: Array, scaling: FeatureScaling, given: NodeFeatures, rows: Array, nodes: Array) -> None:
    """Write the given features into `tables`.

    The last of `given`'s snapshots goes to the last table, and its first serves any that are left.
    """
    dense = given.dense()
    for back in range(1, len(tables) + 1):
        values = dense.take(max(-back, -dense.shape[0]), rows)
        tables[-back, nodes[rows], : scaling.channels] = quantize_features(scaling.standardise(values, -back))


def in_trained_order(features: NodeFeatures, scaling: FeatureScaling, allowed_steps: tuple[int, ...]) -> NodeFeatures:
    """Return the features with the run's columns.

    They may be fixed, or for one of the `allowed_steps` numbers of snapshots.
    """
    if scaling.names and features.names and scaling.names != features.names:
        places = {name.casefold(): place for place, name in enumerate(features.names)}
        if missing := [name for name in scaling.names if name.casefold() not in places]:
            raise InputError(f"{features.origin}: lacks columns that the run was trained on: {examples(missing)}")
        order = [places[name.casefold()] for name in scaling.names]
        features = replace(features, values=features.values[:, :, order])  # only dense tables have names
    steps, _, dimensions = features.shape
    if dimensions != scaling.channels or steps not in (1, *allowed_steps):
        raise InputError(
            f"{features.origin}: has {dimensions} dimensions for {steps} steps, but the run was trained on "
            f"{scaling.channels} for {allowed_steps[0]}"
        )
    return features


def unused_columns(given: NodeFeatures, scaling: FeatureScaling) -> Iterator[str]:
    trained = {name.casefold() for name in scaling.names}
    extra = [repr(name) for name in given.names if name.casefold() not in trained]
    if trained and extra:
        yield f"{given.origin}: not used, as the run was not trained on them: {listed(extra)}"
