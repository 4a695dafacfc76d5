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
from spikeloom.kernels.gradient_product import add_weight_gradient
from spikeloom.kernels.lanes import LANES, convert, load, maximum, store, where
from spikeloom.kernels.records import Records, recall
from spikeloom.training.fused import neuron_kernel
from spikeloom.training.fused.feature_rows import DistinctRows, gather, multiply_features, sum_equal_rows
from spikeloom.training.fused.tiles import NO_CHILDREN, TileLinear, TileReadout, TileWiring, linear_backward


class TilePopulation(NamedTuple):
    own: TileLinear
    neighbours: TileLinear
    wiring: TileWiring
    neurons: neuron_kernel.TileNeurons
    features: DistinctRows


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


@kernel
def run_trees(trees: TreeData, populations: Records[TilePopulation], readout: TileReadout, logits: Array) -> float:
    """Fill `logits`, and add up gradients if the trees say what to learn.

    Returns the summed cross-entropy, if they have labels.
    """
    loss = 0.0
    count = len(populations.memory)
    for place in range(count):
        neuron_kernel.run_silent_slot(recall(populations, place).neurons)
    for first in range(0, len(logits), len(readout.logits)):
        tile = min(len(readout.logits), len(logits) - first)
        for place in range(count):
            population = recall(populations, place)
            children = recall(populations, max(population.wiring.children, 0)).neurons.spikes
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
            population = recall(populations, place)
            below = recall(populations, max(population.wiring.children, 0)).neurons
            _backward(tile, population, below.spikes, below.of_spikes)
    return loss


@routine
def _forward(trees: TreeData, first: int, tile: int, population: TilePopulation, place: int, children: Array) -> None:
    own, neighbours, wiring, neurons, features = population
    slots = wiring.first_child - wiring.first
    for row in range(tile * slots):
        neurons.seeds[row] = mix(mix(trees.seeds[first + row // slots], place), row % slots)
        neurons.quiet[row] = trees.arrival[first + row // slots] if wiring.reads_features else 0
    if wiring.children != NO_CHILDREN:
        _pool_children(children, wiring, tile * slots, neighbours.inputs)
    for side, linear in enumerate((own, neighbours)):
        rows = tile * slots * trees.nodes.shape[1]
        if wiring.reads_features:
            nodes = trees.nodes[first : first + tile]
            rows = gather(trees.features, nodes, wiring, side, neurons.quiet, linear, features, neurons.places)
        if linear.weights.is_packed:
            multiply_features(features, side, linear.weights, neurons.products[side])
        else:
            multiply(linear.inputs[:rows], linear.weights.matrix, neurons.products[side, :rows], False)
    neuron_kernel.forward(neurons, tile * slots, own.weights.is_packed)


@routine
def _backward(tile: int, population: TilePopulation, children: Array, of_children: Array) -> None:
    own, neighbours, wiring, neurons, features = population
    slots = tile * (wiring.first_child - wiring.first)
    neuron_kernel.backward(neurons, slots)
    for side, linear in enumerate((own, neighbours)):
        of_products = neurons.margins
        rows = slots * neurons.places.shape[1]
        if wiring.reads_features:
            of_products = neurons.products[side]
            rows = features.counts[side]
            sum_equal_rows(neurons.margins, neurons.quiet[:slots], neurons.places, side, of_products[:rows])
        if not linear.weights.is_packed:
            linear_backward(linear, of_products[:rows], not wiring.reads_features)
        elif rows:
            words = features.words[side]
            add_weight_gradient(words, linear.weights.peak, of_products, rows, features.scratch, linear.of_weights)
    if wiring.children != NO_CHILDREN:
        _share_among_children(children, of_children, wiring, slots, neighbours)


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
