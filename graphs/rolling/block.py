"""The interface of a block of computed features."""

from abc import ABC, abstractmethod
from typing import ClassVar

from spikeloom.base.arrays import Array
from spikeloom.graphs.rolling.snapshot import Snapshot, SnapshotSize


class Block(ABC):
    """One group of feature channels, as a frozen dataclass that a run stores.

    Its rows are int8 `[len(snapshot), channels]`.

    Attributes:
        rotates: Its basis drifts from one snapshot to the next, so its rows must be aligned.
    """

    kind: ClassVar[str]
    rotates: ClassVar[bool] = False

    @property
    @abstractmethod
    def channels(self) -> int: ...

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def reads_values(self) -> bool:
        """Whether the edges' weights or attributes enter it."""
        return False

    @abstractmethod
    def rows(self, snapshot: Snapshot, previous: Array | None) -> Array:
        """Compute each node's features at the snapshot.

        `previous` are the same nodes' rows of the snapshot before, with zeros for those that are new.
        """

    @abstractmethod
    def operations(self, size: SnapshotSize, is_first: bool) -> float:
        """Count the multiply-adds and comparisons that `rows` takes."""

    def moved_on(self, before: Snapshot, after: Snapshot) -> "Block":
        """Return the block whose rows at `after` mean to a trained network what this one's meant at `before`."""
        return self

    def steadied(self, snapshot: Snapshot, rows: Array, trained: Array, new_snapshots: int) -> Array:
        """Return `rows`, kept as near to those that a network was `trained` on as the new snapshots allow."""
        return rows

    def newcomers(self, snapshot: Snapshot, known: Array, new: Array) -> Array:
        """Compute rows for the nodes `new`, which suit the `known` rows of all others."""
        rows: Array = self.rows(snapshot, None)[new]
        return rows
