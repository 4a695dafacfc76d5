"""The task of giving each event a class."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import examples
from spikeloom.conversion.network import Network
from spikeloom.graphs.data import Data
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.settings import ReadingSettings
from spikeloom.sim.executor import classify
from spikeloom.tasks.ranking import log_odds, precision_curve, ranking_scores
from spikeloom.tasks.streams.baselines import EVENT_RULES, stream_baselines
from spikeloom.tasks.streams.boosting import BoostedTrees
from spikeloom.tasks.streams.event_sampling import EventTargets, distilled_queries, labelled_queries
from spikeloom.tasks.streams.task import QuerySampler, StreamTask
from spikeloom.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor

_FEW_EVENTS = 20
_UNTUNED_THRESHOLD = 0.5


class EventClassification(StreamTask):
    """Gives each event a class. The scores are means over all classes but the usual one, each against the rest."""

    name = "events"
    teachers = ("boosting",)
    metrics: Mapping[str, str] = {"average_precision": "Average precision", "auc": "AUC"}
    report_section = Path(__file__).with_suffix(".html")

    def __init__(self, thresholds: Mapping[str, float] | None = None) -> None:
        self.thresholds = thresholds or {}
        self.baselines = stream_baselines(self, EVENT_RULES, is_boosting_quick=True)

    def for_run(self, data: Mapping[str, Any]) -> Task:
        return type(self)(data.get("thresholds"))

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Train briefly and without dropout: a teacher's epoch is three times as long, and adds synthetic events."""
        return {} if options.get("teacher") == "none" else {"teacher": "boosting", "epochs": 6, "dropout": 0.0}

    def outputs(self, log: EventLog, settings: ReadingSettings) -> tuple[str, ...]:
        if not settings.event_labels:
            raise InputError("--task events needs --event-labels COLUMN, the class of each event")
        for name, period in log.periods.items():
            present = np.setdiff1d(log.labels[period], UNLABELLED)
            if len(present) < 2:
                found = f"only the class {log.classes[present[0]]!r}" if len(present) else "no label"
                raise InputError(
                    f"the {name} events, from {log.time_text(log.events.time[period.start])} on, have {found}; "
                    "each part of the split needs two classes, so move --train-ratio or --validation-ratio"
                )
        return log.classes

    def ask(self, log: EventLog, period: slice, limit: int, random: np.random.Generator) -> tuple[Events, Array]:
        chosen = period.start + random.permutation(np.flatnonzero(log.labels[period] != UNLABELLED))[:limit]
        return log.events.take(chosen), log.labels[chosen]

    def query_sampler(self, graph: EventData, settings: Any) -> QuerySampler:
        if settings.teacher == "none":
            return partial(labelled_queries, graph, settings.epoch_events)
        return partial(distilled_queries, BoostedTrees(graph, settings.seed), graph, settings.epoch_events)

    def loss(self, model: Any, inputs: Any, labels: EventTargets) -> "Tensor":
        """Return the cross-entropy. The boosts enter only the loss, so the network's own probabilities stay true."""
        import torch

        as_drawn = model(inputs).cpu() + torch.from_numpy(labels.log_boosts)
        return torch.nn.functional.cross_entropy(as_drawn, torch.from_numpy(labels.classes))

    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        present = np.setdiff1d(labels, 0) if labels.any() else [1]
        by_class = {
            outputs[label]: {"events": int(np.sum(labels == label))}
            | ranking_scores(labels == label, -log_odds(logits, label))
            for label in present
        }
        means = {metric: float(np.mean([row[metric] for row in by_class.values()])) for metric in self.metrics}
        return means | {"by_class": by_class}

    def scores(self, graph: Data, nodes: Array, logits: Array) -> dict[str, Any] | None:
        """Add each class's precision-recall curve, and what the thresholds flag."""
        scores = super().scores(graph, nodes, logits)
        assert scores
        labels = graph.labels[nodes]
        decided = self._decide(graph, logits)
        for name, row in scores["by_class"].items():
            label = graph.classes.index(name)
            right = np.count_nonzero((decided == label) & (labels == label))
            row["flagged"] = int(np.count_nonzero(decided == label))
            row["precision"] = right / max(row["flagged"], 1)
            row["recall"] = right / max(row["events"], 1)
            row["curve"] = precision_curve(labels == label, -log_odds(logits, label)) if row["events"] else []
        return scores

    def decisions(self, graph: Data, network: Network) -> dict[str, Any]:
        """Find for each class but the usual one the probability at which its validation F1 is best."""
        validation = graph.split.validation
        probabilities = class_probabilities(classify(network, graph.whole, validation)[0] * network.scale)
        thresholds = {
            name: _best_threshold(graph.labels[validation] == label, probabilities[:, label])
            for label, name in enumerate(graph.classes)
            if label
        }
        return {"thresholds": thresholds}

    def answers(self, graph: Data, logits: Array) -> dict[str, Array]:
        return super().answers(graph, logits) | {"class": np.array(graph.classes, object)[self._decide(graph, logits)]}

    def warnings(self, graph: Data, nodes: Array, logits: Array) -> list[str]:
        assert isinstance(graph, EventData)
        warnings = super().warnings(graph, nodes, logits) + _leak_warnings(graph)
        unlearned = np.setdiff1d(graph.labels[nodes], graph.log.labels[graph.log.periods["train"]])
        if len(unlearned):
            names = examples([graph.classes[label] for label in unlearned])
            warnings.append(f"no training event has {len(unlearned):,} of the test events' classes ({names})")
        for part in "validation", "test":
            unusual = np.count_nonzero(graph.labels[getattr(graph.split, part)])
            if unusual < _FEW_EVENTS:
                warnings.append(f"only {unusual} {part} events are not {graph.classes[0]!r}, so chance decides much")
        return warnings

    def class_thresholds(self, classes: Sequence[str]) -> list[float]:
        return [np.inf, *(self.thresholds.get(name, _UNTUNED_THRESHOLD) for name in classes[1:])]

    def _decide(self, graph: Data, logits: Array) -> Array:
        """Choose the likeliest class that reaches its threshold, or else the usual one."""
        thresholds = self.class_thresholds(graph.classes)
        probabilities = class_probabilities(logits)
        decided: Array = np.where(probabilities >= thresholds, probabilities, -1).argmax(1)
        return decided


