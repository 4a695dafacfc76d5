"""SpikeNet's whole forward and backward pass as one kernel, a few trees at a time so that all stays in the cache.

Arrays are float32, with channels padded to whole blocks. A name that starts with `of_` is a gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.randomness import mix
from spikeloom.kernels.compiling import kernel, routine, subroutine
from spikeloom.kernels.float_product import add_bfloat16_product, multiply
from spikeloom.kernels.integer_product import Packed, multiply_integers
from spikeloom.kernels.lanes import LANES, WIDE, convert, load, maximum, store, store_clipped, where
from spikeloom.sim.host import pool, prefetch_rows
from spikeloom.training import kernels

NO_CHILDREN = -1
_STEPS_AHEAD = 3


class Weights(NamedTuple):
    """`transposed` is a copy of `matrix.T`. If `is_packed`, the matrix is also `packed · 2^exponent`."""

    matrix: Array
    transposed: Array
    is_packed: bool
    packed: Packed
    exponent: int


class Linear(NamedTuple):
    """`inputs @ weights.matrix`. In the first layer, `words` holds the inputs as int16 too."""

    inputs: Array
    words: Array
    of_inputs: Array
    weights: Weights
    of_weights: Array


class Wiring(NamedTuple):
    """A population's slots are the tree's from `first` on, and each has `fanout` children from `first_child` on.

    Above the first layer, `children` is the population whose spikes are to be pooled, unless it sums them itself.
    """

    first: int
    first_child: int
    fanout: int
    reads_features: bool
    takes_max: bool
    children: int


class Population(NamedTuple):
    own: Linear
    neighbours: Linear
    wiring: Wiring
    neurons: kernels.Neurons
    rows: Array  # one number: how many rows of the inputs are in use


class Trees(NamedTuple):
    """`nodes` is `[trees, steps, slots]`. Each tree has a first step with input, a seed for dropout and a class."""

    features: Array
    nodes: Array
    arrival: Array
    seeds: Array
    labels: Array


class Readout(NamedTuple):
    """`logits` has a row for each tree of a tile."""

    linear: Linear
    bias: Array
    of_bias: Array
    logits: Array


@kernel
def run_trees(
    trees: Trees,
    populations: tuple[Population, ...],
    count: int,
    readout: Readout,
    learns: bool,
    pairs: Array,
    logits: Array,
) -> float:
    """Fill `logits`, using the first `count` populations. If it `learns`, add up gradients and return the summed loss.

    With room in `pairs`, the first layer's weights get their gradients from a bfloat16 product.
    """
    loss = 0.0
    for place in range(count):
        kernels.run_silent_slot(populations[place].neurons)
    for first in range(0, len(logits), len(readout.logits)):
        tile = min(len(readout.logits), len(logits) - first)
        for place in range(count):
            population = populations[place]
            children = populations[max(population.wiring.children, 0)].neurons.spikes
            _forward(trees, first, tile, population, place, children)
        multiply(readout.linear.inputs[:tile], readout.linear.weights.matrix, readout.logits[:tile], False)
        for tree in range(tile):
            for class_ in range(logits.shape[1]):
                logits[first + tree, class_] = readout.logits[tree, class_] + readout.bias[class_]
        if not learns:
            continue
        loss += _cross_entropy(logits[first : first + tile], trees.labels[first:], readout.logits, readout.of_bias)
        _linear_backward(readout.linear, readout.logits[:tile], True, pairs[:0])
        for place in range(count - 1, -1, -1):
            population = populations[place]
            below = populations[max(population.wiring.children, 0)].neurons
            _backward(tile, population, below.spikes, below.of_spikes, pairs)
    return loss


@routine
def _forward(trees: Trees, first: int, tile: int, population: Population, place: int, children: Array) -> None:
    own, neighbours, wiring, neurons, rows = population
    slots = wiring.first_child - wiring.first
    for row in range(tile * slots):
        neurons.seeds[row] = mix(mix(trees.seeds[first + row // slots], place), row % slots)
    if wiring.reads_features:
        rows[0] = _gather(trees, first, tile, wiring, own, neighbours, neurons.places)
    else:
        rows[0] = tile * slots * trees.nodes.shape[1]
        if wiring.children != NO_CHILDREN:
            _pool_children(children, wiring, tile * slots, neighbours.inputs)
    for linear, out in (own, neurons.currents), (neighbours, neurons.spare):
        if linear.weights.is_packed:  # the native engine's product, which is twice as fast
            multiply_integers(linear.words, rows[0], linear.weights.packed, linear.weights.exponent, out)
        else:
            multiply(linear.inputs[: rows[0]], linear.weights.matrix, out[: rows[0]], False)
    kernels.forward(neurons, tile * slots, rows[0], own.weights.is_packed)


@routine
def _backward(tile: int, population: Population, children: Array, of_children: Array, pairs: Array) -> None:
    own, neighbours, wiring, neurons, rows = population
    slots, of_currents = wiring.first_child - wiring.first, neurons.spare[: rows[0]]
    kernels.backward(neurons, tile * slots)
    for linear in own, neighbours:
        _linear_backward(linear, of_currents, not wiring.reads_features, pairs[: len(pairs) * wiring.reads_features])
    if wiring.children != NO_CHILDREN:
        _share_among_children(children, of_children, wiring, tile * slots, neighbours)


@routine
def _linear_backward(linear: Linear, of_out: Array, reaches_inputs: bool, pairs: Array) -> None:
    inputs = linear.inputs[: len(of_out)]
    if len(pairs):
        add_bfloat16_product(inputs, of_out, pairs, linear.of_weights)
    else:
        multiply(inputs.T, of_out, linear.of_weights, True)
    if reaches_inputs:
        multiply(of_out, linear.weights.transposed, linear.of_inputs[: len(of_out)], False)


@routine
def _gather(trees: Trees, first: int, tile: int, wiring: Wiring, own: Linear, pooled: Linear, places: Array) -> int:
    """Fill the first layer's inputs from each tree's arrival on, and return their number."""
    features, nodes, fanout, slots = trees.features, trees.nodes, wiring.fanout, wiring.first_child - wiring.first
    count, steps, last_child = 0, nodes.shape[1], wiring.first_child + slots * fanout
    for tree in range(first, first + tile):
        arrival, own_places = trees.arrival[tree], places[(tree - first) * slots :]
        for step in range(steps):
            for slot in range(slots):
                own_places[slot, step] = count + slot * (steps - arrival) + step - arrival if step >= arrival else -1
            if arrival <= step + _STEPS_AHEAD < steps:
                later = nodes[tree, step + _STEPS_AHEAD]
                prefetch_rows(features, min(step + _STEPS_AHEAD, len(features) - 1), later[wiring.first : last_child])
            snapshot, sampled = min(step, len(features) - 1), nodes[tree, step]
            for slot in range(slots if step >= arrival else 0):
                node, row = sampled[wiring.first + slot : wiring.first + slot + 1], own_places[slot, step]
                children = sampled[wiring.first_child + slot * fanout : wiring.first_child + (slot + 1) * fanout]
                _read_row(features, snapshot, node, False, own, row)
                _read_row(features, snapshot, children, wiring.takes_max, pooled, row)
        count += slots * (steps - arrival)
    return count


@subroutine
def _read_row(features: Array, snapshot: int, members: Array, takes_max: bool, linear: Linear, row: int) -> None:
    for at in range(0, linear.inputs.shape[1], WIDE):
        values = pool(features, snapshot, members, at, takes_max)
        store_clipped(linear.words, (row, at), values)
        store_clipped(linear.inputs, (row, at), convert(values, np.float32))


@subroutine
def _pool_children(children: Array, wiring: Wiring, parents: int, pooled: Array) -> None:
    for parent in range(parents):
        for step in range(children.shape[1]):
            for at in range(0, children.shape[2], LANES):
                total = convert(0, np.float32)
                for child in range(parent * wiring.fanout, (parent + 1) * wiring.fanout):
                    spikes = load(children, (child, step, at))
                    total = maximum(total, spikes) if wiring.takes_max else total + spikes
                store(pooled, (parent * children.shape[1] + step, at), total)


@subroutine
def _share_among_children(children: Array, of_children: Array, wiring: Wiring, parents: int, pooled: Linear) -> None:
    """Children that tie for a maximum share its gradient."""
    for parent in range(parents):
        family = range(parent * wiring.fanout, (parent + 1) * wiring.fanout)
        for step in range(children.shape[1]):
            for at in range(0, children.shape[2], LANES):
                row = parent * children.shape[1] + step, at
                share, least = load(pooled.of_inputs, row), convert(0, np.float32)
                if wiring.takes_max:
                    least, ties = load(pooled.inputs, row), convert(0, np.float32)
                    for child in family:
                        ties = where(load(children, (child, step, at)) >= least, ties + 1, ties)
                    share = share / ties
                for child in family:
                    place = child, step, at
                    store(
                        of_children, place, load(of_children, place) + where(load(children, place) >= least, share, 0)
                    )


@subroutine
def _cross_entropy(logits: Array, labels: Array, of_logits: Array, of_bias: Array) -> float:
    loss = 0.0
    for tree in range(len(logits)):
        largest, total = logits[tree, 0], 0.0
        for logit in logits[tree]:
            largest = max(largest, logit)
        for logit in logits[tree]:
            total += math.exp(logit - largest)
        loss += math.log(total) + largest - logits[tree, labels[tree]]
        for class_, logit in enumerate(logits[tree]):
            of_logits[tree, class_] = math.exp(logit - largest) / total - (class_ == labels[tree])
            of_bias[class_] += of_logits[tree, class_]
    return loss
