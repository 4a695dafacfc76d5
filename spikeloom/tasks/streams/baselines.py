"""Baselines for streams. Each sees all events strictly before a query, as the network does."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.encoding import encoding_operations, storing_operations
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.past import Occurrences
from spikeloom.graphs.events.queries import Queries
from spikeloom.tasks.ranking import ranking_scores
from spikeloom.tasks.streams.boosting import TREE_DEPTH, BoostedTrees
from spikeloom.tasks.streams.negatives import ranks_among
from spikeloom.tasks.streams.target_rules import LATEST_TARGETS, NEARBY, CoOccurrence, Popularity
from spikeloom.tasks.streams.task import Scorer, StreamTask
from spikeloom.tasks.task import Baseline, BaselineResult

RECENT_SHARE = 0.15  # of the earlier events, which EdgeBank with a window remembers
_LOOKUP_OPERATIONS = 4  # to find a key, read its time and write the new one
_AGE_BINS = 64
_POPULAR_SHARES = 0.001, 0.01, 0.1, 1.0  # of the earlier events
_TUNING_EVENTS, _TUNING_TARGETS = 300, 1_000
_TITLES = {
    "edgebank": "EdgeBank",
    "recency": "Recency rule",
    "popularity": "Recent popularity",
    "co-occurrence": "Co-occurrence",
}


class FittedBaseline(NamedTuple):
    """A baseline that is ready to score. `work` has its operations for one query, by kind."""

    scorer: Scorer
    work: Mapping[str, float]
    parameters: int = 0


Fit = Callable[[EventData, Any], FittedBaseline]
"""Fits a baseline to the training and validation queries, and the run's settings."""


def edge_bank(log: Events, asked: Events, has_window: bool) -> Array:
    """Mark the queries whose pair was seen before: at all, or among the latest `RECENT_SHARE` of those events."""
    latest = Occurrences(log.pairs(), log.time).latest(asked.pairs(), asked.time)
    earlier = np.searchsorted(log.time, asked.time)
    first_kept = ((1 - RECENT_SHARE) * earlier).astype(np.int64) if has_window else 0
    is_seen: Array = latest >= log.time[first_kept]
    return is_seen


def recency_ages(log: Events, asked: Events) -> tuple[Array, Array]:
    """Return the time since the pair's latest event, and since the target's. With none, it is infinite."""
    of_pair = Occurrences(log.pairs(), log.time).latest(asked.pairs(), asked.time)
    of_target = Occurrences(log.target, log.time).latest(asked.target, asked.time)
    return asked.time - of_pair, asked.time - of_target


def recency_rule(log: Events, asked: Events) -> Array:
    """Score the queries so as to order them by the pair's latest event, and then by the target's."""
    pair_rank, target_rank = (np.unique(ages, return_inverse=True)[1] for ages in recency_ages(log, asked))
    scores: Array = -(pair_rank * (target_rank.max() + 1.0) + target_rank)
    return scores


def stream_baselines(task: StreamTask, rules: Mapping[str, Fit], is_boosting_quick: bool) -> dict[str, Baseline]:
    quick = {name: Baseline(_TITLES[name], partial(fit_and_score, task, fit), True) for name, fit in rules.items()}
    return quick | {
        "boosting": Baseline("Gradient boosting", partial(fit_and_score, task, _boosting), is_boosting_quick)
    }


def fit_and_score(task: StreamTask, fit: Fit, _dataset: Any, graph: EventData, settings: Any) -> BaselineResult:
    started = time.perf_counter()
    scorer, work, parameters = fit(graph, settings)
    seconds = time.perf_counter() - started
    logits = scorer(_part(graph, graph.split.test))
    return BaselineResult(logits, parameters, seconds, work, further_scores=task.probe(graph, scorer))


def _part(graph: EventData, places: Array) -> Queries:
    return graph.whole.about(graph.whole.asked.take(places))


def _as_scorer(rule: Callable[[Events, Events], Array]) -> Scorer:
    return lambda queries: np.c_[np.zeros(len(queries)), rule(queries.log.events, queries.asked)]


def _link_edge_bank(graph: EventData, _settings: Any) -> FittedBaseline:
    """Fit EdgeBank, with a window if that is better on the validation events."""
    asked = graph.whole.asked.take(graph.split.validation)
    is_link = graph.labels[graph.split.validation] == 1
    rules = [partial(edge_bank, has_window=has_window) for has_window in (False, True)]
    best = max(rules, key=lambda rule: ranking_scores(is_link, rule(graph.log.events, asked))["average_precision"])
    return FittedBaseline(_as_scorer(best), {"host": _LOOKUP_OPERATIONS})