def class_probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64)
    probabilities: Array = odds / odds.sum(1, keepdims=True)
    return probabilities


def _best_threshold(is_member: Array, probabilities: Array) -> float:
    """Return the threshold with the best F1, halfway to the next lower probability so that it leaves room."""
    from sklearn.metrics import precision_recall_curve  # it takes over a second to load

    if not is_member.any():
        return _UNTUNED_THRESHOLD
    precision, recall, thresholds = precision_recall_curve(is_member, probabilities)
    f1 = precision * recall / np.maximum(precision + recall, 1e-12)
    best = int(f1[:-1].argmax())
    return float(thresholds[max(best - 1, 0) : best + 1].mean())


def _leak_warnings(graph: EventData) -> list[str]:
    """Warn of an attribute whose bin alone tells nearly every class."""
    labels = graph.labels[graph.split.train]
    values = graph.whole.asked.values[graph.split.train]
    wrong_by_guessing = len(labels) - np.bincount(labels).max()
    warnings = []
    for place, code in enumerate(graph.log.codes[: graph.whole.recipe.known_columns]):
        counts = np.zeros((code.bins + 1, len(graph.classes)), np.int64)
        np.add.at(counts, (values[:, place], labels), 1)
        if 20 * (len(labels) - counts.max(1).sum()) <= wrong_by_guessing:
            warnings.append(
                f"the attribute {code.title} alone gives away the class; if it is known only after the event, "
                "name it in --outcomes instead"
            )
    return warnings
