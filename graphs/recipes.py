"""Ways to compute features from the graph. A run stores its own, and keeps to it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.base.storage import StoredFile
from spikeloom.graphs.alignment import align, alignment_operations
from spikeloom.graphs.cache import cached_features
from spikeloom.graphs.diffusion import anchor_features
from spikeloom.graphs.feature_cost import feature_operations
from spikeloom.graphs.history import EdgeHistory


class FeatureRecipe(ABC):
    """Computes node features as int8 tables `[snapshots, nodes, channels]`, for the last snapshots of a history.

    A node's row is zero until its first event, and a table knows nothing of later ones.

    Attributes:
        is_cumulative: A table needs those before it.
    """

    is_cumulative: ClassVar[bool] = False

    @property
    def reads_values(self) -> bool:
        """Whether the edges' weights or attributes enter it."""
        return False

    @property
    def fades(self) -> bool:
        """Whether old events count for less throughout."""
        return False

    @property
    @abstractmethod
    def channels(self) -> int: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def tables(self, history: EdgeHistory, first: int, spill: Path | None = None) -> tuple[Array, StoredFile | None]:
        """Compute the tables from the snapshot `first` on. Large ones are mapped from a file in the folder `spill`."""

    def moved_on(self, before: EdgeHistory, after: EdgeHistory) -> "FeatureRecipe":
        """Return the recipe for a history that has grown, so that its tables suit a network trained on this one's."""
        return self

    @abstractmethod
    def later_tables(self, history: EdgeHistory, first: int, previous: Array) -> Array:
        """Return the tables from the snapshot `first` on, in the basis of the table `previous`, `[nodes, channels]`."""

    def steady(self, history: EdgeHistory, tables: Array, trained: Array) -> None:  # noqa: B027 (optional)
        """Keep `later_tables` near the `trained` table, in place, for a network that will not learn from them."""

    @abstractmethod
    def place_newcomers(self, history: EdgeHistory, tables: Array) -> None:
        """Give each node that exists but has no row one that suits the others, in place."""

    @abstractmethod
    def operations(self, history: EdgeHistory, first: int, goes_on: bool = False) -> list[float]:
        """Count the multiply-adds per node for each of `tables`, or with `goes_on` for each of `later_tables`."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class RebuiltRecipe(FeatureRecipe):
    """Computes `diffusion` or `deepwalk` features afresh on each snapshot."""

    method: str
    dimensions: int
    fading: tuple[float, ...]

    @classmethod
    def of(cls, method: str | None, dimensions: int, fading: Sequence[float] | None) -> "RebuiltRecipe":
        """Return the recipe for these options. The default method is diffusion, and DeepWalk has no fading."""
        if method == "deepwalk":
            return cls("deepwalk", dimensions, (0.0,))
        return cls("diffusion", dimensions, tuple(fading or (0.0,)))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "RebuiltRecipe":
        return cls(record["method"], record["dimensions"], tuple(record["fading"]))

    @property
    def channels(self) -> int:
        return self.dimensions

    def describe(self) -> str:
        return f"{self.dimensions} dimensions, by {self.method} on each snapshot"

    def tables(self, history: EdgeHistory, first: int, spill: Path | None = None) -> tuple[Array, StoredFile | None]:
        return cached_features(self.method, history.events, self.dimensions, spill, self.fading, first)

    def later_tables(self, history: EdgeHistory, first: int, previous: Array) -> Array:
        tables = self.tables(history, first)[0].copy()
        with threadpool_limits(1, "blas"):  # its sums would vary with its threads
            for table in tables:
                align(table, previous, history.events.keys)
        return tables

    def place_newcomers(self, history: EdgeHistory, tables: Array) -> None:
        anchor_features(history.last(len(tables)), tables, self.fading)

    def operations(self, history: EdgeHistory, first: int, goes_on: bool = False) -> list[float]:
        nodes = len(history.events.ids)
        aligning = alignment_operations(nodes, self.dimensions) / nodes if goes_on else 0
        counts = feature_operations(self.method, history.events, self.dimensions, self.fading, first)
        return [count + aligning for count in counts]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
