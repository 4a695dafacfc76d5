"""The task of giving each event a class."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.network import Network
from spikeloom.graphs.dataset import UNLABELLED
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.readers.table import examples
from spikeloom.sim.executor import classify
from spikeloom.training.settings import Settings
from spikeloom.training.tasks.ranking import log_odds, precision_curve, ranking_scores
from spikeloom.training.tasks.streams.boosting import BoostedTrees
from spikeloom.training.tasks.streams.event_lessons import labelled_lessons, taught_lessons
from spikeloom.training.tasks.streams.rivals import EVENT_RULES, stream_baselines
from spikeloom.training.tasks.streams.task import Course, StreamTask
from spikeloom.training.tasks.task import Baseline

_FEW_EVENTS = 20
_UNTUNED_THRESHOLD = 0.5


class EventClassification(StreamTask):
    """Each class but the usual one is judged against all others, and the scores are the means over those."""

    name = "events"
    teachers = ("boosting",)
    metrics: Mapping[str, str] = {"average_precision": "Average precision", "auc": "AUC"}
    columns = "query", "score"
    baselines: Mapping[str, Baseline] = stream_baselines(EVENT_RULES, is_boosting_quick=True)
    report_section = Path(__file__).with_suffix(".html")

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """With a teacher an epoch is three times as long, and its made-up events do what dropout would."""
        return {} if options.get("teacher") == "none" else {"teacher": "boosting", "epochs": 6, "dropout": 0.0}

    def outputs(self, log: EventLog, settings: Settings) -> tuple[str, ...]:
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

    def known_columns(self, settings: Settings) -> int:
        return len(settings.attributes or ())

    def ask(self, log: EventLog, period: slice, most: int, random: np.random.Generator) -> tuple[Events, Array]:
        chosen = period.start + random.permutation(np.flatnonzero(log.labels[period] != UNLABELLED))[:most]
        return log.events.take(chosen), log.labels[chosen]

    def course(self, graph: EventGraph, settings: Any) -> Course:
        if settings.teacher == "none":
            return partial(labelled_lessons, graph, settings.epoch_events)
        return partial(taught_lessons, BoostedTrees(graph, settings.seed), graph, settings.epoch_events)

    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        present = np.setdiff1d(labels, 0) if labels.any() else [1]
        by_class = {
            outputs[label]: {"events": int(np.sum(labels == label))}
            | ranking_scores(labels == label, -log_odds(logits, label))
            for label in present
        }
        means = {metric: float(np.mean([row[metric] for row in by_class.values()])) for metric in self.metrics}
        return means | {"by_class": by_class}

    def scores(self, graph: Graph, nodes: Array, logits: Array) -> dict[str, Any] | None:
        """With each class's curve, and what the thresholds find."""
        scores = super().scores(graph, nodes, logits)
        assert scores
        labels = graph.labels[nodes]
        decided = _decided(graph, logits)
        for name, row in scores["by_class"].items():
            label = graph.classes.index(name)
            right = np.count_nonzero((decided == label) & (labels == label))
            row["flagged"] = int(np.count_nonzero(decided == label))
            row["precision"] = right / max(row["flagged"], 1)
            row["recall"] = right / max(row["events"], 1)
            row["curve"] = precision_curve(labels == label, -log_odds(logits, label)) if row["events"] else []
        return scores

    def decisions(self, graph: Graph, network: Network) -> dict[str, Any]:
        """For each class but the usual one, the probability at which its F1 on the validation events is best."""
        validation = graph.split.validation
        probabilities = class_probabilities(classify(network, graph.whole, validation)[0] * network.scale)
        thresholds = {
            name: _best_threshold(graph.labels[validation] == label, probabilities[:, label])
            for label, name in enumerate(graph.classes)
            if label
        }
        return {"thresholds": thresholds}

    def answers(self, graph: Graph, logits: Array) -> dict[str, Array]:
        return super().answers(graph, logits) | {"class": np.array(graph.classes, object)[_decided(graph, logits)]}

    def warnings(self, graph: Graph, nodes: Array, logits: Array) -> list[str]:
        assert isinstance(graph, EventGraph)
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


def class_probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64)
    probabilities: Array = odds / odds.sum(1, keepdims=True)
    return probabilities


def _decided(graph: Graph, logits: Array) -> Array:
    """The likeliest class that reaches its threshold, or else the usual one."""
    chosen = graph.record["data"].get("thresholds", {})
    thresholds = [np.inf, *(chosen.get(name, _UNTUNED_THRESHOLD) for name in graph.classes[1:])]
    probabilities = class_probabilities(logits)
    decided: Array = np.where(probabilities >= thresholds, probabilities, -1).argmax(1)
    return decided


def _best_threshold(is_member: Array, probabilities: Array) -> float:
    """Halfway to the next lower probability, so that it leaves room on both sides."""
    from sklearn.metrics import precision_recall_curve  # it takes over a second to load

    if not is_member.any():
        return _UNTUNED_THRESHOLD
    precision, recall, thresholds = precision_recall_curve(is_member, probabilities)
    f1 = precision * recall / np.maximum(precision + recall, 1e-12)
    best = int(f1[:-1].argmax())
    return float(thresholds[max(best - 1, 0) : best + 1].mean())


def _leak_warnings(graph: EventGraph) -> list[str]:
    """For an attribute whose bin alone tells nearly every class."""
    labels = graph.labels[graph.split.train]
    values = graph.whole.asked.values[graph.split.train]
    wrong_by_guessing = len(labels) - np.bincount(labels).max()
    warnings = []
    for place, code in enumerate(graph.log.codes[: graph.whole.recipe.known_columns]):
        counts = np.zeros((code.bins + 1, len(graph.classes)), np.int64)
        np.add.at(counts, (values[:, place], labels), 1)
        if 20 * (len(labels) - counts.max(1).sum()) <= wrong_by_guessing:
            warnings.append(
                f"the attribute {code.name} alone gives away the class; if it is known only after the event, "
                "name it in --outcomes instead"
            )
    return warnings
