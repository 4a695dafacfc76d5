"""Node embeddings by diffusion: the long range keeps a node's community, and the short range its neighbours."""

from dataclasses import dataclass, replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.graphs.alignment import SAMPLED_ROWS, sampled_rows
from spikeloom.graphs.features import FEATURE_UNIT, ROWS_AT_ONCE, quantize_features
from spikeloom.graphs.rolling.averaging import VECTOR_UNIT, Shares, add_signs, averaged
from spikeloom.graphs.rolling.block import Block
from spikeloom.graphs.rolling.snapshot import Snapshot, SnapshotSize

# Rounds of averaging, with a whitening between each two numbers.
_FIRST_ROUNDS = 4, 4, 4
_LATER_ROUNDS = 2, 2
_ANCHORING_ROUNDS = 16
_FRESH_SHARE = 0.1  # of a node's own signs at each snapshot, without which small components would take over
_VARIANCE_FLOOR = 1e-5  # below it is rounding noise, which whitening must not magnify
_LARGEST = 7 * VECTOR_UNIT
_FOR_A_WHITENING_MATRIX = 6  # times the cube of the dimensions: its eigenvectors, and one product
_FOR_AN_EVENT = 4  # to weigh it, and to add it to its link
_FOR_A_LINK = 3  # to make it a share


@dataclass(frozen=True)
class LongRange(Block):
    """An embedding of communities.

    Each snapshot goes on from the vectors of the one before, so a few rounds keep them up to date.

    Averaging makes neighbours alike, or opposite across a negative edge. Whitening keeps the dimensions apart.
    """

    kind = "long range"
    rotates = True

    dimensions: int
    fading: float = 0
    is_weighted: bool = False
    stream: int = 0

    @property
    def channels(self) -> int:
        return self.dimensions

    @property
    def reads_values(self) -> bool:
        return self.is_weighted

    @property
    def title(self) -> str:
        weights = " by weight" if self.is_weighted else ""
        fading = f" with fading {self.fading:g}" if self.fading else ""
        return self.kind + weights + fading

    def rows(self, snapshot: Snapshot, previous: Array | None) -> Array:
        shares = Shares.of_links(snapshot.links(self.fading, self.is_weighted))
        if previous is None:
            vectors = np.zeros((len(snapshot), self.dimensions), np.int16)
            add_signs(snapshot.keys, vectors, VECTOR_UNIT, self.stream)
        else:
            vectors = _as_vectors(previous)
            add_signs(snapshot.keys, vectors, round(_FRESH_SHARE * VECTOR_UNIT), self.stream)
        first, *later = _FIRST_ROUNDS if previous is None else _LATER_ROUNDS
        vectors = averaged(shares, vectors, first)
        for rounds in later:
            _whiten(vectors, snapshot.keys)
            vectors = averaged(shares, vectors, rounds)
        return _as_rows(vectors)

    def steadied(self, snapshot: Snapshot, rows: Array, trained: Array, new_snapshots: int) -> Array:
        """Move each node's vector by the share of its links that is new."""
        shares = snapshot.recent_shares(new_snapshots, self.fading)[:, None]
        return _as_rows(np.rint(shares * _as_vectors(rows) + (1 - shares) * _as_vectors(trained)))

    def newcomers(self, snapshot: Snapshot, known: Array, new: Array) -> Array:
        """Give new nodes the average of their neighbourhood.

        Known vectors stay fixed, as whitening would rotate them.
        """
        links = snapshot.links(self.fading, self.is_weighted)[new]
        involved = np.concatenate([new, np.setdiff1d(links.indices, new)])
        shares = Shares.of_links(links)
        place = np.empty(len(snapshot), np.int32)
        place[involved] = np.arange(len(involved))
        shares = shares._replace(neighbours=place[shares.neighbours])
        return _as_rows(averaged(shares, _as_vectors(known[involved]), _ANCHORING_ROUNDS)[: len(new)])

    def operations(self, size: SnapshotSize, is_first: bool) -> float:
        rounds = _FIRST_ROUNDS if is_first else _LATER_ROUNDS
        dimensions = self.dimensions
        sampled = min(size.nodes, SAMPLED_ROWS * dimensions)
        whitening = (size.nodes + sampled) * dimensions * (dimensions + 3) + _FOR_A_WHITENING_MATRIX * dimensions**3
        return _averaging_operations(size, dimensions, sum(rounds)) + (len(rounds) - 1) * whitening


