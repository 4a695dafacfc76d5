"""What is learned about nodes, and how a network's logits become answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.units import percent
from spikeloom.conversion.network import Network
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.graph import Graph
from spikeloom.sim.executor import classify
from spikeloom.training.settings import Settings
from spikeloom.training.tasks.nodes.calibration import ProbabilityScale
from spikeloom.training.tasks.nodes.rivals import RIVALS, class_weights
from spikeloom.training.tasks.nodes.scoring import Confusion, most_wrong
from spikeloom.training.tasks.nodes.skew import choose_emphasis
from spikeloom.training.tasks.nodes.splitting import LARGER_VALIDATION_RATIO, split_nodes
from spikeloom.training.tasks.nodes.teacher import with_lessons
from spikeloom.training.tasks.ranking import log_odds, precision_curve, ranking_scores
from spikeloom.training.tasks.task import Examples, Task

if TYPE_CHECKING:
    from torch import Tensor

    from spikeloom.training.models.model import Model

_F1 = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1"}
_RANKING = {"auc": "AUC", "average_precision": "Average precision"}
_BY_TIME = {"train_ratio": 0.7, "validation_ratio": LARGER_VALIDATION_RATIO}


class NodeClassification(Task):
    """The answer is the class whose probability times its weight is largest. Of two classes, the rarer is *positive*.

    Args:
        data: A run's, with what was chosen for it.
    """

    name = "nodes"
    metrics = _F1
    columns = "node", "class", "confidence"
    reads_labels = True
    baselines = RIVALS
    report_section = Path(__file__).with_suffix(".html")

    def __init__(self, data: Mapping[str, Any] | None = None) -> None:
        data = data or {}
        self._weights = np.array(data.get("class_weights", [1.0]))
        self._positive: int | None = data.get("positive_class")
        self._scale = ProbabilityScale.undoing(self._weights)
        if "calibration" in data:
            self._scale = ProbabilityScale.from_json(data["calibration"])
        titles = _F1 if self._positive is None else _F1 | _RANKING
        main = data.get("metric", "micro_f1")
        self.metrics = {main: titles[main]} | titles
        if data.get("events") == 0:  # plain samples
            self.baselines = {}
        elif data.get("snapshots") == 1:
            self.baselines = {name: rival for name, rival in RIVALS.items() if name != "shuffled"}

    def for_run(self, data: Mapping[str, Any]) -> Task:
        return type(self)(data)

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return _BY_TIME if options.get("split") == "time" else {}

    def examples(self, dataset: Dataset, settings: Settings) -> Examples:
        split, notes = split_nodes(dataset, settings)
        weights, metric, note = choose_emphasis(dataset, split.train, settings)
        facts: dict[str, Any] = {"metric": metric, "class_weights": weights.tolist()}
        if len(dataset.classes) == 2:
            facts["positive_class"] = int(dataset.labels[split.train].mean() <= 0.5)
        if note:
            notes.append(note)
        return Examples(dataset.labels, dataset.classes, split, weights, notes, facts)

    def taught(self, graph: Graph) -> Graph:
        return with_lessons(graph, class_weights(graph.record["data"]))

    def loss(self, model: "Model", inputs: Any, labels: "Tensor") -> "Tensor":
        if not self._is_weighted:
            return model.cross_entropy(inputs, labels)
        logits: Tensor = model(inputs)
        labels = labels.to(logits.device)
        losses = -logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
        return (logits.new_tensor(self._weights)[labels] * losses).mean()

    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        """The largest logit wins, and the first class on a tie."""
        return Confusion(labels, logits.argmax(1), len(outputs)).scores(outputs) | self._ranking(labels, logits)

    def scores(self, graph: Graph, nodes: Array, logits: Array) -> dict[str, Any] | None:
        """Of the run's own answers, with all that the report shows of them."""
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

    def decisions(self, graph: Graph, network: Network) -> dict[str, Any]:
        nodes = graph.split.validation
        if not len(nodes):
            return {}
        logits = classify(network, graph.seen, nodes)[0] * network.scale
        weights = class_weights(graph.record["data"])
        return {"calibration": ProbabilityScale.fit(logits, graph.labels[nodes], weights).to_json()}

    def probabilities(self, logits: Array) -> Array:
        return self._scale.probabilities(logits)

    def predictions(self, logits: Array, outputs: Sequence[str]) -> Sequence[Array]:
        """The confidence is the probability of the answer."""
        answers = self._answers(logits)
        return np.array(outputs, object)[answers], self.probabilities(logits)[np.arange(len(logits)), answers]

    def answers_differ(self, logits: Array, others: Array) -> Array:
        if not self._is_weighted:
            return super().answers_differ(logits, others)
        differs: Array = self._answers(logits) != self._answers(others)
        return differs

    def warnings(self, graph: Graph, nodes: Array, logits: Array) -> list[str]:
        predicted = self._answers(logits)
        if len(nodes) > 1 and len(graph.classes) > 1 and (predicted == predicted[0]).all():
            return [f"the network predicts one class, {graph.classes[predicted[0]]!r}, for every test node"]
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
            f"the network does not beat the majority class: it is right on {percent(own_score)} of the test nodes"
            f"{counted}, and always answering {graph.classes[majority]!r} is right on {percent(majority_score)}"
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
