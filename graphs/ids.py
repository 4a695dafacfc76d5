"""Node ids, which are arrays of text."""

from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array


def positions(ids: Any, wanted: Any) -> Array:
    """Return the position of each of `wanted` among the distinct `ids`, or -1."""
    return np.asarray(pd.Index(ids, dtype=object).get_indexer(pd.Index(wanted, dtype=object)))


def numbered_ids(count: int, first: int = 0) -> Array:
    """Return the ids of nodes that are numbered from `first`."""
    return np.array(list(map(str, range(first, first + count))), dtype=object)
