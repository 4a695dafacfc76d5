"""Giving each example a class: the loss, the decision rule and the scores."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.units import percent, plural
from spikeloom.conversion.network import Network
from spikeloom.graphs.data import Data
from spikeloom.sim.executor import classify
from spikeloom.tasks.classes.calibration import ProbabilityScale
from spikeloom.tasks.classes.scoring import Confusion, most_wrong
from spikeloom.tasks.ranking import log_odds, precision_curve, ranking_scores
from spikeloom.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor

_RANKING = {"auc": "AUC", "average_precision": "Average precision"}


class Classification(Task):
    """A task whose answer is the class with the largest probability times weight. A subclass supplies `examples`.

    Of two classes, the rarer is *positive*.

    Args:
        rule: One run's decision rule: `metric`, `class_weights`, `positive_class` and `calibration`, all optional.
    """

    metrics: Mapping[str, str] = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
    teachers: ClassVar[tuple[str, ...]] = ()
    reads_labels = True
    report_section = Path(__file__).with_suffix(".html")

    def __init__(self, rule: Mapping[str, Any] | None = None) -> None:
        rule = rule or {}
        self._weights = np.array(rule.get("class_weights", [1.0]))
        self._positive: int | None = rule.get("positive_class")
        self._scale = ProbabilityScale.undoing(self._weights)
        if "calibration" in rule:
            self._scale = ProbabilityScale.from_json(rule["calibration"])
        self._softening: Array | float = 1.0
        titles = {**self.metrics, **({} if self._positive is None else _RANKING)}
        main = rule.get("metric", self.main_metric)
        self.metrics = {main: titles[main]} | titles

    def for_run(self, data: Mapping[str, Any]) -> Task:
        return type(self)(data)

    def class_weights(self, data: Data) -> Array:
        """Return the weight of each class in the loss."""
        return np.broadcast_to(self._weights, len(data.classes)).copy()

    def loss(self, model: Any, inputs: Any, labels: "Tensor") -> "Tensor":
        if not self._is_weighted and hasattr(model, "cross_entropy"):  # a built-in model has a faster way to it
            loss: Tensor = model.cross_entropy(inputs, labels)
            return loss
        logits: Tensor = model(inputs)
        labels = labels.to(logits.device)
        losses = -logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
        return (logits.new_tensor(self._weights)[labels] * losses if self._is_weighted else losses).mean()

    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        """Score logits with no decision rule: the largest wins, and the first class on a tie."""
        return Confusion(labels, logits.argmax(1), len(outputs)).scores(outputs) | self._ranking(labels, logits)

    def scores(self, graph: Data, nodes: Array, logits: Array) -> dict[str, Any] | None:
        """Score the run's own answers, with all that the report shows of them."""
        if not len(graph.labels):
            return None
        labels = graph.labels[nodes]
        answers = self._answers(logits)
        confusion = Confusion(labels, answers, len(graph.classes))
        scores: dict[str, Any] = {"nodes": len(nodes)}
        scores |= confusion.scores(graph.classes) | self._ranking(labels, logits)
        scores["interval"] = confusion.interval(self.main_metric, scores[self.main_metric])
        scores["confusion"] = confusion.cells()
        probabilities = self.probabilities(logits)
        scores["most_wrong"] = [
            {
                "node": graph.ids[nodes[place]],
                "class": graph.classes[labels[place]],
                "answer": graph.classes[answers[place]],
                "probability": float(probabilities[place, labels[place]]),
            }
            for place in most_wrong(labels, answers, probabilities)
        ]
        if self._positive is not None and (labels == self._positive).any():
            name = graph.classes[self._positive]
            row = scores["by_class"][name]
            row["curve"] = precision_curve(labels == self._positive, -log_odds(logits, self._positive))
            threshold = self._weights[1 - self._positive] / self._weights.sum()
            scores["threshold"] = {"positive_class": name, "probability": float(threshold)}
            scores["threshold"] |= {key: row[key] for key in ("flagged", "precision", "recall")}
        return scores

    def decisions(self, graph: Data, network: Network) -> dict[str, Any]:
        nodes = graph.split.validation
        if not len(nodes):
            return {}
        logits = classify(network, graph.seen, nodes)[0] * network.scale
        weights = self.class_weights(graph)
        return {"calibration": ProbabilityScale.fit(logits, graph.labels[nodes], weights).to_json()}

    def decided(self, logits: Array, held_logits: Array, held_labels: Array) -> Array:
        if not self._is_weighted or not len(held_labels):
            return logits
        scale = ProbabilityScale.fit(held_logits, held_labels, self._weights)
        weighted: Array = scale.logits(logits) + np.log(self._weights)
        return weighted

    def for_newcomers(self, is_new: Array, held_logits: Array, held_labels: Array) -> Task:
        softer = copy.copy(self)
        softer._softening = np.where(is_new, self._scale.softening(held_logits, held_labels), 1)[:, None]
        return softer

    def probabilities(self, logits: Array) -> Array:
        return self._scale.probabilities(logits / self._softening)

    def predictions(self, logits: Array, outputs: Sequence[str]) -> Sequence[Array]:
        """Return each answer and its confidence, which is its probability."""
        answers = self._answers(logits)
        return np.array(outputs, object)[answers], self.probabilities(logits)[np.arange(len(logits)), answers]

    def answer_offsets(self, classes: int) -> Array:
        """Return what to add to the logits so that the largest is the answer."""
        offsets = self._scale.temperature * (self._scale.offsets + np.log(self._weights)) if self._is_weighted else 0.0
        return np.broadcast_to(offsets, classes)

    def answers_differ(self, logits: Array, others: Array) -> Array:
        if not self._is_weighted:
            return super().answers_differ(logits, others)
        differs: Array = self._answers(logits) != self._answers(others)
        return differs

    def warnings(self, graph: Data, nodes: Array, logits: Array) -> list[str]:
        predicted = self._answers(logits)
        if len(nodes) > 1 and len(graph.classes) > 1 and (predicted == predicted[0]).all():
            return [f"the network predicts one class, {graph.classes[predicted[0]]!r}, for every test {graph.noun}"]
        if not len(graph.labels):
            return []
        labels = graph.labels[nodes]
        known = graph.split.train if len(graph.split.train) else nodes
        majority = np.bincount(graph.labels[known]).argmax()
        weights = self._weights[labels] if self._is_weighted else None
        own_score = np.average(labels == predicted, weights=weights)
        majority_score = np.average(labels == majority, weights=weights)
        if own_score > majority_score:
            return []
        counted = ", counted by their classes' weights" if self._is_weighted else ""
        return [
            f"the network does not beat the majority class: it is right on {percent(own_score)} of the test "
            f"{plural(graph.noun)}{counted}, and always answering {graph.classes[majority]!r} is right on "
            f"{percent(majority_score)}"
        ]

    def score_text(self, value: float) -> str:
        return percent(value)

    @property
    def _is_weighted(self) -> bool:
        return bool(np.ptp(self._weights))

    def _answers(self, logits: Array) -> Array:
        if self._is_weighted:
            logits = self._scale.logits(logits) + np.log(self._weights)
        answers: Array = logits.argmax(1)
        return answers

    def _ranking(self, labels: Array, logits: Array) -> dict[str, float]:
        if self._positive is None:
            return {}
        return ranking_scores(labels == self._positive, -log_odds(logits, self._positive))
