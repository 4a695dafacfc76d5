"""SpikeNet's forward and backward pass as one kernel. Its plain twin is the module's `forward`.

It takes a few trees at a time, so that all stays in the cache. Arrays are float32, padded to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import as_bool, as_int, kernel, routine
from spikeloom.kernels.float_product import multiply
from spikeloom.kernels.gradient_product import add_weight_gradient
from spikeloom.kernels.lanes import LANES, convert, load, maximum, store, where
from spikeloom.kernels.records import Records, recall
from spikeloom.training.fused import neuron_kernel
from spikeloom.training.fused.feature_rows import DistinctRows, gather, multiply_features, read_nothing, sum_equal_rows
from spikeloom.training.fused.neuron_kernel import TileNeurons
from spikeloom.training.fused.tiles import NO_CHILDREN, TileLinear, TileWiring, linear_backward
from spikeloom.training.fused.tree_readout import (
    TreeReadout,
    cross_entropy,
    read,
    read_back,
    read_silence,
    read_silence_back,
)
from spikeloom.training.fused.visits import plan_silence, plan_tile


class TilePopulation(NamedTuple):
    own: TileLinear
    neighbours: TileLinear
    wiring: TileWiring
    neurons: TileNeurons
    features: DistinctRows


class TreeData(NamedTuple):
    """A batch of trees, with `nodes` `[trees, steps, slots]`, each tree's first step with input, and dropout seeds.

    To learn, the trees need `grad_logits`, which the kernel fills itself if it has their classes in `labels`.
    """

    features: Array
    nodes: Array
    arrival: Array
    seeds: Array
    labels: Array
    grad_logits: Array


@kernel
def run_trees(
    trees: TreeData, populations: Records[TilePopulation], readout: TreeReadout, visits: Array, logits: Array
) -> float:
    """Fill `logits`, and add up gradients if the trees say what to learn. `visits` is working memory.

    Returns the summed cross-entropy, if they have labels.
    """
    steps = trees.nodes.shape[1]
    for place in range(len(populations.memory)):
        neuron_kernel.begin(recall(populations, place).neurons)
    plan_silence(trees.arrival, steps, visits)
    _forward(trees, populations, visits[:steps], as_bool(True))
    read_silence(readout)

    loss = 0.0
    last = as_int(0)
    while last < len(logits):
        first = last
        last, count = plan_tile(trees.arrival, first, steps, visits)
        tile = visits[:count]
        _forward(trees, populations, tile, as_bool(False))
        read(readout, tile, trees.arrival, first, last, logits)
        for tree in range(first, last if len(trees.labels) else first):
            loss += cross_entropy(logits[tree], trees.labels[tree], trees.grad_logits[tree])
        if len(trees.grad_logits):
            read_back(readout, tile, trees.arrival, first, last, trees.grad_logits)
            _backward(trees, populations, tile, as_bool(False))

    if len(trees.grad_logits):
        plan_silence(trees.arrival, steps, visits)
        _forward(trees, populations, visits[:steps], as_bool(True))
        read_silence_back(readout)
        _backward(trees, populations, visits[:steps], as_bool(True))
    return loss


@routine
def _forward(trees: TreeData, populations: Records[TilePopulation], visits: Array, is_silent: bool) -> None:
    for place in range(len(populations.memory)):
        own, neighbours, wiring, neurons, features = recall(populations, place)
        slots = len(visits) * (wiring.first_child - wiring.first)
        if wiring.children != NO_CHILDREN:
            _pool_children(recall(populations, wiring.children).neurons.spikes, wiring, neighbours.inputs[:slots])
        for side in range(2):
            linear = neighbours if side else own
            products = neurons.products[side]
            rows = slots
            if wiring.reads_features and is_silent:
                read_nothing(neurons.places[:slots], side, products)
                continue
            if wiring.reads_features:
                rows = gather(trees.features, trees.nodes, visits, wiring, side, linear, features, neurons.places)
            if linear.weights.is_packed:
                multiply_features(features, side, linear.weights, products)
            else:
                multiply(linear.inputs[:rows], linear.weights.matrix, products[:rows], False)
        neuron_kernel.forward(neurons, visits, trees.seeds, is_silent, own.weights.is_packed)


@routine
def _backward(trees: TreeData, populations: Records[TilePopulation], visits: Array, is_silent: bool) -> None:
    for place in range(len(populations.memory) - 1, -1, -1):
        own, neighbours, wiring, neurons, features = recall(populations, place)
        slots = len(visits) * (wiring.first_child - wiring.first)
        neuron_kernel.backward(neurons, visits, trees.seeds, is_silent)
        if wiring.reads_features and is_silent:
            continue
        for side in range(2):
            linear = neighbours if side else own
            grad_products = neurons.margins
            rows = slots
            if wiring.reads_features and features.counts[side] < slots:
                grad_products = neurons.products[side]
                rows = features.counts[side]
                sum_equal_rows(neurons.margins, neurons.places[:slots], side, grad_products)
            if not linear.weights.is_packed:
                linear_backward(linear, grad_products[:rows], not wiring.reads_features)
            elif rows:
                words = features.words[side]
                add_weight_gradient(
                    words, linear.weights.peak, grad_products, rows, features.scratch, linear.grad_weights
                )
        if wiring.children != NO_CHILDREN:
            below = recall(populations, wiring.children).neurons
            _share_among_children(below.spikes, below.grad_spikes, wiring, neighbours, slots)


@routine
def _pool_children(children: Array, wiring: TileWiring, pooled: Array) -> None:
    for parent in range(len(pooled)):
        for at in range(0, children.shape[1], LANES):
            total = convert(0, np.float32)
            for child in range(parent * wiring.fanout, (parent + 1) * wiring.fanout):
                spikes = load(children, (child, at))
                total = maximum(total, spikes) if wiring.takes_max else total + spikes
            store(pooled, (parent, at), total)


@routine
def _share_among_children(
    children: Array, grad_children: Array, wiring: TileWiring, pooled: TileLinear, parents: int
) -> None:
    """Backpropagate through the pooling. Children that tie for a maximum share its gradient."""
    for parent in range(parents):
        family = range(parent * wiring.fanout, (parent + 1) * wiring.fanout)
        for at in range(0, children.shape[1], LANES):
            share = load(pooled.grad_inputs, (parent, at))
            winning = convert(0, np.float32)
            if wiring.takes_max:
                winning = load(pooled.inputs, (parent, at))
                ties = convert(0, np.float32)
                for child in family:
                    ties = where(load(children, (child, at)) >= winning, ties + 1, ties)
                share = share / ties
            for child in family:
                own_share = where(load(children, (child, at)) >= winning, share, 0)
                if not wiring.children_are_outermost:  # they have the gradient of their own slot in this layer
                    own_share = own_share + load(grad_children, (child, at))
                store(grad_children, (child, at), own_share)
