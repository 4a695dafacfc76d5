"""A plug-in task: regression on the nodes of a graph.

The table of labels gives some nodes a number. In Python:

    spikeloom.extend.add_task(NodeRegression())
    spikeloom.train("edges.csv", "runs/values", labels="values.csv", task="node-regression")

For the command line, name the class in your package's pyproject.toml:

    [project.entry-points."spikeloom.tasks"]
    node-regression = "node_regression:NodeRegression"
"""

from typing import ClassVar

import numpy as np
from sklearn.metrics import mean_absolute_error, r2_score

from spikeloom import InputError
from spikeloom.extend import Baseline, BaselineResult, Examples, Task, stratified_split


def training_mean(dataset, graph, settings):
    """Answer every test node with the mean, which is 0 since the targets are standardised."""
    return BaselineResult(np.zeros((len(graph.split.test), 1)))


class NodeRegression(Task):
    """Learns a number for each node. The network's one output is that number, standardised."""

    name = "node-regression"
    metrics: ClassVar = {"r2": "R²", "mae": "Mean absolute error"}
    columns = "node", "value"
    teachers = ()
    baselines: ClassVar = {"mean": Baseline("The training mean", training_mean, is_quick=True)}

    def __init__(self, mean=0.0, spread=1.0):
        self.mean = mean
        self.spread = spread

    def for_run(self, data):
        return NodeRegression(data["mean"], data["spread"])

    def examples(self, dataset, settings):
        try:  # the reader gives each distinct label a position in `classes`, and -1 to a node with none
            values = np.array([*map(float, dataset.classes), 0.0])[dataset.labels]
        except ValueError as error:
            raise InputError(f"{dataset.origin}: every label must be a number ({error})") from error
        is_labelled = dataset.labels >= 0
        if not is_labelled.any():
            raise InputError(f"{dataset.origin}: no node has a value; give a table of them with --labels FILE")
        one_class = np.where(is_labelled, 0, -1)
        split = stratified_split(one_class, settings.train_ratio, settings.validation_ratio, settings.seed)
        mean, spread = float(values[split.train].mean()), float(values[split.train].std()) or 1.0
        return Examples((values - mean) / spread, ("value",), split, facts={"mean": mean, "spread": spread})

    def loss(self, model, inputs, labels):
        return (model(inputs)[:, 0] - labels).square().mean()

    def score(self, labels, logits, outputs):
        return {"r2": r2_score(labels, logits[:, 0]), "mae": self.spread * mean_absolute_error(labels, logits[:, 0])}

    def predictions(self, logits, outputs):
        return [self.mean + self.spread * logits[:, 0]]
