"""What a stream model is compared with. Each rival sees all events strictly before a query, as the network does."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.encoding import encoding_operations, storing_operations
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.past import Occurrences
from spikeloom.graphs.events.queries import EventGraph, Queries
from spikeloom.training.tasks.ranking import ranking_scores
from spikeloom.training.tasks.streams.boosting import TREE_DEPTH, BoostedTrees
from spikeloom.training.tasks.streams.task import Scorer, StreamTask
from spikeloom.training.tasks.task import Baseline, BaselineResult

RECENT_SHARE = 0.15  # of the earlier events, which EdgeBank with a window remembers
_LOOKUP_OPERATIONS = 4  # to find a key, read its time and write the new one
_AGE_BINS = 64


class Rival(NamedTuple):
    """`work` has the operations for one query, by kind."""

    scorer: Scorer
    work: Mapping[str, float]
    parameters: int = 0


Fit = Callable[[EventGraph, Any], Rival]
"""Makes a rival from the training and validation queries, and the run's settings."""


def edge_bank(log: Events, asked: Events, has_window: bool) -> Array:
    """Whether each query's pair was seen before it: at all, or among the latest `RECENT_SHARE` of those events."""
    latest = Occurrences(log.pairs(), log.time).latest(asked.pairs(), asked.time)
    earlier = np.searchsorted(log.time, asked.time)
    first_kept = ((1 - RECENT_SHARE) * earlier).astype(np.int64) if has_window else 0
    is_seen: Array = latest >= log.time[first_kept]
    return is_seen


def recency_ages(log: Events, asked: Events) -> tuple[Array, Array]:
    """The time since the pair's latest event, and since the target's. With none, it is infinite."""
    of_pair = Occurrences(log.pairs(), log.time).latest(asked.pairs(), asked.time)
    of_target = Occurrences(log.target, log.time).latest(asked.target, asked.time)
    return asked.time - of_pair, asked.time - of_target


def recency_rule(log: Events, asked: Events) -> Array:
    """Scores that order the queries by the pair's latest event, and then by the target's."""
    pair_rank, target_rank = (np.unique(ages, return_inverse=True)[1] for ages in recency_ages(log, asked))
    scores: Array = -(pair_rank * (target_rank.max() + 1.0) + target_rank)
    return scores


def stream_baselines(rules: Mapping[str, Fit], is_boosting_quick: bool) -> dict[str, Baseline]:
    return {
        "edgebank": Baseline("EdgeBank", partial(_result, rules["edgebank"]), is_quick=True),
        "recency": Baseline("Recency rule", partial(_result, rules["recency"]), is_quick=True),
        "boosting": Baseline("Gradient boosting", partial(_result, _boosting), is_boosting_quick),
        "relu": Baseline("The same with ReLU", partial(_result, _relu)),
    }


def _result(fit: Fit, _dataset: Any, graph: Any, settings: Any) -> BaselineResult:
    from spikeloom.training.tasks import task_of  # which imports this module

    task = task_of(graph.record["settings"])
    assert isinstance(task, StreamTask)
    started = time.perf_counter()
    rival = fit(graph, settings)
    seconds = time.perf_counter() - started
    logits = rival.scorer(_part(graph, graph.split.test))
    return BaselineResult(logits, rival.parameters, seconds, rival.work, further_scores=task.probe(graph, rival.scorer))


def _part(graph: EventGraph, places: Array) -> Queries:
    return graph.whole.about(graph.whole.asked.take(places))


def _as_scorer(rule: Callable[[Events, Events], Array]) -> Scorer:
    return lambda queries: np.c_[np.zeros(len(queries)), rule(queries.log.events, queries.asked)]


def _link_edge_bank(graph: EventGraph, _settings: Any) -> Rival:
    """With a window if that is better on the validation events."""
    asked = graph.whole.asked.take(graph.split.validation)
    is_link = graph.labels[graph.split.validation] == 1
    rules = [partial(edge_bank, has_window=has_window) for has_window in (False, True)]
    best = max(rules, key=lambda rule: ranking_scores(is_link, rule(graph.log.events, asked))["average_precision"])
    return Rival(_as_scorer(best), {"host": _LOOKUP_OPERATIONS})


def _link_recency(_graph: EventGraph, _settings: Any) -> Rival:
    return Rival(_as_scorer(recency_rule), {"host": 2 * _LOOKUP_OPERATIONS})


def _class_shares(
    group_of: Callable[[Events, Events], Array], lookups: int, graph: EventGraph, _settings: Any
) -> Rival:
    """Answers with the classes' shares among the training events that a rule puts in the query's group."""
    labels = graph.labels[graph.split.train]
    counts = np.tile((np.bincount(labels, minlength=len(graph.classes)) + 1) / len(labels), (2 * _AGE_BINS, 1))
    np.add.at(counts, (group_of(graph.log.events, graph.whole.asked.take(graph.split.train)), labels), 1)
    logits = np.log(counts)
    work = {"host": lookups * _LOOKUP_OPERATIONS}
    return Rival(lambda queries: logits[group_of(queries.log.events, queries.asked)], work)


def _seen_group(log: Events, asked: Events) -> Array:
    return edge_bank(log, asked, has_window=False).astype(np.int64)


def _recency_group(log: Events, asked: Events) -> Array:
    """The doublings of the pair's age or, for a new pair, of the target's."""
    of_pair, of_target = recency_ages(log, asked)
    is_new = np.isinf(of_pair)
    share_of_span = np.where(is_new, of_target, of_pair) / (log.time[-1] - log.time[0])
    halvings = np.clip(1 - np.log2(share_of_span), 0, _AGE_BINS - 1).astype(np.int64)
    groups: Array = halvings + _AGE_BINS * is_new
    return groups


LINK_RULES: dict[str, Fit] = {"edgebank": _link_edge_bank, "recency": _link_recency}
EVENT_RULES: dict[str, Fit] = {
    "edgebank": partial(_class_shares, _seen_group, 1),
    "recency": partial(_class_shares, _recency_group, 2),
}


def _host_work(graph: EventGraph) -> int:
    return encoding_operations(graph.whole.recipe) + storing_operations(graph.whole.recipe)


def _boosting(graph: EventGraph, _settings: Any) -> Rival:
    trees = BoostedTrees(graph, graph.record["settings"]["seed"])
    work = {"host": _host_work(graph) + trees.trees * (TREE_DEPTH + 1)}
    return Rival(lambda queries: queries.map(trees.logits), work, trees.most_nodes)


def _relu(graph: EventGraph, settings: Any) -> Rival:
    from spikeloom.training.tasks.streams.relu import trained_twin  # PyTorch takes seconds to load

    twin = trained_twin(graph, settings)
    work = twin.work(graph.whole.spikes(graph.split.test[:4_096])) | {"host": _host_work(graph)}
    parameters = sum(parameter.numel() for parameter in twin.parameters())
    return Rival(lambda queries: queries.map(twin.logits), work, parameters)
