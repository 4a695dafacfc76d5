"""What the network learns event classes from: the labels themselves, or boosted trees that have learned them."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy  # which loads a subpackage only when it is used

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.training.tasks.streams.boosting import BoostedTrees
from spikeloom.training.tasks.streams.task import Lessons

if TYPE_CHECKING:
    from torch import Tensor

_EVENING = 0.6  # at 1, all classes would be drawn equally often
_NEARBY = 300  # events, from which a made-up one borrows an end


def labelled_lessons(graph: EventGraph, most: int, random: np.random.Generator) -> Lessons:
    chosen = _drawn(graph, most, random)
    queries = graph.whole.about(graph.log.events.take(chosen))
    return Lessons(queries, 1, partial(_loss, graph.log.labels[chosen].astype(np.int64), _log_boosts(graph)))


def taught_lessons(teacher: BoostedTrees, graph: EventGraph, most: int, random: np.random.Generator) -> Lessons:
    """Real events, as many with another target, and as many with another source.

    Trees need fewer events of a rare class than a network does, and they can label any number of made-up ones.
    """
    events = graph.log.events
    asked = events.take(_drawn(graph, most, random))
    for end in "target", "source":
        chosen = _drawn(graph, most, random)
        lenders = (chosen - random.integers(_NEARBY, size=len(chosen))).clip(min=0)
        asked = asked.followed_by(events.take(chosen)._replace(**{end: getattr(events, end)[lenders]}))
    queries = graph.whole.about(asked)
    log_boosts = _log_boosts(graph)
    shares = scipy.special.softmax(queries.map(teacher.logits) + log_boosts, 1).astype(np.float32)
    return Lessons(queries, 1, partial(_loss, shares, log_boosts))


def _log_boosts(graph: EventGraph) -> Array:
    """For each class, the logarithm of how much more often one of its events is drawn than a usual one."""
    labels = graph.log.labels[graph.log.periods["train"]]
    sizes = np.bincount(labels[labels != UNLABELLED], minlength=len(graph.classes)).clip(min=1)
    log_boosts: Array = _EVENING * np.log(sizes[0] / sizes)
    return log_boosts.astype(np.float32)


def _drawn(graph: EventGraph, most: int, random: np.random.Generator) -> Array:
    labels = graph.log.labels[graph.log.periods["train"]]
    labelled = np.flatnonzero(labels != UNLABELLED)
    chances = np.exp(_log_boosts(graph), dtype=np.float64)[labels[labelled]]
    return np.sort(random.choice(labelled, min(len(labelled), most), p=chances / chances.sum()))


def _loss(targets: Array, log_boosts: Array, logits: "Tensor", batch: Array) -> "Tensor":
    """The boosts are added for the loss alone, so the network's own probabilities stay true."""
    import torch

    as_drawn = logits[:, 0] + torch.from_numpy(log_boosts)
    return torch.nn.functional.cross_entropy(as_drawn, torch.from_numpy(targets[batch]))
