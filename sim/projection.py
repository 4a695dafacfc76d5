"""One projection on a tile of visits, each a sample at one step. It has a row for every slot of every visit."""

from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.base.compiling import routine, subroutine
from spikeloom.base.lanes import LANES, Lanes, as_mask, convert, count, load, load_clipped, padded, store
from spikeloom.sim.host import pool, prefetch_rows
from spikeloom.sim.product import BYTE_ZERO, NARROW_ROWS, WIDE_BLOCKS, WIDE_ROWS, Packed, integer_product

SAMPLE, STEP = 0, 1
VALUES, BITS, FEATURES = 0, 1, 2

_TILE_ROWS = 60
_unsigned = np.uint64  # spares an index the check for counting from the end
_signed: Any = np.int64


class Synapses(NamedTuple):
    """A row with at most `masked_up_to` non-zero inputs is summed, not multiplied. At -1 they are not counted."""

    padded: Array
    packed: Packed
    exponent: int
    masked_up_to: int
    is_graded: bool
    rounds_each_synapse: bool


class Signal(NamedTuple):
    """A projection's source, of which each row pools `group` slots, from `first` on. Its `kind` says what is read.

    Attributes:
        values: int16 `[steps, samples, slots, channels]`.
        bits: A population's spikes, a bit each: uint16 `[samples + 1, steps, slots, blocks]`.
        features: Read through `trees`.
    """

    kind: int
    values: Array
    bits: Array
    features: Array
    trees: Array
    first: int
    group: int
    takes_max: bool


class Tile(NamedTuple):
    """Working memory. `places[projection, visit, slot]` is a row of `currents[projection]`.

    That table holds products first, then masked sums, and ends in a row of zeros.
    """

    words: Array
    bytes: Array
    active: Array
    moves: Array
    currents: Array
    places: Array


