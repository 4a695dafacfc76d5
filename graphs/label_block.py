"""Known labels as a block of features: how much of each class spreads to a node along the edges."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.threads import parallel_map
from spikeloom.graphs.features import quantize_features
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.probe import KnownClasses
from spikeloom.graphs.propagation import Propagation, Weighting
from spikeloom.graphs.rolling.snapshot import snapshot_sizes

MAX_CLASSES = 256
_MAX_CHANNELS = 540
_RESTART = 0.1
PLAIN = Weighting(damping=0.5, symmetric=True, restart=_RESTART)
_IN_TIME = PLAIN._replace(fading=2, is_relative=True), PLAIN, PLAIN._replace(fading=6, is_relative=True)
_TIMELESS = PLAIN, Weighting()
_ROUNDS = 12, 2, 1  # by their worth, as are the weightings
_FEW_ROUNDS = 2
_FOLDS, _FOLDS_IN_A_PROBE = 8, 4
_SIZE = 3.0  # of a channel whose class has all of the usual belief
_FOR_AN_EVENT, _FOR_A_CHANNEL = 12, 3


@dataclass(frozen=True)
class LabelBlock:
    """The square root of each class's belief after some `rounds` of label propagation, under each weighting.

    A known node's row is made with the labels of its own fold hidden. Its neighbours' rows may hold its label, so in a
    tree only the root reads this block. No value grows with the number of known labels, so a trained network can read
    more of them than it learned from.

    Attributes:
        levels: Above 1, each value is a thermometer code of so many channels, which an encoder turns into spikes.
        by_arrival: A fold is the nodes that arrived together, as the test nodes of a split by time do.
    """

    classes: int
    weightings: tuple[Weighting, ...]
    rounds: tuple[int, ...]
    levels: int = 1
    by_arrival: bool = False
    folds: int = _FOLDS

    @classmethod
    def of(cls, history: EdgeHistory, classes: int, levels: int, by_arrival: bool) -> "LabelBlock":
        """Return the block for a graph. The more classes it has, the fewer weightings, rounds and levels it gets."""
        classes = min(classes, MAX_CLASSES)
        views = _MAX_CHANNELS // classes
        weightings = (_IN_TIME if history.snapshots > 1 else _TIMELESS)[: max(views // len(_ROUNDS), 2)]
        rounds = tuple(sorted(_ROUNDS[: views // len(weightings)]))
        most_levels = max(views // (len(weightings) * len(rounds)), 3)
        return cls(classes, weightings, rounds, min(levels, most_levels), by_arrival)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "LabelBlock":
        weightings = tuple(Weighting(*fields) for fields in record["weightings"])
        return cls(**{**record, "weightings": weightings, "rounds": tuple(record["rounds"])})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def channels(self) -> int:
        return len(self.weightings) * len(self.rounds) * self.classes * self.levels

    def describe(self) -> str:
        return f"{self.channels} dimensions of known labels, spread over the graph"

    def rows(self, history: EdgeHistory, labels: Array, known: Array, nodes: Array) -> Array:
        """Return int8 `[nodes, channels]`. Only the labels of the `known` nodes are read."""
        if not len(nodes):
            return np.zeros((0, self.channels), np.int8)
        present = int(np.sum(history.events.first_step < history.snapshots)) or 1
        parts = [(given, (len(given) / present, places)) for given, places in self._parts(history, known, nodes)]

        def under(weighting: Weighting) -> Array:
            propagation = Propagation(history, labels, np.ones(self.classes))
            rows = np.zeros((len(nodes), len(self.rounds), self.classes * self.levels), np.int8)
            for (share, places), view, beliefs in propagation.beliefs(parts, weighting, self.rounds):
                rows[places, view] = self._coded(_scaled(beliefs[nodes[places]], self.rounds[view], share))
            return rows.reshape(len(nodes), -1)

        return np.hstack(list(parallel_map(under, self.weightings)))

    def probed_rows(self, history: EdgeHistory, known: KnownClasses) -> Array:
        """Return rows for `known.probed` at less cost, by which to judge the block. Surplus classes share channels."""
        folds = min(math.ceil(self.folds * len(known.probed) / len(known.nodes)), _FOLDS_IN_A_PROBE)
        cheap = replace(self, weightings=self.weightings[:2], levels=1, folds=self.folds if self.by_arrival else folds)
        return cheap.rows(history, known.labels % self.classes, known.nodes, known.probed)

    def write(self, tables: Array, rows: Array, nodes: Array, history: EdgeHistory) -> None:
        """Put the nodes' rows in the last channels of the history's last `tables`, from each one's first event on."""
        for step, table in enumerate(tables, history.snapshots - len(tables)):
            table[nodes, -self.channels :] = rows * (history.events.first_step[nodes, None] <= step)

    def operations(self, history: EdgeHistory) -> float:
        """Count the multiply-adds per node that rows for unlabelled nodes take. The folds are part of training."""
        (size,) = snapshot_sizes(history, history.snapshots - 1)
        for_each = _FOR_AN_EVENT * size.events + (size.links + size.nodes) * self.classes * max(self.rounds)
        return len(self.weightings) * for_each / len(history.events.ids) + _FOR_A_CHANNEL * self.channels

    def _parts(self, history: EdgeHistory, known: Array, nodes: Array) -> list[tuple[Array, Array]]:
        """Group the places in `nodes`, each group with the known nodes whose labels it may read."""
        events = history.events
        if self.by_arrival:
            folds = np.array_split(known[np.lexsort((events.keys[known], events.first_step[known]))], self.folds)
        else:
            asked = known[np.isin(known, nodes)]
            folds = [asked[events.keys[asked] % np.uint64(self.folds) == fold] for fold in range(self.folds)]
        parts = [(known[~np.isin(known, fold)], np.flatnonzero(np.isin(nodes, fold))) for fold in folds]
        parts.append((known, np.flatnonzero(~np.isin(nodes, known))))
        return [part for part in parts if len(part[1])]

    def _coded(self, beliefs: Array) -> Array:
        roots = np.sqrt(beliefs)
        if self.levels > 1:
            thresholds = np.arange(1, self.levels + 1) / (self.levels + 1)
            roots = (roots[:, None] >= thresholds[:, None]).reshape(len(roots), -1)
        return quantize_features(_SIZE * roots)


def _scaled(beliefs: Array, rounds: int, known_share: float) -> Array:
    """Bring beliefs to about 1 in sum.

    After few rounds their sum says how near the labels are. After many, shares let the farthest node hear them too.
    """
    usual = known_share * (1 - (1 - _RESTART) ** rounds) / _RESTART
    scaled: Array = beliefs / np.maximum(beliefs.sum(1, keepdims=True) if rounds > _FEW_ROUNDS else usual, 1e-38)
    return scaled
