"""Node statistics as features: degrees, clustering, and the means of edge values."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.sparse
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.graphs.features import quantize_features
from spikeloom.graphs.rolling.block import Block
from spikeloom.graphs.rolling.clustering import MAX_PAIRS, clustering
from spikeloom.graphs.rolling.snapshot import Snapshot, SnapshotSize

_SIZE = 1.5  # of a full channel, which is then above the usual input threshold
_MIN_GAP = 1e-6  # between two knots that move onto one value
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
        """Return the statistics, each as an array `[nodes]`."""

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
class CumulativeStatistics(Statistics):
    """Statistics that grow with time, even where no node changes its ways."""

    def moved_on(self, before: Snapshot, after: Snapshot) -> Self:
        """Move each knot so that it keeps its rank among the nodes that were there before."""
        stayed = np.searchsorted(after.present, before.present)
        moved = []
        for knots, old, new in zip(self.knots, self.measure(before), self.measure(after), strict=True):
            values, firsts, counts = np.unique(np.sort(old), return_index=True, return_counts=True)
            places = np.interp(knots, values, np.add.reduceat(np.sort(new[stayed]), firsts) / counts)
            moved.append(tuple((places + _MIN_GAP * np.arange(len(knots))).tolist()))
        return type(self)(tuple(moved))


@dataclass(frozen=True)
class NodeActivity(CumulativeStatistics):
    """Logarithms of the numbers of a node's partners and events."""

    kind = "activity"
    levels = 8

    @staticmethod
    def measure(snapshot: Snapshot) -> list[Array]:
        degrees = np.diff(snapshot.plain_links.indptr)
        return [np.log1p(total) for total in (degrees, *snapshot.totals(snapshot.counts))]


@dataclass(frozen=True)
class Surroundings(CumulativeStatistics):
    """The mean and the largest of the partners' log degrees, and the share of their pairs that are partners too."""

    kind = "surroundings"
    levels = 8

    @staticmethod
    def measure(snapshot: Snapshot) -> list[Array]:
        links = snapshot.plain_links
        degrees = np.diff(links.indptr)
        around = scipy.sparse.csr_matrix((np.log1p(degrees)[links.indices], links.indices, links.indptr), links.shape)
        means = around @ np.ones(len(snapshot)) / np.maximum(degrees, 1)
        return [means, around.max(1).toarray()[:, 0], clustering(links)]

    def operations(self, size: SnapshotSize, is_first: bool) -> float:
        """Return an upper bound on the operations, in which each pair takes a binary search."""
        pairs = min(MAX_PAIRS * size.nodes, math.sqrt(MAX_PAIRS / 2) * size.links)
        return super().operations(size, is_first) + pairs * math.log2(1 + size.nodes)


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
