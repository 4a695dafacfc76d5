"""Choosing a graph's feature blocks on its labelled nodes.

A block that says nothing of the classes would only cause overfitting.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.probe import (
    MAX_PROBED,
    MIN_GAIN,
    MIN_TO_DROP_BY,
    KnownClasses,
    held_out_scores,
    is_clear_gain,
    is_worth_adding,
    left_out_errors,
    shared_errors,
)
from spikeloom.graphs.propagation import Propagation, Weighting
from spikeloom.graphs.recipes import FeatureRecipe
from spikeloom.graphs.rolling.block import Block
from spikeloom.graphs.rolling.ranges import LongRange, ShortRange
from spikeloom.graphs.rolling.recipe import RollingRecipe, require_feature_memory
from spikeloom.graphs.rolling.snapshot import Snapshot
from spikeloom.graphs.rolling.statistics import EdgeMeans, NodeActivity, Statistics, Surroundings

_FADING = 2.0
_DAMPING = 0.5
_MIN_PROBED = 10
_SOLVED = 0.99
_MIN_GAIN_FOR_LATER_NODES = 0.1  # they lie farther from the labels than any fold, so a small gain does not last


def choose_recipe(
    history: EdgeHistory,
    coding: EdgeCoding,
    dimensions: int,
    fading: Sequence[float] | None,
    known: KnownClasses | None,
    spread: Array | None = None,
    labels_may_suffice: bool = False,
    keeps_all: bool = False,
) -> tuple[RollingRecipe | None, bool]:
    """Choose the blocks for a graph with no features of its own, and whether known labels join them.

    With too few labels to go by, it gets every block. Known labels always have to show their use.

    Args:
        spread: The label block's rows for `known.probed`, if it may be chosen.
        labels_may_suffice: If it helps and no block adds to it, compute no other.
        keeps_all: Early snapshots matter, and the blocks are judged only by the last.
    """
    require_feature_memory(history, dimensions)
    snapshot = Snapshot(history, history.snapshots - 1)
    powers = fading or [_chosen_fading(history, known) if known else 0.0]
    groups = [_long_ranges(dimensions, powers, coding.has_weights)]
    if coding.is_signed:  # who meets whom may say something else than who likes whom
        groups.append(_long_ranges(dimensions, powers, False))
    groups.append([ShortRange.fit(snapshot, max(dimensions // 2, 1), coding.has_weights)])
    ranges = len(groups)
    groups += _statistics(snapshot, [NodeActivity, Surroundings], [EdgeMeans])
    if not known:
        return _recipe(groups), False
    tables, chosen = _tables(snapshot, groups, known), list(range(len(groups)))
    may_drop = len(known.probed) >= MIN_TO_DROP_BY and not keeps_all
    if spread is not None and may_drop and labels_may_suffice and _suffices(spread, tables, tables[ranges:], known):
        return None, True
    if may_drop:
        # Many labels keep the network from learning noise, and it may find more in the long range than the probe.
        chosen = _worth_adding(tables, known, [0] if len(known.probed) == MAX_PROBED else []) or chosen
    return _recipe([groups[place] for place in chosen]), _labels_add([tables[place] for place in chosen], spread, known)


def choose_additions(
    history: EdgeHistory, own_rows: Array, known: KnownClasses, spread: Array | None, adds_statistics: bool
) -> tuple[RollingRecipe | None, bool]:
    """Choose the blocks to add to other features, and whether known labels join them.

    `own_rows` are those of `known.probed`, and `spread` is as for `choose_recipe`.
    """
    snapshot = Snapshot(history, history.snapshots - 1)
    groups = _statistics(snapshot, [NodeActivity], [EdgeMeans]) if adds_statistics else []
    tables = [own_rows, *_tables(snapshot, groups, known)]
    chosen = _worth_adding(tables, known, [0])
    recipe = _recipe([groups[place - 1] for place in chosen[1:]])
    return recipe, _labels_add([tables[place] for place in chosen], spread, known)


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


def _recipe(groups: list[list[Block]]) -> RollingRecipe | None:
    return RollingRecipe(tuple(block for group in groups for block in group)) if groups else None


def _labels_add(others: list[Array], spread: Array | None, known: KnownClasses) -> bool:
    if spread is None or len(known.probed) < _MIN_PROBED:
        return False
    with threadpool_limits(1, "blas"):
        truth = known.labels[known.probed]
        errors = [left_out_errors(np.hstack(rows), truth, known.weights) for rows in (others, [*others, spread])]
    return is_worth_adding(errors[0], errors[1], _MIN_GAIN_FOR_LATER_NODES if known.come_first else MIN_GAIN)


def _suffices(spread: Array, others: list[Array], statistics: list[Array], known: KnownClasses) -> bool:
    """Return whether the label block needs no other: none adds to it, or a probe is nearly always right with it.

    It must clearly beat the `statistics`, since more labels reach a busy node, whatever its neighbours' classes are.
    """
    truth = known.labels[known.probed]
    with threadpool_limits(1, "blas"):
        by_statistics = left_out_errors(np.hstack([spread[:, :0], *statistics]), truth, known.weights)
        errors = min((judge(spread, truth, known.weights) for judge in (left_out_errors, shared_errors)), key=np.mean)
        if not is_worth_adding(by_statistics, errors):
            return False
        is_right = held_out_scores(spread, truth, known.weights).argmax(1) == truth
        if np.average(is_right, weights=known.weights[truth]) >= _SOLVED:
            return True
        with_others = (left_out_errors(np.hstack([spread, rows]), truth, known.weights) for rows in others)
        return not any(is_worth_adding(errors, errors_with) for errors_with in with_others)


def _tables(snapshot: Snapshot, groups: list[list[Block]], known: KnownClasses) -> list[Array]:
    with threadpool_limits(1, "blas"):
        return [np.hstack([_rows_of(known.probed, block, snapshot) for block in group]) for group in groups]


def _worth_adding(tables: list[Array], known: KnownClasses, start: Sequence[int]) -> list[int]:
    """Choose tables of the probed nodes' rows by forward selection, beginning with `start`. Return their indices."""
    nodes, chosen = known.probed, list(start)
    if len(nodes) < _MIN_PROBED or len(chosen) == len(tables):
        return chosen

    def errors_with(places: list[int]) -> Array:
        rows = np.hstack([tables[0][:, :0], *(tables[place] for place in places)])
        return left_out_errors(rows, known.labels[nodes], known.weights)

    with threadpool_limits(1, "blas"):
        errors = errors_with(chosen)
        while others := [place for place in range(len(tables)) if place not in chosen]:
            trials = {place: errors_with([*chosen, place]) for place in others}
            best = min(trials, key=lambda place: trials[place].mean())
            if not is_worth_adding(errors, trials[best]):
                break
            chosen.append(best)
            errors = trials[best]
    return sorted(chosen)


def _rows_of(nodes: Array, block: Block, snapshot: Snapshot) -> Array:
    rows = np.zeros((len(nodes), block.channels), np.int8)
    is_present = np.isin(nodes, snapshot.present)
    if is_present.any():
        rows[is_present] = block.rows(snapshot, None)[np.searchsorted(snapshot.present, nodes[is_present])]
    return rows
