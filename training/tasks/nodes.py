"""The task of giving each node a class."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.metrics import f1_score

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.units import percent
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.propagation import Propagation
from spikeloom.graphs.snapshots import whole_timeline
from spikeloom.graphs.splits import Split, stratified_split
from spikeloom.training.settings import Settings
from spikeloom.training.tasks.task import Baseline, BaselineResult, Examples, Task

if TYPE_CHECKING:
    from torch import Tensor

    from spikeloom.training.models.model import Model


def _propagation(dataset: Dataset, settings: Settings, hidden: Array | None = None) -> Propagation:
    return Propagation(dataset, whole_timeline(dataset, settings).assign(dataset.time), hidden)


def _propagate(tunes: bool, dataset: Dataset, graph: Graph, settings: Settings) -> BaselineResult:
    started = time.perf_counter()
    result = _propagation(dataset, settings).predict(graph.split, tunes)
    is_chosen = result.classes[graph.split.test, None] == np.arange(len(graph.classes))
    return BaselineResult(is_chosen, 0, time.perf_counter() - started, {"graded": result.operations})


def _train_network(kind: str, dataset: Dataset, graph: Graph, settings: Any) -> BaselineResult:
    from spikeloom.training.loop import Assignment  # PyTorch takes seconds to load
    from spikeloom.training.tasks.node_networks import OrdinaryTrainer

    return OrdinaryTrainer(kind, settings, Assignment(graph, NodeClassification())).result()


class NodeClassification(Task):
    name = "nodes"
    metrics: ClassVar[Mapping[str, str]] = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1"}
    columns = "node", "class", "confidence"
    reads_labels = True
    baselines: ClassVar[Mapping[str, Baseline]] = {
        "propagation": Baseline("Label propagation", partial(_propagate, False)),
        "tuned-propagation": Baseline("Tuned label propagation", partial(_propagate, True)),
        "mlp": Baseline("MLP", partial(_train_network, "mlp")),
        "graphsage": Baseline("GraphSAGE", partial(_train_network, "graphsage")),
        "gru": Baseline("GRU", partial(_train_network, "gru")),
    }
    report_section = Path(__file__).with_suffix(".html")

    def examples(self, dataset: Dataset, settings: Settings) -> Examples:
        split, notes = _split(dataset, settings)
        if settings.teacher == "none":
            return Examples(dataset.labels, dataset.classes, split, notes=notes)
        lessons = _propagation(dataset, settings, split.test if settings.inductive else None).teach(split)
        checked = split.validation[lessons[split.validation] != UNLABELLED]
        teacher = {
            "nodes": int(np.count_nonzero(lessons != UNLABELLED)) - len(split.train),
            "validation_nodes": len(checked),
            "right": int(np.count_nonzero(lessons[checked] == dataset.labels[checked])),
        }
        return Examples(dataset.labels, dataset.classes, split, lessons, notes, {"teacher": teacher})

    def loss(self, model: "Model", inputs: Any, labels: "Tensor") -> "Tensor":
        return model.cross_entropy(inputs, labels)

    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        """The largest logit wins, and the first class on a tie. Macro-F1 averages over the classes that occur."""
        predicted = logits.argmax(1)
        occurring = np.union1d(labels, predicted)
        f1 = f1_score(labels, predicted, labels=occurring, average=None, zero_division=0)
        by_class = {
            outputs[label]: {"nodes": int(np.sum(labels == label)), "f1": float(value)}
            for label, value in zip(occurring, f1, strict=True)
        }
        return {"micro_f1": float(np.mean(labels == predicted)), "macro_f1": float(f1.mean()), "by_class": by_class}

    def predictions(self, logits: Array, outputs: Sequence[str]) -> Sequence[Array]:
        """The confidence is the softmax of the logits, which is not calibrated."""
        return np.array(outputs, object)[logits.argmax(1)], softmax(logits, 1).max(1)

    def warnings(self, graph: Graph, nodes: Array, logits: Array) -> list[str]:
        predicted = logits.argmax(1)
        if len(nodes) > 1 and len(graph.classes) > 1 and (predicted == predicted[0]).all():
            return [f"the network predicts one class, {graph.classes[predicted[0]]!r}, for every test node"]
        if not len(graph.labels):
            return []
        known = graph.split.train if len(graph.split.train) else nodes
        majority = np.bincount(graph.labels[known]).argmax()
        own_score = np.mean(graph.labels[nodes] == predicted)
        majority_score = np.mean(graph.labels[nodes] == majority)
        if own_score > majority_score:
            return []
        return [
            f"the network does not beat the majority class: it is right on {percent(own_score)} of the test nodes, "
            f"and always answering {graph.classes[majority]!r} is right on {percent(majority_score)}"
        ]

    def score_text(self, value: float) -> str:
        return percent(value)


def _split(dataset: Dataset, settings: Settings) -> tuple[Split, list[str]]:
    if not dataset.classes:
        raise InputError(f"{dataset.origin}: no node has a label; give a table of them with --labels FILE")
    if len(dataset.classes) == 1:
        raise InputError(f"{dataset.origin}: every label is {dataset.classes[0]!r}; training needs two classes")
    if dataset.split is None or settings.sets_ratio:
        try:
            return stratified_split(dataset.labels, settings.train_ratio, settings.validation_ratio, settings.seed), []
        except InputError as error:
            raise InputError(f"{dataset.origin}: {error}") from error
    shuffle = np.random.default_rng(settings.seed).permutation
    parts: list[Array] = [shuffle(nodes[dataset.labels[nodes] != UNLABELLED]) for nodes in dataset.split]
    if not all(map(len, parts)):
        raise InputError(f"{dataset.origin}: a part of its split has no labelled node; pass --train-ratio")
    return Split(*parts), ["the split is the data's own; --train-ratio would draw a new one"]
