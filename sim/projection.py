"""The native engine's synapses: one projection's matrix product. Its plain twin is `reference.trace`.

It works on a tile of visits, each one sample at one time step, with an input row for every slot of every visit.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.conversion.stages.spiking import Population
from spikeloom.kernels.compiling import as_int, routine, subroutine
from spikeloom.kernels.gathering import pool, prefetch_rows
from spikeloom.kernels.integer_product import NARROW_ROWS, Packed, multiply_integers
from spikeloom.kernels.lanes import LANES, WIDE, as_mask, convert, load, load_wide, padded, prefetch, store, where

SAMPLE, STEP = 0, 1
VALUES, BITS, FEATURES = 0, 1, 2

_TILE_ROWS, _VISITS_AHEAD = 60, 4
_unsigned = np.uint64  # spares an index the check for counting from the end


class Synapses(NamedTuple):
    """A projection's weights, `packed · 2^exponent`."""

    packed: Packed
    exponent: int


class Signal(NamedTuple):
    """A projection's source, of which each row pools `group` slots, from `first` on. Its `kind` says what is read.

    Attributes:
        values: int16 `[steps, samples, slots, channels]`.
        bits: A population's spikes, a bit each: uint32 `[samples + 1, steps, slots, words]`.
        features: Read through `trees`, `[samples, steps, slots]`.
        rows: The features, with their first two axes joined.
    """

    kind: int
    values: Array
    bits: Array
    features: Array
    rows: Array
    trees: Array
    first: int
    group: int
    takes_max: bool


class Tile(NamedTuple):
    """The working memory for a tile of visits.

    Attributes:
        places: `[projections, visits, slots]`: a row of `currents[projection]`.
        currents: Each table holds products, then sums of products, and ends in a row of zeros.
        members: `[visits, slots · 2]`: the same for each node that a slot reads.
        listed: The row of the features that each input is.
        seen: A hash table from a node to its input.
    """

    words: Array
    bytes: Array
    currents: Array
    places: Array
    members: Array
    listed: Array
    seen: Array