def _link_recency(_graph: EventData, _settings: Any) -> FittedBaseline:
    return FittedBaseline(_as_scorer(recency_rule), {"host": 2 * _LOOKUP_OPERATIONS})


def _link_popularity(graph: EventData, _settings: Any) -> FittedBaseline:
    rule = Popularity(graph.log.events)
    return _best_ranking(graph, [partial(rule.scores, share=share) for share in _POPULAR_SHARES], lookups=3)


def _link_co_occurrence(graph: EventData, _settings: Any) -> FittedBaseline:
    return _best_ranking(graph, [CoOccurrence(graph.log.events).scores], lookups=2 * LATEST_TARGETS + NEARBY + 2)


def _best_ranking(graph: EventData, rules: list[Callable[[Events], Array]], lookups: int) -> FittedBaseline:
    """Choose the rule by MRR on validation events, and whether the source's earlier targets go last or first."""
    log = graph.log.events
    pairs = Occurrences(log.pairs(), log.time)

    def scores(rule: Callable[[Events], Array], for_met: int, asked: Events) -> Array:
        found = np.log1p(rule(asked))  # which is far below the weight of having met
        return found + for_met * 100 * np.isfinite(pairs.latest(asked.pairs(), asked.time)) if for_met else found

    events = graph.whole.asked.take(graph.split.validation[: 2 * _TUNING_EVENTS : 2])
    others = np.random.default_rng(0).permutation(np.unique(log.target[: graph.log.test_start]))[:_TUNING_TARGETS]
    choices = [partial(scores, rule, for_met) for rule in rules for for_met in (0, -1, 1)]
    best = max(choices, key=lambda choice: ranks_among(others, events, pairs, choice).mean())
    return FittedBaseline(_as_scorer(lambda _, asked: best(asked)), {"host": lookups * _LOOKUP_OPERATIONS})


def _class_shares(
    group_of: Callable[[Events, Events], Array], lookups: int, graph: EventData, _settings: Any
) -> FittedBaseline:
    """Answer with the classes' shares among the training events that a rule puts in the query's group."""
    labels = graph.labels[graph.split.train]
    counts = np.tile((np.bincount(labels, minlength=len(graph.classes)) + 1) / len(labels), (2 * _AGE_BINS, 1))
    np.add.at(counts, (group_of(graph.log.events, graph.whole.asked.take(graph.split.train)), labels), 1)
    logits = np.log(counts)
    work = {"host": lookups * _LOOKUP_OPERATIONS}
    return FittedBaseline(lambda queries: logits[group_of(queries.log.events, queries.asked)], work)


def _seen_group(log: Events, asked: Events) -> Array:
    return edge_bank(log, asked, has_window=False).astype(np.int64)


def _recency_group(log: Events, asked: Events) -> Array:
    """Group the queries by the doublings of the pair's age or, for a new pair, of the target's."""
    of_pair, of_target = recency_ages(log, asked)
    is_new = np.isinf(of_pair)
    share_of_span = np.where(is_new, of_target, of_pair) / (log.time[-1] - log.time[0])
    halvings = np.clip(1 - np.log2(share_of_span), 0, _AGE_BINS - 1).astype(np.int64)
    groups: Array = halvings + _AGE_BINS * is_new
    return groups


LINK_RULES: dict[str, Fit] = {
    "edgebank": _link_edge_bank,
    "recency": _link_recency,
    "popularity": _link_popularity,
    "co-occurrence": _link_co_occurrence,
}
EVENT_RULES: dict[str, Fit] = {
    "edgebank": partial(_class_shares, _seen_group, 1),
    "recency": partial(_class_shares, _recency_group, 2),
}


def host_work(graph: EventData) -> int:
    return encoding_operations(graph.whole.recipe) + storing_operations(graph.whole.recipe)


def _boosting(graph: EventData, _settings: Any) -> FittedBaseline:
    trees = BoostedTrees(graph, graph.settings.seed)
    work = {"host": host_work(graph) + trees.trees * (TREE_DEPTH + 1)}
    return FittedBaseline(lambda queries: queries.map(trees.logits), work, trees.max_nodes)
