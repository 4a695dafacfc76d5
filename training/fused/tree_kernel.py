"""SpikeNet's whole forward and backward pass as one kernel, a few trees at a time so that all stays in the cache.

Arrays are float32, with channels padded to whole blocks. A name that starts with `of_` is a gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.randomness import mix
from spikeloom.kernels.compiling import kernel, routine, subroutine
from spikeloom.kernels.float_product import multiply
from spikeloom.kernels.gathering import pool, prefetch_rows
from spikeloom.kernels.integer_product import Packed, multiply_integers
from spikeloom.kernels.lanes import LANES, WIDE, convert, load, maximum, store, store_clipped, where
from spikeloom.training.fused import neuron_kernel

NO_CHILDREN = -1
_STEPS_AHEAD = 3


class TileWeights(NamedTuple):
    """`transposed` is a copy of `matrix.T`. If `is_packed`, the matrix is also `packed · 2^exponent`."""

    matrix: Array
    transposed: Array
    is_packed: bool
    packed: Packed
    exponent: int


class TileLinear(NamedTuple):
    """`inputs @ weights.matrix`. In the first layer, `words` holds the inputs as int16 too."""

    inputs: Array
    words: Array
    of_inputs: Array
    weights: TileWeights
    of_weights: Array


class TileWiring(NamedTuple):
    """A population's slots are the tree's from `first` on, and each has `fanout` children from `first_child` on.

    Above the first layer, `children` is the population whose spikes are to be pooled, unless it sums them itself.
    """

    first: int
    first_child: int
    fanout: int
    reads_features: bool
    takes_max: bool
    children: int


class TilePopulation(NamedTuple):
    own: TileLinear
    neighbours: TileLinear
    wiring: TileWiring
    neurons: neuron_kernel.TileNeurons
    rows: Array  # one number: how many rows of the inputs are in use


class TreeData(NamedTuple):
    """`nodes` is `[trees, steps, slots]`. Each tree has a first step with input, and a seed for dropout.

    To learn, each also has either a class in `labels`, or its logits' gradients in `of_logits`. The other is empty.
    """

    features: Array
    nodes: Array
    arrival: Array
    seeds: Array
    labels: Array
    of_logits: Array


class TileReadout(NamedTuple):
    """`logits` has a row for each tree of a tile."""

    linear: TileLinear
    bias: Array
    of_bias: Array
    logits: Array


@kernel
def run_trees(
    trees: TreeData, populations: tuple[TilePopulation, ...], count: int, readout: TileReadout, logits: Array
) -> float:
    """Fill `logits`, using the first `count` populations, and add up gradients if the trees say what to learn.

    Returns the summed cross-entropy, if they have labels.
    """
    loss = 0.0
    for place in range(count):
        neuron_kernel.run_silent_slot(populations[place].neurons)
    for first in range(0, len(logits), len(readout.logits)):
        tile = min(len(readout.logits), len(logits) - first)
        for place in range(count):
            population = populations[place]
            children = populations[max(population.wiring.children, 0)].neurons.spikes
            _forward(trees, first, tile, population, place, children)
        multiply(readout.linear.inputs[:tile], readout.linear.weights.matrix, readout.logits[:tile], False)
        for tree in range(tile):
            for output in range(logits.shape[1]):
                logits[first + tree, output] = readout.logits[tree, output] + readout.bias[output]

        of_logits = readout.logits
        if len(trees.labels):
            loss += _cross_entropy(logits[first : first + tile], trees.labels[first:], of_logits)
        elif len(trees.of_logits):
            for tree in range(tile):
                for output in range(logits.shape[1]):
                    of_logits[tree, output] = trees.of_logits[first + tree, output]
        else:
            continue
        for tree in range(tile):
            for output in range(logits.shape[1]):
                readout.of_bias[output] += of_logits[tree, output]
        linear_backward(readout.linear, of_logits[:tile], True)
        for place in range(count - 1, -1, -1):
            population = populations[place]
            below = populations[max(population.wiring.children, 0)].neurons
            _backward(tile, population, below.spikes, below.of_spikes)
    return loss


@routine
def _forward(trees: TreeData, first: int, tile: int, population: TilePopulation, place: int, children: Array) -> None:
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
    neuron_kernel.forward(neurons, tile * slots, rows[0], own.weights.is_packed)


@routine
def _backward(tile: int, population: TilePopulation, children: Array, of_children: Array) -> None:
    own, neighbours, wiring, neurons, rows = population
    slots = wiring.first_child - wiring.first
    neuron_kernel.backward(neurons, tile * slots)
    of_currents = neurons.spare[: rows[0]]
    for linear in own, neighbours:
        linear_backward(linear, of_currents, not wiring.reads_features)
    if wiring.children != NO_CHILDREN:
        _share_among_children(children, of_children, wiring, tile * slots, neighbours)


@routine
def linear_backward(linear: TileLinear, of_out: Array, reaches_inputs: bool) -> None:
    multiply(linear.inputs[: len(of_out)].T, of_out, linear.of_weights, True)
    if reaches_inputs:
        multiply(of_out, linear.weights.transposed, linear.of_inputs[: len(of_out)], False)


@routine
def _gather(
    trees: TreeData, first: int, tile: int, wiring: TileWiring, own: TileLinear, pooled: TileLinear, places: Array
) -> int:
    """Fill the first layer's inputs from each tree's arrival on, and return their number."""
    features = trees.features
    steps = trees.nodes.shape[1]
    fanout = wiring.fanout
    slots = wiring.first_child - wiring.first
    last_child = wiring.first_child + slots * fanout
    count = 0
    for tree in range(first, first + tile):
        arrival = trees.arrival[tree]
        own_places = places[(tree - first) * slots :]
        for step in range(steps):
            if arrival <= step + _STEPS_AHEAD < steps:
                later = trees.nodes[tree, step + _STEPS_AHEAD]
                prefetch_rows(features, min(step + _STEPS_AHEAD, len(features) - 1), later[wiring.first : last_child])
            snapshot = min(step, len(features) - 1)
            sampled = trees.nodes[tree, step]
            for slot in range(slots):
                if step < arrival:
                    own_places[slot, step] = -1
                    continue
                row = count + slot * (steps - arrival) + step - arrival
                own_places[slot, step] = row
                node = sampled[wiring.first + slot : wiring.first + slot + 1]
                children = sampled[wiring.first_child + slot * fanout : wiring.first_child + (slot + 1) * fanout]
                _read_row(features, snapshot, node, False, own, row)
                _read_row(features, snapshot, children, wiring.takes_max, pooled, row)
        count += slots * (steps - arrival)
    return count


@subroutine
def _read_row(features: Array, snapshot: int, members: Array, takes_max: bool, linear: TileLinear, row: int) -> None:
    for at in range(0, linear.inputs.shape[1], WIDE):
        values = pool(features, snapshot, members, at, takes_max)
        store_clipped(linear.words, (row, at), values)
        store_clipped(linear.inputs, (row, at), convert(values, np.float32))


@subroutine
def _pool_children(children: Array, wiring: TileWiring, parents: int, pooled: Array) -> None:
    for parent in range(parents):
        for step in range(children.shape[1]):
            for at in range(0, children.shape[2], LANES):
                total = convert(0, np.float32)
                for child in range(parent * wiring.fanout, (parent + 1) * wiring.fanout):
                    spikes = load(children, (child, step, at))
                    total = maximum(total, spikes) if wiring.takes_max else total + spikes
                store(pooled, (parent * children.shape[1] + step, at), total)


@subroutine
def _share_among_children(
    children: Array, of_children: Array, wiring: TileWiring, parents: int, pooled: TileLinear
) -> None:
    """Children that tie for a maximum share its gradient."""
    for parent in range(parents):
        family = range(parent * wiring.fanout, (parent + 1) * wiring.fanout)
        for step in range(children.shape[1]):
            for at in range(0, children.shape[2], LANES):
                row = parent * children.shape[1] + step, at
                share = load(pooled.of_inputs, row)
                least = convert(0, np.float32)
                if wiring.takes_max:
                    least = load(pooled.inputs, row)
                    ties = convert(0, np.float32)
                    for child in family:
                        ties = where(load(children, (child, step, at)) >= least, ties + 1, ties)
                    share = share / ties
                for child in family:
                    place = child, step, at
                    own_share = where(load(children, place) >= least, share, 0)
                    store(of_children, place, load(of_children, place) + own_share)


@subroutine
def _cross_entropy(logits: Array, labels: Array, of_logits: Array) -> float:
    loss = 0.0
    for tree in range(len(logits)):
        largest = logits[tree, 0]
        total = 0.0
        for logit in logits[tree]:
            largest = max(largest, logit)
        for logit in logits[tree]:
            total += math.exp(logit - largest)
        loss += math.log(total) + largest - logits[tree, labels[tree]]
        for class_, logit in enumerate(logits[tree]):
            of_logits[tree, class_] = math.exp(logit - largest) / total - (class_ == labels[tree])
    return loss
