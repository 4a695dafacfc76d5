"""The wrong targets that training and ranking set against each true link."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.past import Occurrences, do_happen

RANDOM_TARGETS = 3
_POOL = 64  # events, from whose targets a hard one is drawn
_LATEST, _NEARBY = 4, 16  # events of one source
_NONE = -1


class Candidates(NamedTuple):
    """The targets of each event, as `[events, candidates]`: the true one, random negatives, and hard negatives.

    Attributes:
        log_boosts: The logarithm of how much more often the target is drawn than a random one. With it taken off
            the scores, a softmax over the candidates estimates that over all targets.
        is_true_too: It was drawn as a wrong one, but the source did meet it at that time.
    """

    targets: Array
    log_boosts: Array
    is_true_too: Array


def draw_candidates(events: Events, chosen: Array, random: np.random.Generator) -> Candidates:
    """Draw targets for the `chosen` events.

    Hard negatives are the source's recent targets, anyone's, and those that others chose together with the source's.
    """
    asked = events.take(chosen)
    all_targets = np.unique(events.target)
    pools = [_distinct(_own_recent_targets(events, chosen)), _distinct(_recent_targets(events, chosen))]
    pools += [_distinct(_chosen_together(events, chosen, random))] * 2
    targets = random.choice(all_targets, (asked.size, 1 + RANDOM_TARGETS + len(pools)))
    targets[:, 0] = asked.target
    sizes = [np.count_nonzero(pool != _NONE, 1) for pool in pools]
    for column, (pool, size) in enumerate(zip(pools, sizes, strict=True), 1 + RANDOM_TARGETS):
        drawn = pool[np.arange(len(pool)), random.integers(size.clip(min=1))]
        targets[:, column] = np.where(size > 0, drawn, targets[:, column])
    expected_draws = np.zeros(targets.shape)
    for pool, size in zip(pools, sizes, strict=True):
        expected_draws += (pool[:, None] == targets[:, :, None]).any(2) / size.clip(min=1)[:, None]
    log_boosts = np.log1p(expected_draws * len(all_targets) / RANDOM_TARGETS).astype(np.float32)
    is_true_too = do_happen(Occurrences(events.pairs(), events.time), asked.with_targets(targets)).reshape(
        targets.shape
    )
    is_true_too[:, 0] = False
    return Candidates(targets, log_boosts, is_true_too)


def reciprocal_ranks(scores: Array, own: Array, is_negative: Array) -> Array:
    """Rank the true targets' `own` scores among `scores` `[events, targets]`. A tie costs half a place."""
    higher = np.count_nonzero((scores > own[:, None]) & is_negative, 1)
    equal = np.count_nonzero((scores == own[:, None]) & is_negative, 1)
    ranks: Array = 1 + higher + equal / 2
    return 1 / ranks


def ranks_among(targets: Array, events: Events, pairs: Occurrences, score: Callable[[Events], Array]) -> Array:
    """Return each event's reciprocal rank among the `targets`, less those that `pairs` has for its source then."""
    asked = events.with_targets(np.c_[events.target, np.tile(targets, (events.size, 1))])
    scores = score(asked).reshape(events.size, -1)
    return reciprocal_ranks(scores, scores[:, 0], ~do_happen(pairs, asked).reshape(scores.shape))


def _own_recent_targets(events: Events, chosen: Array) -> Array:
    """Return the targets of the source's latest events before each chosen one, `[chosen, _POOL]`."""
    order = np.argsort(events.source, kind="stable")
    places = np.argsort(order)[chosen, None] - np.arange(1, _POOL + 1)
    earlier = order[places.clip(min=0)]
    is_own = (places >= 0) & (events.source[earlier] == events.source[chosen, None])
    return np.where(is_own & (events.time[earlier] < events.time[chosen, None]), events.target[earlier], _NONE)


def _recent_targets(events: Events, chosen: Array) -> Array:
    earlier = np.searchsorted(events.time, events.time[chosen])[:, None] - np.arange(1, _POOL + 1)
    return np.where(earlier >= 0, events.target[earlier.clip(min=0)], _NONE)


def _chosen_together(events: Events, chosen: Array, random: np.random.Generator) -> Array:
    """Walk from one of the source's latest events to an earlier one with its target, and on to that one's neighbour."""
    by_source, by_target = (np.argsort(end, kind="stable") for end in (events.source, events.target))
    source_place, target_place = np.argsort(by_source), np.argsort(by_target)
    target_start = np.searchsorted(events.target[by_target], events.target)
    shape, now = (len(chosen), _POOL), events.time[chosen, None]
    own = by_source[(source_place[chosen, None] - 1 - random.integers(_LATEST, size=shape)).clip(min=0)]
    first, earlier = target_start[own], (target_place - target_start)[own]
    other = by_target[first + (random.random(shape) * earlier).astype(np.int64)]
    near = by_source[(source_place[other] + random.integers(-_NEARBY, _NEARBY + 1, shape)).clip(0, events.size - 1)]
    is_found = (events.source[own] == events.source[chosen, None]) & (events.time[own] < now) & (earlier > 0)
    is_found &= (events.source[near] == events.source[other]) & (events.time[near] < now)
    return np.where(is_found, events.target[near], _NONE)


def _distinct(pools: Array) -> Array:
    """Keep each row's targets once, and pad with `_NONE`."""
    pools = np.sort(pools, 1)
    pools[:, 1:][pools[:, 1:] == pools[:, :-1]] = _NONE
    return np.sort(pools, 1)[:, ::-1]
