"""The binned attributes of a stream's nodes, found by the hashes of their ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples, listed
from spikeloom.graphs.dataset import EventColumn, NodeColumns
from spikeloom.graphs.events.coding import ColumnCode, fit_codes
from spikeloom.graphs.randomness import node_keys
from spikeloom.graphs.readers.columns import name_key
from spikeloom.graphs.readers.vectors import require_size

MAX_NODE_COLUMNS = 12
_MAX_COMPONENTS = 8
_NUMBERS = "the numbers"


@dataclass(frozen=True, eq=False)
class NodeTable:
    """A row of `bins` for each of the sorted `keys`, with a column for each of the `codes`.

    Attributes:
        joined: The columns of numbers that are read as one vector, as there were too many.
    """

    codes: tuple[ColumnCode, ...] = ()
    joined: tuple[str, ...] = ()
    keys: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    bins: Array = field(default_factory=lambda: np.zeros((0, 0), np.uint8))

    @classmethod
    def fit(cls, given: NodeColumns, trained_ids: Sequence[str]) -> "NodeTable":
        """Fit the bins on the nodes that have training events."""
        training = np.flatnonzero(np.isin(node_keys(given.ids), node_keys(trained_ids)))
        if not len(training):
            raise InputError(
                f"{given.origin}: no row belongs to a node of the training events; the rows are for "
                f"{examples(given.ids)}, and the nodes are {examples(trained_ids)}"
            )
        numeric = tuple(name for name, column in given.columns.items() if column.numbers is not None)
        joined = numeric if len(given.columns) > MAX_NODE_COLUMNS else ()
        require_size(len(joined), given.origin)
        columns = _with_joined(given.columns, joined)
        if len(columns) > MAX_NODE_COLUMNS:
            raise InputError(f"{given.origin}: {len(columns)} columns are above the limit of {MAX_NODE_COLUMNS}")
        codes = fit_codes(columns, training, MAX_NODE_COLUMNS, _MAX_COMPONENTS)
        return cls(codes, joined, bins=np.zeros((0, len(codes)), np.uint8))._with_columns(given.ids, columns)

    def with_rows(self, given: NodeColumns) -> tuple["NodeTable", list[str]]:
        """Return the table with these nodes' rows added or replaced, and warnings about them."""
        if not self.codes:
            raise InputError(f"{given.origin}: the run was trained with no features of nodes, so it takes none")
        names = [*dict.fromkeys(code.name for code in self.codes if code.name != _NUMBERS), *self.joined]
        by_key = {name_key(name): column for name, column in given.columns.items()}
        found = {name: given.columns.get(name, by_key.get(name_key(name))) for name in names}
        if lacking := [repr(name) for name, column in found.items() if column is None]:
            raise InputError(f"{given.origin}: lacks {listed(lacking)}, which the run was trained with")
        columns = _with_joined({name: column for name, column in found.items() if column}, self.joined)
        warnings = [warning for code in self.codes for warning in code.unread_warnings(columns[code.name])]
        used = set(map(name_key, names))
        if unused := [repr(name) for name in given.columns if name_key(name) not in used]:
            warnings.append(f"{given.origin}: unused: {listed(unused)}")
        return self._with_columns(given.ids, columns), warnings

    def _with_columns(self, ids: Array, columns: Mapping[str, EventColumn]) -> "NodeTable":
        bins = np.stack([code.encode_column(columns[code.name]) for code in self.codes], 1)
        keys, rows = np.unique(np.r_[node_keys(ids), self.keys], return_index=True)
        return replace(self, keys=keys, bins=np.r_[bins, self.bins][rows])

    def without(self, ids: Sequence[str]) -> "NodeTable":
        is_kept = ~np.isin(self.keys, node_keys(ids))
        return replace(self, keys=self.keys[is_kept], bins=self.bins[is_kept])

    def __contains__(self, name: object) -> bool:
        return bool(self.has(node_keys([str(name)]))[0])

    def has(self, keys: Array) -> Array:
        found: Array = np.searchsorted(self.keys, keys) < np.searchsorted(self.keys, keys, "right")
        return found

    def lacking_warnings(self, ids: Sequence[str]) -> list[str]:
        """Warn of the nodes that have no row."""
        lacking = list(compress(ids, ~self.has(node_keys(ids))))
        if not lacking:
            return []
        return [
            f"there are no attributes for {counted(len(lacking), 'node')} ({examples(lacking)}); give them as features"
        ]

    def bins_of(self, keys: Array) -> Array:
        """Return uint8 `[keys, codes]`. All of an unknown node's values are missing."""
        bins, is_known = np.zeros((len(keys), len(self.codes)), np.uint8), self.has(keys)
        bins[is_known] = self.bins[np.searchsorted(self.keys, keys[is_known])]
        return bins


NO_NODE_TABLE = NodeTable()


def _with_joined(columns: Mapping[str, EventColumn], joined: Sequence[str]) -> Mapping[str, EventColumn]:
    if not joined:
        return columns
    vectors = EventColumn.of_vectors((), np.stack([columns[name].as_numbers for name in joined], 1))
    return {name: column for name, column in columns.items() if name not in joined} | {_NUMBERS: vectors}