@dataclass(frozen=True)
class ShortRange(Block):
    """An embedding of neighbours: the average of their random signs, less `centre`, which all nodes have in common."""

    kind = "short range"

    centre: tuple[int, ...]
    is_weighted: bool = False

    @classmethod
    def fit(cls, snapshot: Snapshot, dimensions: int, is_weighted: bool) -> "ShortRange":
        uncentred = cls((0,) * dimensions, is_weighted)
        centre = np.rint(uncentred._vectors(snapshot).mean(0)).astype(int)
        return replace(uncentred, centre=tuple(centre.tolist()))

    @property
    def channels(self) -> int:
        return len(self.centre)

    @property
    def reads_values(self) -> bool:
        return self.is_weighted

    @property
    def title(self) -> str:
        return self.kind + (" by weight" if self.is_weighted else "")

    def rows(self, snapshot: Snapshot, previous: Array | None) -> Array:
        return _as_rows(self._vectors(snapshot))

    def operations(self, size: SnapshotSize, is_first: bool) -> float:
        return _averaging_operations(size, self.channels, 1) + size.nodes * self.channels

    def _vectors(self, snapshot: Snapshot) -> Array:
        signs = np.zeros((len(snapshot), self.channels), np.int16)
        add_signs(snapshot.keys, signs, VECTOR_UNIT, stream=-1)
        vectors = averaged(Shares.of_links(snapshot.links(0, self.is_weighted), counts_itself=False), signs, 1)
        vectors -= np.array(self.centre, np.int16)
        return vectors


def _averaging_operations(size: SnapshotSize, dimensions: int, rounds: int) -> int:
    """Count the operations of averaging, with the links' shares, the signs, and the scaling of the rows."""
    averaging = rounds * (size.nodes + size.links) * dimensions
    return _FOR_AN_EVENT * size.events + _FOR_A_LINK * size.links + averaging + 3 * size.nodes * dimensions


def _as_vectors(rows: Array) -> Array:
    return np.multiply(rows, VECTOR_UNIT // FEATURE_UNIT, dtype=np.int16)


def _as_rows(vectors: Array) -> Array:
    rows = np.empty(vectors.shape, np.int8)

    def keep(first: int, last: int) -> None:
        rows[first:last] = quantize_features(_of_unit_size(vectors[first:last]))

    in_ranges(keep, len(vectors), ROWS_AT_ONCE // 8)
    return rows


def _of_unit_size(vectors: Array) -> Array:
    """Return float32 rows whose values have a mean square of 1, or are all zero."""
    scaled = vectors.astype(np.float32)
    squares = np.einsum("nd,nd->n", scaled, scaled)
    scaled *= np.sqrt(vectors.shape[1] / np.maximum(squares, 1))[:, None]
    return scaled


def _whiten(vectors: Array, keys: Array) -> None:
    """Apply ZCA whitening in place. Of all whitenings, it rotates the space least."""
    sample = _of_unit_size(vectors[sampled_rows(keys, vectors.shape[1])])
    mean = sample.mean(0)
    sample -= mean
    variances, axes = np.linalg.eigh((sample.T @ sample).astype(np.float64) / len(sample))
    if variances[-1] < _VARIANCE_FLOOR:  # all rows agree, as in a single small clique
        return
    gains = VECTOR_UNIT / np.sqrt(np.maximum(variances, _VARIANCE_FLOOR))
    whitening = ((axes * gains) @ axes.T).astype(np.float32)

    def transform(first: int, last: int) -> None:
        whitened = (_of_unit_size(vectors[first:last]) - mean) @ whitening
        vectors[first:last] = np.rint(whitened.clip(-_LARGEST, _LARGEST))

    in_ranges(transform, len(vectors), ROWS_AT_ONCE // 8)
