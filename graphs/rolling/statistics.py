"""What a node does: how active it is, and what its edges carry."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.graphs.features import quantize_features
from spikeloom.graphs.rolling.block import Block
from spikeloom.graphs.rolling.snapshot import Snapshot, SnapshotSize

_SIZE = 1.5  # of a full channel, which is then above the usual input threshold
_FOR_A_CHANNEL = 3


@dataclass(frozen=True)
class Statistics(Block):
    """Numbers about each node, as soft thermometer codes: a channel rises from one of its `knots` to the next.

    The knots are quantiles among the nodes that training saw, so a heavy tail does no harm.
    """

    levels: ClassVar[int]

    knots: tuple[tuple[float, ...], ...]

    @classmethod
    def fit(cls, snapshot: Snapshot) -> Self:
        quantiles = np.linspace(0, 1, cls.levels + 1)
        return cls(tuple(tuple(np.unique(np.quantile(column, quantiles)).tolist()) for column in cls.measure(snapshot)))

    @staticmethod
    @abstractmethod
    def measure(snapshot: Snapshot) -> list[Array]:
        """Some arrays `[nodes]`."""

    @property
    def channels(self) -> int:
        return sum(len(knots) - 1 for knots in self.knots)

    @property
    def title(self) -> str:
        return self.kind

    def rows(self, snapshot: Snapshot, previous: Array | None) -> Array:
        codes = []
        for column, knots in zip(self.measure(snapshot), self.knots, strict=True):
            filled = np.clip((column[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
            codes.append(quantize_features(_SIZE * (2 * filled - 1)))
        return np.hstack(codes)

    def operations(self, size: SnapshotSize, is_first: bool) -> float:
        return 2 * size.events * (len(self.knots) + 1) + _FOR_A_CHANNEL * size.nodes * self.channels


@dataclass(frozen=True)
class NodeActivity(Statistics):
    """Logarithms of a node's partners, events and latest events, and its partners' means of the first two."""

    kind = "activity"
    levels = 8

    @staticmethod
    def measure(snapshot: Snapshot) -> list[Array]:
        partners = snapshot.plain_links.sign()
        degrees = np.diff(partners.indptr)
        totals = [np.log1p(total) for total in (degrees, *snapshot.totals(snapshot.counts))]
        latest = [np.log1p(total) for total in snapshot.totals(snapshot.counts * (snapshot.ages == 0))]
        around = [partners @ total / np.maximum(degrees, 1) for total in totals]
        return totals + latest + around


@dataclass(frozen=True)
class EdgeMeans(Statistics):
    """The mean of each channel of the events' coded weights and attributes."""

    kind = "edge values"
    levels = 4

    @property
    def reads_values(self) -> bool:
        return True

    @staticmethod
    def measure(snapshot: Snapshot) -> list[Array]:
        counts = [np.maximum(total, 1) for total in snapshot.totals(snapshot.counts)]
        sums = (snapshot.totals(channel) for channel in snapshot.values.T)
        return [total / count for totals in sums for total, count in zip(totals, counts, strict=True)]
