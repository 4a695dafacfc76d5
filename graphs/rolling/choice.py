"""Choosing a graph's feature blocks on its labelled nodes.

A block that says nothing of the classes would only cause overfitting.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.probe import MAX_PROBED, is_clear_gain, left_out_errors
from spikeloom.graphs.propagation import Propagation, Weighting
from spikeloom.graphs.recipes import FeatureRecipe
from spikeloom.graphs.rolling.block import Block
from spikeloom.graphs.rolling.ranges import LongRange, ShortRange
from spikeloom.graphs.rolling.recipe import RollingRecipe, require_feature_memory
from spikeloom.graphs.rolling.snapshot import Snapshot
from spikeloom.graphs.rolling.statistics import EdgeMeans, NodeActivity, Statistics, Surroundings
from spikeloom.graphs.splits import Split

_FADING = 2.0
_DAMPING = 0.5
_MIN_GAIN = 0.02  # of the error that is left
_MIN_PROBED = 10
_MIN_TO_DROP_BY = 100  # on fewer nodes, a block that helps can seldom show it


class KnownClasses(NamedTuple):
    """The labels by which blocks are chosen.

    Only the labels of the training and validation nodes are read. `weights` has one for each class.
    """

    labels: Array
    split: Split
    weights: Array

    @property
    def probed(self) -> Array:
        return np.concatenate([self.split.validation[: MAX_PROBED // 2], self.split.train])[:MAX_PROBED]


def choose_recipe(
    history: EdgeHistory,
    coding: EdgeCoding,
    dimensions: int,
    fading: Sequence[float] | None,
    known: KnownClasses | None,
) -> RollingRecipe:
    """Choose the blocks for a graph with no features of its own. With too few labels to go by, it gets every block."""
    require_feature_memory(history, dimensions)
    snapshot = Snapshot(history, history.snapshots - 1)
    powers = fading or [_chosen_fading(history, known) if known else 0.0]
    groups = [_long_ranges(dimensions, powers, coding.has_weights)]
    if coding.is_signed:  # who meets whom may say something else than who likes whom
        groups.append(_long_ranges(dimensions, powers, False))
    groups.append([ShortRange.fit(snapshot, max(dimensions // 2, 1), coding.has_weights)])
    groups += _statistics(snapshot, [NodeActivity, Surroundings], [EdgeMeans])
    if known and len(known.probed) >= _MIN_TO_DROP_BY:
        # Many labels keep the network from learning noise, and it may find more in the long range than the probe.
        start = [0] if len(known.probed) == MAX_PROBED else []
        chosen = _worth_adding(snapshot, groups, known, np.zeros((len(known.probed), 0), np.int8), start)
        groups = [groups[place] for place in chosen] or groups
    return RollingRecipe(tuple(block for group in groups for block in group))


def choose_additions(history: EdgeHistory, own_rows: Array, known: KnownClasses) -> RollingRecipe | None:
    """Choose the blocks to add to the user's features. `own_rows` are those of `known.probed`."""
    snapshot = Snapshot(history, history.snapshots - 1)
    groups = _statistics(snapshot, [NodeActivity], [EdgeMeans])
    blocks = tuple(block for place in _worth_adding(snapshot, groups, known, own_rows, []) for block in groups[place])
    return RollingRecipe(blocks) if blocks else None


def with_fading_chosen_again(recipe: FeatureRecipe, history: EdgeHistory, known: KnownClasses) -> FeatureRecipe:
    """Choose again how old events fade, for a history that has grown.

    The long range goes on from its vectors under either fading.
    """
    if not isinstance(recipe, RollingRecipe):
        return recipe
    powers = [block.fading for block in recipe.blocks if isinstance(block, LongRange)]
    if not powers:
        return recipe
    power = _chosen_fading(history, known, powers[0])
    blocks = (replace(block, fading=power) if isinstance(block, LongRange) else block for block in recipe.blocks)
    return replace(recipe, blocks=tuple(blocks))


def _long_ranges(dimensions: int, powers: Sequence[float], is_weighted: bool) -> list[Block]:
    sizes = np.diff(dimensions * np.arange(len(powers) + 1) // len(powers)).tolist()
    return [LongRange(sizes[place], power, is_weighted, place) for place, power in enumerate(powers)]


def _statistics(snapshot: Snapshot, *groups: list[type[Statistics]]) -> list[list[Block]]:
    """Fit each group of statistics, and leave out those that are the same for all nodes."""
    fitted: list[list[Block]] = [
        [block for kind in group if (block := kind.fit(snapshot)).channels] for group in groups
    ]
    return [group for group in fitted if group]


def _chosen_fading(history: EdgeHistory, known: KnownClasses, usual: float = 0.0) -> float:
    """Return the `usual` fading, unless label propagation is clearly better with the other.

    The difference is small, so a quarter of the training nodes join the validation nodes to judge it.
    """
    if history.snapshots == 1:
        return usual
    other = 0.0 if usual else _FADING
    judges, train = np.split(known.split.train, [len(known.split.train) // 4])
    judges = np.concatenate([judges, known.split.validation])
    truth = known.labels[judges]
    propagation = Propagation(history, known.labels, known.weights)
    before, after = (propagation.run(train, Weighting(power, _DAMPING)).classes[judges] for power in (usual, other))
    gains = known.weights[truth] * np.subtract(after == truth, before == truth, dtype=float)
    return other if is_clear_gain(gains) else usual


def _worth_adding(
    snapshot: Snapshot, groups: list[list[Block]], known: KnownClasses, base: Array, start: list[int]
) -> list[int]:
    """Choose groups by forward selection, beginning with `start`, and return their indices."""
    nodes = known.probed
    if len(nodes) < _MIN_PROBED:
        return start
    with threadpool_limits(1, "blas"):
        tables = [np.hstack([_rows_of(nodes, block, snapshot) for block in group]) for group in groups]

        def errors_with(places: list[int]) -> Array:
            rows = np.hstack([base, *(tables[place] for place in places)])
            return left_out_errors(rows, known.labels[nodes], known.weights)

        chosen = start
        errors = errors_with(chosen)
        while others := [place for place in range(len(groups)) if place not in chosen]:
            trials = {place: errors_with([*chosen, place]) for place in others}
            best = min(trials, key=lambda place: trials[place].mean())
            gains = errors - trials[best]
            if gains.mean() < _MIN_GAIN * errors.mean() or not is_clear_gain(gains):
                break
            chosen = [*chosen, best]
            errors = trials[best]
    return sorted(chosen)


def _rows_of(nodes: Array, block: Block, snapshot: Snapshot) -> Array:
    rows = np.zeros((len(nodes), block.channels), np.int8)
    is_present = np.isin(nodes, snapshot.present)
    if is_present.any():
        rows[is_present] = block.rows(snapshot, None)[np.searchsorted(snapshot.present, nodes[is_present])]
    return rows
