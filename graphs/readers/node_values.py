"""Converts labels or features that are given in memory to a table keyed by node, or to an array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.ids import numbered_ids
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.geometric import as_array
from spikeloom.graphs.readers.table import Table, frame_table


def label_table(labels: Any, origin: str, row_ids: Array | None, named: bool) -> Table:
    """Convert labels to a table. A negative number in an array is no label. `named` says the user chose columns."""
    if isinstance(labels, Mapping):
        keys = pd.Index(list(labels), dtype=object, tupleize_cols=False)
        labels = pd.Series(list(labels.values()), index=keys, dtype=object)
    if isinstance(labels, pd.Series):
        return _with_index(labels.to_frame("label"), origin)
    if isinstance(labels, pd.DataFrame):
        table = frame_table(labels, origin)
        starts_with_label = columns.matches(table.names[:1], columns.LABEL)
        in_columns = len(table.columns) > 1 and isinstance(labels.index, pd.RangeIndex) and not starts_with_label
        if columns.matches(table.names, columns.NODE) or in_columns or (named and labels.index.name is None):
            return table
        return _with_index(labels, origin)
    values = _array(labels, origin)
    if values.ndim not in (1, 2) or values.size != len(values):
        raise InputError(f"{origin}: a node takes one label, so labels cannot have the shape {list(values.shape)}")
    if row_ids is not None and len(row_ids) != len(values):
        raise InputError(f"{origin}: {len(values):,} labels for {len(row_ids):,} nodes")
    values = values.ravel()
    cells = values.astype(object)
    if values.dtype.kind in "if":
        cells[values < 0] = None
    return Table(origin, (), [numbered_ids(len(values)) if row_ids is None else row_ids, cells])


def feature_rows(features: Any, origin: str) -> Any:
    """Convert features to a table if they are keyed by node, and otherwise to a dense or sparse array."""
    if isinstance(features, Mapping):
        vectors = [np.ravel(_array(vector, origin)) for vector in features.values()]
        keys = pd.Index(list(features), dtype=object, tupleize_cols=False)
        for key, vector in zip(keys, vectors, strict=True):
            if len(vector) != len(vectors[0]):
                cause = f"{len(vector)} features where node {keys[0]!r} has {len(vectors[0])}"
                raise InputError(f"{origin}, node {key!r}: {cause}")
        values = list(np.array(vectors).T)
        return Table(origin, (), [keys.to_numpy(), *values], lambda row: f"node {keys[row]!r}")
    if isinstance(features, pd.Series):
        features = features.to_frame()
    if isinstance(features, pd.DataFrame):
        table = frame_table(features, origin)
        return table if columns.matches(table.names, columns.NODE[:2]) else _with_index(features, origin)
    return features if sparse.issparse(features) else _array(features, origin)


def _with_index(frame: Any, origin: str) -> Table:
    table = frame_table(frame, origin)
    names = (str(frame.index.name or "node"), *table.names) if table.names else ()
    return Table(origin, names, [frame.index.to_numpy(), *table.columns])


def _array(values: Any, origin: str) -> Array:
    try:
        return as_array(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{origin}: not a rectangular array: {error}") from None