def new_tile(population: Population) -> Tile:
    projections, slots, channels = len(population.projections), population.slots, padded(population.channels)
    inputs = max(projection.weights.shape[1] for projection in population.projections)
    visits = max(_TILE_ROWS // slots, 1)
    rows, width = 2 * visits * slots + NARROW_ROWS, inputs + -inputs % WIDE
    return Tile(
        words=aligned_zeros((rows, width), np.int16),
        bytes=aligned_zeros((rows, width), np.int8),
        currents=aligned_zeros((projections, 2 * rows, channels), np.int32),
        places=np.empty((projections, visits, slots), np.uint32),
        members=np.empty((visits, 2 * slots), np.uint32),
        listed=np.zeros(rows, np.int64),
        seen=np.zeros(256, np.uint32),
    )


@routine
def project(source: Signal, synapses: Synapses, tile: Tile, projection: int, visits: Array) -> bool:
    """Fill the projection's currents and places. If it returns true, `add_pairs` has yet to finish them."""
    currents, places, packed = tile.currents[projection], tile.places[projection], synapses.packed
    # Two products of bytes cost no more than one of their sum, and a node that comes again is projected once.
    in_pairs = source.kind == FEATURES and source.group == 2 and packed.takes_bytes and not source.takes_max
    if packed.takes_bytes:
        rows = _read(source, in_pairs, visits, tile, tile.bytes, packed.zero, tile.members if in_pairs else places)
        multiply_integers(tile.bytes, rows, packed, 0 if in_pairs else synapses.exponent, currents)
        return in_pairs
    rows = _read(source, False, visits, tile, tile.words, 0, places)
    multiply_integers(tile.words, rows, packed, synapses.exponent, currents)
    return False


@routine
def add_pairs(members: Array, exponent: int, currents: Array, places: Array) -> None:
    """Add the products of each slot's two children, and point `places` at the sums."""
    for visit in range(len(members)):
        for slot in range(places.shape[1]):
            row = places[visit, slot] = len(currents) // 2 + visit * places.shape[1] + slot
            one, other = currents[members[visit, 2 * slot]], currents[members[visit, 2 * slot + 1]]
            for at in range(0, len(one), LANES):
                store(currents, (row, at), load(one, (at,)) + load(other, (at,)) << exponent)


@subroutine
def _read(source: Signal, by_node: bool, visits: Array, tile: Tile, inputs: Array, zero: int, places: Array) -> int:
    """Fill `inputs`, in which `zero` stands for 0, and return the number of its rows."""
    slots: int = places.shape[1]
    if source.kind == FEATURES and (by_node or source.group == 1):
        rows = _list_rows(source, visits, tile.listed, tile.seen, places, tile.currents.shape[1] - 1)
        _copy_rows(source.rows, tile.listed[:rows], inputs, zero)
        return rows
    for visit in range(len(visits)):
        for slot in range(slots):
            places[visit, slot] = visit * slots + slot
    if source.kind == FEATURES:
        _pool_features(source, visits, inputs, zero, places, tile.currents.shape[1] - 1)
    elif source.kind == BITS:
        _add_bits(source.bits, source.group, visits, inputs, zero)
    else:
        _add_values(source.values, source.group, visits, inputs, zero)
    return len(visits) * slots


@routine
def _list_rows(source: Signal, visits: Array, listed: Array, seen: Array, places: Array, nothing: int) -> int:
    """List the distinct rows of features that the visits read, with no branch that the processor could not predict."""
    rows, (snapshots, nodes, _) = 0, source.features.shape
    for visit in range(len(visits)):
        sample, step, found = visits[visit, SAMPLE], visits[visit, STEP], places[visit]
        if sample == len(source.trees):
            for member in range(len(found)):
                found[member] = nothing
            continue
        start, tree = min(as_int(step), snapshots - 1) * nodes, source.trees[sample, step][source.first :]
        for member in range(len(found)):
            wanted = listed[_unsigned(rows)] = start + tree[member]
            row = as_int(seen[_unsigned(wanted & 255)])
            is_known = (row - rows & (listed[_unsigned(row)] ^ wanted) - 1) >> 63  # all ones, or zero
            found[member] = seen[_unsigned(wanted & 255)] = rows + (row - rows & is_known)
            rows += 1 + is_known
    return rows


@routine
def _copy_rows(features: Array, listed: Array, inputs: Array, zero: int) -> None:
    for row in listed:
        prefetch(features, (row, 0))
        prefetch(features, (row, features.shape[1] - 1))
    for row in range(len(listed)):
        for at in range(0, features.shape[1], WIDE):
            store(inputs, (row, at), convert(load_wide(features, (listed[row], at)), inputs.dtype) + zero)


@routine
def _pool_features(source: Signal, visits: Array, inputs: Array, zero: int, places: Array, nothing: int) -> None:
    features, group, slots = source.features, source.group, places.shape[1]
    for visit in range(-_VISITS_AHEAD, len(visits)):
        later = visits[min(visit + _VISITS_AHEAD, len(visits) - 1)]
        if later[SAMPLE] < len(source.trees):
            members = source.trees[later[SAMPLE], later[STEP]][source.first :][: slots * group]
            prefetch_rows(features, min(as_int(later[STEP]), len(features) - 1), members)
        sample, step = visits[max(visit, 0), SAMPLE], visits[max(visit, 0), STEP]
        for slot in range(slots if visit >= 0 else 0):
            if sample == len(source.trees):
                places[visit, slot] = nothing
                continue
            members = source.trees[sample, step][source.first + slot * group :][:group]
            for at in range(0, features.shape[2], WIDE):
                pooled = pool(features, min(as_int(step), len(features) - 1), members, at, source.takes_max)
                store(inputs, (visit * slots + slot, at), convert(pooled, inputs.dtype) + zero)


@routine
def _add_bits(bits: Array, group: int, visits: Array, inputs: Array, zero: int) -> None:
    slots = bits.shape[2] // group
    for visit in range(len(visits)):
        fired = bits[visits[visit, SAMPLE], visits[visit, STEP]]
        for slot in range(slots):
            members, out = fired[slot * group :][:group], inputs[_unsigned(visit * slots + slot)]
            for word in range(fired.shape[1]):
                total = convert(as_mask(members[0, word]), out.dtype) + zero
                for member in range(1, group):
                    total = where(as_mask(members[_unsigned(member), word]), total + 1, total)
                store(out, (word * WIDE,), total)


@routine
def _add_values(values: Array, group: int, visits: Array, inputs: Array, zero: int) -> None:
    slots = values.shape[2] // group
    for visit in range(len(visits)):
        given = values[visits[visit, STEP], visits[visit, SAMPLE]]
        for slot in range(slots):
            for at in range(0, given.shape[1], WIDE):
                total = load_wide(given, (slot * group, at))
                for member in range(slot * group + 1, (slot + 1) * group):
                    total = total + load_wide(given, (member, at))
                store(inputs, (visit * slots + slot, at), convert(total, inputs.dtype) + zero)
