"""Warnings about features that no model could learn from."""

from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.memory import available_bytes
from spikeloom.graphs.features import FeatureScaling

_NEARLY_CONSTANT = 3  # a standard deviation in stored integers, where varied features have about 32
_NODES_FOR_A_SPREAD = 10_000


def feature_warnings(values: Any, scaling: FeatureScaling | None) -> list[str]:
    return _size_warnings(values) + _constant_warnings(values, scaling)


def _size_warnings(features: Any) -> list[str]:
    if not isinstance(features, np.memmap) or features.nbytes <= available_bytes():
        return []
    return [f"the features take {features.nbytes / 1e9:,.1f} GB, more than the free memory, so the run will be slow"]


def _constant_warnings(values: Any, scaling: FeatureScaling | None) -> list[str]:
    if scipy.sparse.issparse(values):
        is_constant = values.max(0).toarray()[0] == values.min(0).toarray()[0]
    else:
        is_constant = np.all([table.max(0) == table.min(0) for table in values], 0)
    if is_constant.all():
        return ["the features are constant: every node has the same, so the network can hardly tell nodes apart"]
    if scaling and scaling.names and (is_constant := is_constant[: scaling.channels]).any():
        names = ", ".join(map(repr, np.array(scaling.names)[is_constant][:10].tolist()))
        return [f"{is_constant.sum():,} features are constant, and tell the network nothing: {names}"]
    if scaling:
        return []
    some_rows = values[:_NODES_FOR_A_SPREAD].toarray() if values.ndim == 2 else values[-1, :_NODES_FOR_A_SPREAD]
    live_rows = some_rows[some_rows.any(1)]
    if len(live_rows) and live_rows.std(0).mean() < _NEARLY_CONSTANT:
        return ["the computed features are nearly constant, as on a small dense graph; give your own with --features"]
    return []