def new_tile(projections: int, slots: int, inputs: int, channels: int) -> Tile:
    visits = max(_TILE_ROWS // slots, 1)
    rows = visits * slots + NARROW_ROWS
    return Tile(
        words=aligned_zeros((rows, padded(inputs)), np.int16),
        bytes=aligned_zeros((rows, padded(inputs)), np.int8),
        active=np.empty(inputs + 1, np.int64),
        moves=np.empty(2 * rows, np.uint32),
        currents=aligned_zeros((projections, 2 * rows, channels), np.int32),
        places=np.empty((projections, visits, slots), np.uint32),
    )


@routine
def project(source: Signal, synapses: Synapses, tile: Tile, projection: int, visits: Array, upcoming: Array) -> None:
    """Fill the projection's currents and places. Meanwhile the features of the `upcoming` visits are fetched."""
    currents, places, packed = tile.currents[projection], tile.places[projection], synapses.packed
    if packed.takes_bytes:
        rows = _read(source, visits, tile.bytes, BYTE_ZERO, places, len(currents) - 1)
    else:
        rows = _read(source, visits, tile.words, 0, places, len(currents) - 1)
    if synapses.masked_up_to >= 0:
        rows = _sum_sparse_rows(synapses, tile.words[:rows], tile.active, currents, tile.moves)
        for visit in range(len(visits)):
            for slot in range(places.shape[1]):
                places[visit, slot] = tile.moves[places[visit, slot]]
    block, blocks, fetched = 0, len(packed.weights), 0
    to_fetch = len(upcoming) if source.kind == FEATURES else 0
    share = to_fetch // ((rows // WIDE_ROWS + 1) * max(blocks // WIDE_BLOCKS, 1)) + 1  # so few that nothing waits
    while block < blocks:
        is_wide = block + WIDE_BLOCKS <= blocks
        for row in range(0, rows, WIDE_ROWS if is_wide else NARROW_ROWS):
            for visit in range(fetched, min(fetched + share, to_fetch)):
                _prefetch(source, upcoming[_unsigned(visit)], places.shape[1])
            fetched += share
            integer_product(tile.words, tile.bytes, row, packed, block, is_wide, synapses.exponent, currents)
        block += WIDE_BLOCKS if is_wide else 1


@subroutine
def _prefetch(source: Signal, visit: Array, slots: int) -> None:
    if visit[SAMPLE] < source.trees.shape[1]:
        members = source.trees[visit[STEP], visit[SAMPLE]][source.first : source.first + slots * source.group]
        prefetch_rows(source.features, min(_signed(visit[STEP]), len(source.features) - 1), members)


@subroutine
def _read(source: Signal, visits: Array, inputs: Array, zero: int, places: Array, nothing: int) -> int:
    """Fill `inputs`, in which `zero` stands for 0, and return the number of its rows."""
    if source.kind == FEATURES:
        return _read_features(source, visits, inputs, zero, places, nothing)
    slots: int = places.shape[1]
    for visit in range(len(visits)):
        sample, step = visits[visit, SAMPLE], visits[visit, STEP]
        for slot in range(slots):
            places[visit, slot], first, out = visit * slots + slot, slot * source.group, inputs[visit * slots + slot]
            if source.kind == BITS:
                fired = source.bits[sample, step][first : first + source.group]
                for block in range(fired.shape[1]):
                    total = convert(zero, out.dtype)
                    for member in range(len(fired)):
                        total = total + convert(as_mask(fired[member, block]), out.dtype)
                    store(out, (block * LANES,), total)
            else:
                given = source.values[step, sample][first : first + source.group]
                for at in range(0, given.shape[1], LANES):
                    total = convert(zero, out.dtype)
                    for member in range(len(given)):
                        total = total + convert(load_clipped(given, (member, at)), out.dtype)
                    store(out, (at,), total)
    return len(visits) * slots


@routine
def _read_features(source: Signal, visits: Array, inputs: Array, zero: int, places: Array, nothing: int) -> int:
    """A slot that pools the same one or two nodes as the slot before it shares that slot's row."""
    rows, group, width = 0, source.group, source.features.shape[2]
    for visit in range(len(visits)):
        sample, step = visits[visit, SAMPLE], visits[visit, STEP]
        if sample == source.trees.shape[1]:
            for slot in range(places.shape[1]):
                places[visit, slot] = nothing
            continue
        snapshot, tree = min(_signed(step), len(source.features) - 1), source.trees[step, sample][source.first :]
        table, earlier = source.features[_unsigned(snapshot)], -1
        for slot in range(places.shape[1]):
            out = inputs[_unsigned(rows)]
            one, other = _signed(tree[_unsigned(slot * group)]), _signed(tree[_unsigned(slot * group + group - 1)])
            if group == 1:
                for at in range(0, width, LANES):
                    store(out, (at,), convert(load_clipped(table, (one, at)), out.dtype) + zero)
            elif group == 2 and not source.takes_max:
                for at in range(0, width, LANES):
                    left, right = load_clipped(table, (one, at)), load_clipped(table, (other, at))
                    store(out, (at,), convert(left, out.dtype) + convert(right, out.dtype) + zero)
            else:
                members, earlier = tree[slot * group : (slot + 1) * group], -1
                for at in range(0, width, LANES):
                    pooled = pool(source.features, snapshot, members, at, source.takes_max)
                    store(out, (at,), convert(pooled, out.dtype) + zero)
            rows, earlier = rows + (one << 32 | other != earlier), one << 32 | other
            places[visit, slot] = rows - 1
    return rows


@routine
def _sum_sparse_rows(synapses: Synapses, inputs: Array, active: Array, currents: Array, moves: Array) -> int:
    """Close up the rows that need the product, and return their number. `moves` says where each current will be."""
    dense, nothing = 0, len(currents) - 1
    moves[nothing] = nothing
    for row in range(len(inputs)):
        nonzero = 0
        for at in range(0, len(synapses.padded), LANES):
            nonzero += count(load(inputs, (row, at)) != 0)
        if nonzero > synapses.masked_up_to:
            for at in range(0, len(synapses.padded) if dense < row else 0, LANES):
                store(inputs, (dense, at), load(inputs, (row, at)))
            moves[row], dense = dense, dense + 1
        elif nonzero:
            moves[row] = len(currents) // 2 + row
            _masked_sum(synapses, inputs[row], active, currents[moves[row]])
        else:
            moves[row] = nothing
    return dense


@subroutine
def _masked_sum(synapses: Synapses, values: Array, active: Array, current: Array) -> None:
    """Add only the weight rows of the inputs that fired."""
    fired = 0
    for channel in range(len(synapses.padded)):
        active[fired] = channel
        fired += values[channel] != 0
    up, down = max(synapses.exponent, 0), max(-synapses.exponent, 0)
    for at in range(0, len(current), LANES):
        total = convert(0, np.int32)
        for channel in active[:fired]:
            value, weights = (values[_unsigned(channel)], convert(load(synapses.padded, (channel, at)), np.int32))
            if not synapses.rounds_each_synapse:
                total = total + weights * value
            elif synapses.is_graded:
                total = total + round_away(weights * value, down)
            else:  # each of the pooled spikes has a synapse of its own
                total = total + round_away(weights, down) * value
        store(current, (at,), total if synapses.rounds_each_synapse else total << up >> down)


@subroutine
def round_away(products: Lanes, bits: int) -> Lanes:
    """`products / 2^bits`, with halves rounded away from zero."""
    return (products + (1 << (bits - 1)) + (products >> 31)) >> bits
