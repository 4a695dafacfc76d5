"""Gathers and multiplies the first layer's input features. Its plain twin is `TreeConv.forward`.

A tree often holds a node twice at a step, and each distinct row is multiplied only once. A population has two
*sides*: 0 reads each slot's own features, and 1 its children's, pooled.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array, aligned_zeros
from spikeloom.kernels.compiling import as_int, routine
from spikeloom.kernels.gathering import pool, prefetch_rows
from spikeloom.kernels.gradient_product import GradientScratch, new_scratch
from spikeloom.kernels.integer_product import NARROW_ROWS, multiply_integers
from spikeloom.kernels.lanes import LANES, WIDE, convert, load, store, store_clipped
from spikeloom.training.fused.neuron_kernel import clear
from spikeloom.training.fused.tiles import TileLinear, TileWeights, TileWiring
from spikeloom.training.fused.visits import SAMPLE, STEP

_VISITS_AHEAD = 3
_SLOTS_LOOKED_BACK = 8


class DistinctRows(NamedTuple):
    """The distinct rows of input features in a tile.

    Attributes:
        words: int16 `[2, rows, channels]`, of which each side uses its `counts`. Only rounded weights read them.
        bytes: The same for the latest side, if its weights take bytes.
        keys: For each slot of the tree at hand, what tells its row from others.
    """

    words: Array
    bytes: Array
    counts: Array
    keys: Array
    scratch: GradientScratch


def new_feature_rows(rows: int, inputs: int, outputs: int) -> DistinctRows:
    inputs += -inputs % WIDE
    return DistinctRows(
        words=aligned_zeros((2, rows + NARROW_ROWS, inputs), np.int16),
        bytes=aligned_zeros((rows + NARROW_ROWS, inputs), np.int8),
        counts=np.zeros(2, np.int64),
        keys=np.zeros(rows, np.int64),
        scratch=new_scratch(rows, inputs, outputs),
    )


@routine
def gather(
    features: Array,
    trees: Array,
    visits: Array,
    wiring: TileWiring,
    side: int,
    linear: TileLinear,
    rows: DistinctRows,
    places: Array,
) -> int:
    """Fill a side's inputs and its `places`. Returns the number of rows."""
    slots = wiring.first_child - wiring.first
    first, size = (wiring.first_child, wiring.fanout) if side else (wiring.first, 1)
    count = 0
    for visit in range(-_VISITS_AHEAD, len(visits)):
        if visit + _VISITS_AHEAD < len(visits):
            later = visits[visit + _VISITS_AHEAD]
            nodes = trees[later[SAMPLE], later[STEP]][first : first + slots * size]
            prefetch_rows(features, min(as_int(later[STEP]), len(features) - 1), nodes)
        if visit < 0:
            continue
        nodes = trees[visits[visit, SAMPLE], visits[visit, STEP]]
        snapshot = min(as_int(visits[visit, STEP]), len(features) - 1)
        for slot in range(slots):
            members = nodes[first + slot * size :][:size]
            one = np.int64(members[0])
            other = np.int64(members[size - 1])
            key = rows.keys[slot] = min(one, other) << 32 | max(one, other) if size <= 2 else -1 - slot
            row = count
            for earlier in range(max(slot - _SLOTS_LOOKED_BACK, 0), slot):
                known = places[np.uint64(visit * slots + earlier), np.uint64(side)]
                row = as_int(known) if rows.keys[np.uint64(earlier)] == key else row
            places[visit * slots + slot, side] = row
            if row < count:
                continue
            count += 1
            for at in range(0, linear.inputs.shape[1], WIDE):
                values = pool(features, snapshot, members, at, wiring.takes_max)
                if not linear.weights.is_packed:
                    store_clipped(linear.inputs, (row, at), convert(values, np.float32))
                    continue
                store(rows.words, (side, row, at), values)
                if linear.weights.packed.takes_bytes:
                    store(rows.bytes, (row, at), convert(values, np.int8) + linear.weights.packed.zero)
    rows.counts[side] = count
    return count


@routine
def read_nothing(places: Array, side: int, products: Array) -> None:
    """Give every slot a product of zero, for the silent tree, which has no input."""
    clear(products[:1])
    for row in range(len(places)):
        places[row, side] = 0


@routine
def multiply_features(rows: DistinctRows, side: int, weights: TileWeights, out: Array) -> None:
    """Multiply the rows of the side that was gathered last by the weights. `out` gets the bits of int32."""
    if weights.packed.takes_bytes:
        multiply_integers(rows.bytes, rows.counts[side], weights.packed, weights.exponent, out)
    else:
        multiply_integers(rows.words[side], rows.counts[side], weights.packed, weights.exponent, out)


@routine
def sum_equal_rows(grad_currents: Array, places: Array, side: int, grad_products: Array) -> None:
    """Sum the gradients of the slots that share a product. Products are numbered as they first come."""
    begun = 0
    for slot in range(len(places)):
        row = as_int(places[slot, side])
        for at in range(0, grad_products.shape[1], LANES):
            total = load(grad_currents, (slot, at))
            store(grad_products, (row, at), total + load(grad_products, (row, at)) if row < begun else total)
        begun = max(begun, row + 1)
