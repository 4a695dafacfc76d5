"""A graph with its features: all that a network reads."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array, read_only
from spikeloom.graphs.features import encoded_features
from spikeloom.graphs.store import NEVER, TemporalGraph

_ENCODING = threading.Lock()


class Samples(Protocol):
    """What a network runs on: a `Source`, whose samples are nodes, or `Queries`. Only its host stages know which."""

    @property
    def ids(self) -> Sequence[str]: ...

    @property
    def features(self) -> Any: ...


class Source:
    """A graph, and its int8 features: `[1 or snapshots, nodes, dimensions]`, or a sparse `[nodes, dimensions]`.

    Attributes:
        is_live: Whether a row of the features has a non-zero value.
        arrival: For each node, the first step at which its tree may hold a non-zero value.
    """

    def __init__(self, graph: TemporalGraph, features: Any) -> None:
        self.graph = graph
        self.is_sparse: bool = scipy.sparse.issparse(features)
        self.features: Any
        self.is_live: Array
        if self.is_sparse:
            self.features = features
            self.is_live = np.diff(features.indptr)[None] > 0
        else:
            self.features = read_only(np.ascontiguousarray(features))
            self.is_live = np.asarray(features.any(2))
        first_live_step = np.where(self.is_live.any(0), self.is_live.argmax(0), NEVER)
        self.arrival = np.minimum(graph.first_step, first_live_step)
        self._encoded: dict[tuple[int, tuple[int, ...]], Source] = {}

    @property
    def ids(self) -> tuple[str, ...]:
        return self.graph.ids

    @property
    def channels(self) -> int:
        return int(self.features.shape[-1])

    @cached_property
    def row_sizes(self) -> Array:
        """The number of non-zero values in each row of dense features."""
        kind = np.min_scalar_type(self.channels)
        return np.stack([np.count_nonzero(table, 1).astype(kind) for table in self.features])

    def encoded(self, threshold: int, removed: tuple[int, ...] = ()) -> "Source":
        """With on and off spikes for features, unless the threshold is 0; and then without the `removed` channels."""
        if not threshold and not removed:
            return self
        with _ENCODING:
            if (threshold, removed) not in self._encoded:
                # What is removed changes as a network trains, so only the latest choice is kept.
                self._encoded = {key: kept for key, kept in self._encoded.items() if not (removed and key[1])}
                self._encoded[threshold, removed] = Source(
                    self.graph, encoded_features(self.features, threshold, removed)
                )
            return self._encoded[threshold, removed]
