"""The task of giving each node of a graph a class."""

from collections.abc import Mapping
from typing import Any

from spikeloom.conversion.network import Network
from spikeloom.graphs.data import Data, Examples
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.settings import LARGER_VALIDATION_RATIO
from spikeloom.tasks.classes.task import Classification
from spikeloom.tasks.nodes.baselines import node_baselines
from spikeloom.tasks.nodes.skew import choose_emphasis
from spikeloom.tasks.nodes.splitting import split_nodes
from spikeloom.tasks.nodes.teacher import with_pseudo_labels
from spikeloom.tasks.settings import TaskSettings

_BY_TIME = {"train_ratio": 0.7, "validation_ratio": LARGER_VALIDATION_RATIO}


class NodeClassification(Classification):
    """Learns the classes of a graph's labelled nodes."""

    name = "nodes"
    metrics: Mapping[str, str] = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1"}
    columns = "node", "class", "confidence"
    teachers = ("propagation",)
    network_baselines = "mlp", "graphsage", "gru", "shuffled"

    def __init__(self, rule: Mapping[str, Any] | None = None) -> None:
        super().__init__(rule)
        self.baselines = node_baselines(self)

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return _BY_TIME if options.get("split") == "time" else {}

    def examples(self, dataset: Dataset, settings: TaskSettings) -> Examples:
        split, notes = split_nodes(dataset, settings)
        weights, metric, note = choose_emphasis(dataset, split.train, settings)
        facts: dict[str, Any] = {"metric": metric, "class_weights": weights.tolist()}
        if len(dataset.classes) == 2:
            facts["positive_class"] = int(dataset.labels[split.train].mean() <= 0.5)
        if note:
            notes.append(note)
        return Examples(dataset.labels, dataset.classes, split, weights, notes, facts)

    def decisions(self, graph: Data, network: Network) -> dict[str, Any]:
        return super().decisions(graph, network) | {"calibrates_newcomers": True}

    def taught(self, graph: Graph) -> Graph:
        return with_pseudo_labels(graph, self.class_weights(graph))
