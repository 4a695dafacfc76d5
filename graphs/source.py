"""The inputs of an integer network: tables of int8 features, alone or with a graph."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
import scipy.sparse
from typing_extensions import Self

from spikeloom.base.arrays import Array, read_only
from spikeloom.base.errors import InputError
from spikeloom.graphs.features import encoded_features, with_blank_rows
from spikeloom.graphs.store import NEVER, TemporalGraph

_ENCODING = threading.Lock()
_Slots = TypeVar("_Slots", bound=Any)


class NetworkInputs(Protocol):
    """What a network runs on: a `FeatureTable`, a `Source` or `Queries`. Only its host stages know which."""

    @property
    def ids(self) -> Sequence[str]: ...

    @property
    def features(self) -> Any: ...

    @property
    def channels(self) -> int: ...


class FeatureTable:
    """The int8 input of each example at each time step.

    Args:
        ids: A name for each example.
        features: int8 `[steps, examples, channels]`. With one step, it is held for all of them.
        steps: The number of time steps.

    Attributes:
        is_live: Whether a row of the features has a non-zero value.
        arrival: For each example, the first step at which its input may be non-zero.
    """

    def __init__(self, ids: Sequence[str], features: Any, steps: int) -> None:
        self.ids = ids
        self.steps = steps
        self.is_sparse: bool = scipy.sparse.issparse(features)
        shape = (1, *features.shape) if self.is_sparse else features.shape
        if features.dtype != np.int8 or shape[:-1] not in ((1, len(ids)), (steps, len(ids))):
            raise InputError(
                f"the features are {features.dtype} of shape {list(features.shape)}; they must be int8 of shape "
                f"[{steps} or 1, {len(ids)}, channels]"
            )
        self.features: Any
        self.is_live: Array
        if self.is_sparse:
            self.features = features
            self.is_live = np.diff(features.indptr)[None] > 0
        else:
            self.features = read_only(np.ascontiguousarray(features))
            self.is_live = np.asarray(features.any(2))
        self.arrival = np.where(self.is_live.any(0), self.is_live.argmax(0), NEVER)
        self._encoded: dict[tuple[int, tuple[int, ...]], Self] = {}

    @property
    def channels(self) -> int:
        return int(self.features.shape[-1])

    def require_like(self, trained: "FeatureTable") -> None:
        """Refuse other numbers of time steps or channels than those of the inputs that a network was trained on."""
        if (self.steps, self.channels) != (trained.steps, trained.channels):
            raise InputError(
                f"the new inputs have {self.steps} time steps and {self.channels} channels, but the network was "
                f"trained on {trained.steps} and {trained.channels}"
            )

    @property
    def slot_features(self) -> Array:
        """The tables from which the slots of a tree take their rows."""
        features: Array = self.features
        return features

    @cached_property
    def row_sizes(self) -> Array:
        """The number of non-zero values in each row of `slot_features`."""
        kind = np.min_scalar_type(self.channels)
        return np.stack([np.count_nonzero(table, 1).astype(kind) for table in self.slot_features])

    def encoded(self, threshold: int, removed: tuple[int, ...] = ()) -> Self:
        """Encode the features as on and off spikes, unless the threshold is 0, and drop the `removed` channels."""
        if not threshold and not removed:
            return self
        with _ENCODING:
            if (threshold, removed) not in self._encoded:
                # What is removed changes as a network trains, so only the latest choice is kept.
                self._encoded = {key: kept for key, kept in self._encoded.items() if not (removed and key[1])}
                self._encoded[threshold, removed] = self._encode(threshold, removed)
            return self._encoded[threshold, removed]

    def _encode(self, threshold: int, removed: tuple[int, ...]) -> Self:
        return type(self)(self.ids, encoded_features(self.features, threshold, removed), self.steps)


class Source(FeatureTable):
    """A graph and the features of its nodes, which may also be one sparse matrix `[nodes, channels]`.

    A node arrives with its first edge or its first non-zero features, whichever comes first.

    Args:
        root_only: The channels that only the root of a tree may read. They are zero in its other slots.
    """

    def __init__(self, graph: TemporalGraph, features: Any, root_only: Sequence[int] = ()) -> None:
        super().__init__(graph.ids, features, graph.snapshots)
        self.graph = graph
        self.root_only = list(root_only)
        self.arrival = np.minimum(graph.first_step, self.arrival)

    @cached_property
    def slot_features(self) -> Array:
        """The features, and after them each node's row again without the `root_only` channels, if there are any."""
        if not self.root_only:
            return super().slot_features
        nodes = len(self.ids)
        tables = with_blank_rows(self.features, 2 * nodes)
        is_shared = ~np.isin(np.arange(self.channels), self.root_only)
        for table in tables:
            np.multiply(table[:nodes], is_shared, table[nodes:])
        return read_only(tables)

    def slot_rows(self, trees: _Slots) -> _Slots:
        """Turn the nodes of sampled trees, `[steps, roots, slots]`, into rows of `slot_features`, in place."""
        if self.root_only:
            trees[:, :, 1:] += len(self.ids)
        return trees

    def _encode(self, threshold: int, removed: tuple[int, ...]) -> Self:
        is_root_only = np.tile(np.isin(np.arange(self.channels), self.root_only), 2 if threshold else 1)
        root_only = np.flatnonzero(np.delete(is_root_only, list(removed))).tolist()
        return type(self)(self.graph, encoded_features(self.features, threshold, removed), root_only)
