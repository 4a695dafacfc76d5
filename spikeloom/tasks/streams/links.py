"""The task of telling which links will come."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.demo import demo_stream
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.past import Occurrences, do_happen
from spikeloom.graphs.settings import ReadingSettings
from spikeloom.tasks.ranking import log_odds, ranking_scores
from spikeloom.tasks.streams.baselines import LINK_RULES, stream_baselines
from spikeloom.tasks.streams.negatives import RANDOM_TARGETS, Candidates, draw_candidates, ranks_among
from spikeloom.tasks.streams.task import QuerySampler, Scorer, StreamTask, TrainingQueries

if TYPE_CHECKING:
    from torch import Tensor

MAX_RANKED_QUERIES = 4_000_000
MAX_RANKED_TARGETS = 20_000
_EVENTS_FOR_A_HISTORY, _MIN_EPOCH_EVENTS = 8, 2_048
_LEFT_OUT = -1e4  # a logit


class LinkPrediction(StreamTask):
    """Tells each true event from the same source with other targets."""

    name = "links"
    ranks_targets = True
    metrics: Mapping[str, str] = {
        "average_precision": "Average precision",
        "auc": "AUC",
        "mrr": "MRR",
        "historical_average_precision": "Average precision, historical negatives",
        "new_node_average_precision": "Average precision, new nodes",
    }
    report_section = Path(__file__).with_suffix(".html")

    def __init__(self) -> None:
        self.baselines = stream_baselines(self, LINK_RULES, is_boosting_quick=False)

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Use one layer, as a second one's few spikes blur the order of the best targets."""
        return {"widths": (64,)} if options.get("model") == self.model else {}

    def demo(self) -> tuple[str, dict[str, Any]]:
        return demo_stream(), {}

    def outputs(self, log: EventLog, settings: ReadingSettings) -> tuple[str, ...]:
        if settings.event_labels:
            raise InputError("--event-labels is for --task events; to tell links from it, name it in --outcomes")
        if len(np.unique(log.events.target[: log.validation_start])) < 2:
            raise InputError("all training events have one target, so there is nothing to rank; check --columns")
        return "no link", "link"

    def ask(self, log: EventLog, period: slice, limit: int, random: np.random.Generator) -> tuple[Events, Array]:
        """Ask about each event, and then its source with a random target, which may be a true one."""
        events = log.events.take(period.start + random.permutation(period.stop - period.start)[:limit])
        others = random.choice(np.unique(log.events.target[: period.stop]), events.size)
        return events.with_targets(np.stack([events.target, others], 1)), np.tile([1, 0], events.size)

    def query_sampler(self, graph: EventData, settings: Any) -> QuerySampler:
        events = graph.log.events.take(graph.log.periods["train"]).distinct()
        # A target's events at one time all show the same history of it, which the network would learn by heart.
        histories = events._replace(source=np.zeros_like(events.source)).distinct().size
        whole = min(events.size, settings.epoch_events)
        size = min(whole, max(_EVENTS_FOR_A_HISTORY * histories, _MIN_EPOCH_EVENTS))

        def draw(random: np.random.Generator) -> TrainingQueries:
            chosen = np.sort(random.permutation(events.size)[:size])
            candidates = draw_candidates(events, chosen, random)
            queries = graph.whole.about(events.take(chosen).with_targets(candidates.targets))
            return TrainingQueries(
                queries,
                candidates.targets.shape[1],
                lambda batch: Candidates(*(rows[batch] for rows in candidates)),
                whole,
            )

        return draw

    def loss(self, model: Any, inputs: Any, labels: Candidates) -> "Tensor":
        """Add a softmax over each event's candidates, which ranks them, and a binary loss, which aligns the sources."""
        import torch

        logits: Tensor = model(inputs).cpu().unflatten(0, labels.targets.shape)
        scores = logits[:, :, 1] - logits[:, :, 0]
        scores = scores.masked_fill(torch.from_numpy(labels.is_true_too), _LEFT_OUT)
        ranking = -(scores - torch.from_numpy(labels.log_boosts)).log_softmax(1)[:, 0].mean()
        softplus = torch.nn.functional.softplus
        return ranking + softplus(-scores[:, 0]).mean() + softplus(scores[:, 1 : 1 + RANDOM_TARGETS]).mean()

    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        return dict(ranking_scores(labels == 1, log_odds(logits)))

    def probe(self, graph: EventData, scorer: Scorer) -> dict[str, Any]:
        test = graph.whole.asked.take(graph.split.test)
        events = test.take(slice(0, None, 2))
        old_pairs = _historical_negatives(graph.log.events, events)
        scores = log_odds(scorer(graph.whole.about(test.followed_by(old_pairs))))
        paired = scores[: test.size].reshape(-1, 2)
        found = _mean_reciprocal_rank(graph, events, scorer)
        if old_pairs.size:
            found["historical_average_precision"] = _average_precision(paired[:, 0], scores[test.size :])
        trained = graph.log.events.take(graph.log.periods["train"])
        is_known = np.isin([events.source, events.target], [trained.source, trained.target]).all(0)
        if not is_known.all():
            found["new_node_average_precision"] = _average_precision(*paired[~is_known].T)
        return found | {"new_node_events": int(np.count_nonzero(~is_known))}


def _mean_reciprocal_rank(graph: EventData, events: Events, scorer: Scorer) -> dict[str, Any]:
    """Compute MRR among all targets but the source's other true ones at that time. `events` are in random order."""
    log = graph.log.events
    targets = np.random.default_rng(0).permutation(np.unique(log.target))[:MAX_RANKED_TARGETS]
    events = events.take(slice(MAX_RANKED_QUERIES // len(targets)))
    pairs = Occurrences(log.pairs(), log.time)
    found = ranks_among(targets, events, pairs, lambda asked: log_odds(scorer(graph.whole.about(asked))))
    ranking = {"events": events.size, "targets": len(targets), "error": float(found.std() / np.sqrt(events.size))}
    return {"mrr": float(found.mean()), "ranking": ranking}


def _historical_negatives(log: Events, events: Events) -> Events:
    """Draw for each event's time a pair that was seen before it, unless that one then occurs again."""
    firsts = np.sort(np.unique(log.pairs(), return_index=True)[1])
    seen_before = np.searchsorted(log.time[firsts], events.time)
    asked = log.take(firsts[np.random.default_rng(0).integers(seen_before)])._replace(time=events.time)
    return asked.take(~do_happen(Occurrences(log.pairs(), log.time), asked))


def _average_precision(positives: Array, negatives: Array) -> float:
    is_positive = np.arange(len(positives) + len(negatives)) < len(positives)
    return ranking_scores(is_positive, np.r_[positives, negatives])["average_precision"]
