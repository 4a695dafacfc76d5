"""Draws each epoch's training queries for event classes, with their labels or with those of boosted trees."""

from typing import NamedTuple

import numpy as np
import scipy  # which loads a subpackage only when it is used

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.events.data import EventData
from spikeloom.tasks.streams.boosting import BoostedTrees
from spikeloom.tasks.streams.task import TrainingQueries

_OVERSAMPLING = 0.6  # at 1, all classes would be drawn equally often
_NEARBY = 300  # events, from which a synthetic one borrows an end


class EventTargets(NamedTuple):
    """A batch's classes or class probabilities, and the logarithm of how much each class was oversampled."""

    classes: Array
    log_boosts: Array


def labelled_queries(graph: EventData, limit: int, random: np.random.Generator) -> TrainingQueries:
    chosen = _drawn(graph, limit, random)
    queries = graph.whole.about(graph.log.events.take(chosen))
    labels, log_boosts = graph.log.labels[chosen].astype(np.int64), _log_boosts(graph)
    return TrainingQueries(queries, 1, lambda batch: EventTargets(labels[batch], log_boosts))


def distilled_queries(
    teacher: BoostedTrees, graph: EventData, limit: int, random: np.random.Generator
) -> TrainingQueries:
    """Let the teacher label real events, as many with another target, and as many with another source.

    Trees need fewer events of a rare class than a network does, and they can label any number of synthetic ones.
    """
    events = graph.log.events
    asked = events.take(_drawn(graph, limit, random))
    for end in "target", "source":
        chosen = _drawn(graph, limit, random)
        lenders = (chosen - random.integers(_NEARBY, size=len(chosen))).clip(min=0)
        asked = asked.followed_by(events.take(chosen)._replace(**{end: getattr(events, end)[lenders]}))
    queries = graph.whole.about(asked)
    log_boosts = _log_boosts(graph)
    shares = scipy.special.softmax(queries.map(teacher.logits) + log_boosts, 1).astype(np.float32)
    return TrainingQueries(queries, 1, lambda batch: EventTargets(shares[batch], log_boosts))


def _log_boosts(graph: EventData) -> Array:
    """Return for each class the logarithm of how much more often one of its events is drawn than a usual one."""
    labels = graph.log.labels[graph.log.periods["train"]]
    sizes = np.bincount(labels[labels != UNLABELLED], minlength=len(graph.classes)).clip(min=1)
    log_boosts: Array = _OVERSAMPLING * np.log(sizes[0] / sizes)
    return log_boosts.astype(np.float32)


def _drawn(graph: EventData, limit: int, random: np.random.Generator) -> Array:
    labels = graph.log.labels[graph.log.periods["train"]]
    labelled = np.flatnonzero(labels != UNLABELLED)
    chances = np.exp(_log_boosts(graph), dtype=np.float64)[labels[labelled]]
    return np.sort(random.choice(labelled, min(len(labelled), limit), p=chances / chances.sum()))
