"""An estimate of the cores that a group takes. Intel's compiler has the last word.

Each group has cores of its own, and each of them gets an equal stretch of its neurons. On a core, each source's
synapses take an input axon and fill whole words. Fewer bits shorten a synapse's weight, and not its address.
"""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import WEIGHT_BITS
from spikeloom.conversion.wiring.parts import Group, Link, Wiring

_ADDRESS_BITS = 8
_NEURON_WORDS = 2  # its state, and its output axon


@dataclass(frozen=True)
class Placement:
    """The estimated size of one copy of a group. A core holds `per_core` neurons, of one copy or of several."""

    group: Group
    synapses: int
    words: int
    per_core: int
    widest_fan_in: int

    def cores(self, copies: int) -> int:
        return math.ceil(copies * self.group.size / self.per_core)


def place_groups(wiring: Wiring, limits: Mapping[str, int]) -> list[Placement]:
    return [_place(wiring, group, limits) for group in wiring.groups]


def max_copies(placements: list[Placement], limits: Mapping[str, int]) -> int:
    """Return how many copies fit the chip's cores and synapses."""
    synapses = max(sum(placement.synapses for placement in placements), 1)

    def has_too_few_cores(copies: int) -> bool:
        return sum(placement.cores(copies) for placement in placements) > limits["cores"]

    return bisect.bisect_left(range(1, limits["synapses"] // synapses + 1), True, key=has_too_few_cores)


def cores_reached(wiring: Wiring, placements: list[Placement], source: str) -> Array:
    """Count, for each row of a port or group, the cores to which one of its spikes must be sent."""
    reached = np.zeros((), np.int64)
    for placement in placements:
        links = [link for link in wiring.links if (link.source, link.target) == (source, placement.group.name)]
        if links:
            synapses = scipy.sparse.coo_matrix(sum(abs(link.weights) for link in links))
            reached = reached + _sums_on_cores(synapses, placement.per_core).getnnz(0)
    return reached


def synapse_bits(link: Link) -> scipy.sparse.coo_matrix:
    """Return the bits of a core's memory that each of the link's synapses takes."""
    sizes = link.weights.tocoo().astype(np.int64)
    sizes.data = np.full(sizes.nnz, link.bits + _ADDRESS_BITS)
    return sizes


def words_on_cores(sizes: scipy.sparse.coo_matrix, per_core: int, limits: Mapping[str, int]) -> Array:
    """Return the words of synapse memory on each core, given the `sizes` from `synapse_bits`."""
    return np.asarray(_words_by_source(sizes, per_core, limits).sum(1)).ravel()


def core_needs(neurons: int, axons: Any, words: Any) -> dict[str, Any]:
    """Return what a core with so many neurons, input axons and synapse words takes of each of its limits."""
    total = _NEURON_WORDS * neurons + axons + words
    return {
        "neurons_per_core": neurons,
        "words_per_core": words,
        "axons_per_core": axons,
        "total_words_per_core": total,
    }


def _words_by_source(
    sizes: scipy.sparse.coo_matrix, per_core: int, limits: Mapping[str, int]
) -> scipy.sparse.csr_matrix:
    bits_in_a_word = limits["synapses_per_word"] * (WEIGHT_BITS + _ADDRESS_BITS)
    words = _sums_on_cores(sizes, per_core)
    words.data = np.ceil(words.data / bits_in_a_word).astype(np.int64)
    return words


def _fullest_share(sizes: scipy.sparse.coo_matrix, per_core: int, limits: Mapping[str, int]) -> Fraction:
    """Return the largest share of any limit that any core takes."""
    words = _words_by_source(sizes, per_core, limits)
    needs = core_needs(per_core, words.getnnz(1), np.asarray(words.sum(1)).ravel())
    return max(Fraction(int(np.max(amount)), limits[name]) for name, amount in needs.items())


def _sums_on_cores(weights: scipy.sparse.coo_matrix, per_core: int) -> scipy.sparse.csr_matrix:
    """Sum the rows that share a core, which gives `[cores, sources]`."""
    shape = math.ceil(weights.shape[0] / per_core), weights.shape[1]
    return scipy.sparse.csr_matrix((weights.data, (weights.row // per_core, weights.col)), shape)


def _place(wiring: Wiring, group: Group, limits: Mapping[str, int]) -> Placement:
    links = [synapse_bits(link) for link in wiring.links if link.target == group.name]
    incoming = scipy.sparse.hstack([scipy.sparse.csr_matrix((group.size, 1), dtype=np.int64), *links], "coo")
    per_core = min(group.size, limits["neurons_per_core"])
    while (share := _fullest_share(incoming, per_core, limits)) > 1 and per_core > 1:
        per_core = max(per_core // share, 1)
    total = int(words_on_cores(incoming, per_core, limits).sum())
    if per_core == group.size:
        per_core *= max(1 // share, 1)
    return Placement(group, int(incoming.nnz), total, per_core, int(np.bincount(incoming.row, minlength=1).max()))
