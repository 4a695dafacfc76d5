"""A plug-in with its own kind of data, task and model: the classes of whole graphs, such as molecules.

DATA is a CSV table with the columns graph, source and target. The labels are a table of graph and class.
The network takes one time step for each node of a graph, and counts its spikes over the steps. A node's input is its
degree and its neighbours' degrees, so this is one round of message passing with sum pooling. In Python:

    spikeloom.extend.add_task(GraphClassification())
    spikeloom.extend.add_model(NodeSum())
    spikeloom.train("graphs.csv", "runs/graphs", labels="classes.csv", task="graphs")

For the command line, name the classes in your package's pyproject.toml:

    [project.entry-points."spikeloom.tasks"]
    graphs = "graph_classification:GraphClassification"

    [project.entry-points."spikeloom.models"]
    node-sum = "graph_classification:NodeSum"
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikeloom import InputError, extend

DEGREES = 8  # a larger degree counts as this one


class GraphTable(NamedTuple):
    """Graphs as they were read. `edges` has a row of graph, source and target, with nodes numbered in each graph."""

    ids: list[str]
    edges: np.ndarray
    classes: pd.Series | None = None


def read_csv(path, columns):
    try:
        return pd.read_csv(path, usecols=columns, dtype=str, keep_default_na=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: must be a CSV table with the columns {', '.join(columns)} ({error})") from error


def node_inputs(graphs, steps):
    """Return int8 `[steps, graphs, channels]`: each node's degree, one-hot, and its neighbours by degree."""
    graph = np.tile(graphs.edges[:, 0], 2)
    node, neighbour = graphs.edges[:, 1:].T.ravel(), graphs.edges[:, :0:-1].T.ravel()
    degrees = np.zeros((steps, len(graphs.ids)), int)
    np.add.at(degrees, (node, graph), 1)
    bins = degrees.clip(max=DEGREES) - 1
    inputs = np.zeros((steps, len(graphs.ids), 2 * DEGREES), int)
    inputs[node, graph, bins[node, graph]] = 1
    np.add.at(inputs, (node, graph, DEGREES + bins[neighbour, graph]), 1)
    return inputs.clip(max=127).astype(np.int8)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GraphCollection(extend.Data):
    """Small graphs, each of which is one example. `steps` is the number of nodes in the largest."""

    kind = "graphs"
    noun = "graph"

    graphs: GraphTable
    steps: int

    @cached_property
    def whole(self):
        return extend.FeatureTable(self.graphs.ids, node_inputs(self.graphs, self.steps), self.steps)

    @classmethod
    def read(cls, source, settings, schema=None, **objects):
        if objects:
            raise InputError(f"give {', '.join(objects)} as a CSV file")
        table = read_csv(source, ["graph", "source", "target"])
        if table.empty:
            raise InputError(f"{source}: there are no edges")
        ids, edges = [], []
        for number, (name, rows) in enumerate(table.groupby("graph", sort=False)):
            ends = pd.factorize(rows[["source", "target"]].to_numpy().ravel())[0].reshape(-1, 2)
            ids.append(name)
            edges.append(np.c_[np.full(len(ends), number), ends])
        classes = read_csv(settings.labels, ["graph", "class"]) if settings.labels else None
        return GraphTable(ids, np.concatenate(edges), None if classes is None else classes.set_index("graph")["class"])

    @classmethod
    def prepare(cls, dataset, examples, settings, spill):
        steps = int(dataset.edges[:, 1:].max()) + 1
        return cls(labels=examples.labels, classes=examples.outputs, split=examples.split, graphs=dataset, steps=steps)

    def save(self):
        return extend.StoredData({"ids": self.graphs.ids, "steps": self.steps}, {"edges": self.graphs.edges})

    @classmethod
    def load(cls, stored, **fields):
        graphs = GraphTable(stored.content["ids"], stored.arrays["edges"])
        return cls(graphs=graphs, steps=stored.content["steps"], **fields)

    def extend(self, dataset):
        if (nodes := dataset.edges[:, 1:].max() + 1) > self.steps:
            raise InputError(f"a graph has {nodes} nodes, and the network was trained for at most {self.steps}")
        return extend.Extension(replace(self, graphs=dataset), np.arange(len(dataset.ids)))


class GraphClassification(extend.Classification):
    """Learns each graph's class. The loss, the decision rule and the scores are those of any classification."""

    name = "graphs"
    columns = "graph", "class", "confidence"
    data_type = GraphCollection
    model = "node-sum"

    def examples(self, dataset, settings):
        if dataset.classes is None:
            raise InputError("give a table of graph and class with --labels FILE")
        labels, classes = pd.factorize(dataset.classes.reindex(dataset.ids), sort=True)  # -1 where there is none
        split = extend.stratified_split(labels, settings.train_ratio, settings.validation_ratio, settings.seed)
        return extend.Examples(labels, tuple(classes), split)


class NodeSum(extend.ModelSpec):
    """Layers of neurons with no memory, so that the order of a graph's nodes does not matter."""

    name = "node-sum"
    title = "NodeSum"
    data_kind = "graphs"
    fixed = frozenset({"dropout", "class_weights", "metric"})

    def defaults(self, options):
        return {"widths": (32,), "validation_ratio": 0.15, "weight_decay": 0.01}

    def build(self, settings, data):
        import torch  # here, so that `predict` and `report` need not load it

        from spikeloom.nn import CountReadout, Linear, Neurons, SequenceLoader

        neurons = settings.model_dump(include={"surrogate", "alpha", "weight_bits"})
        layers, channels = [], data.channels
        for width in settings.widths:
            layers += [Linear(channels, width), Neurons(tau=1, threshold_decay=1, threshold_gain=0, **neurons)]
            channels = width
        model = torch.nn.Sequential(*layers, CountReadout(channels, len(data.classes)))
        return extend.Learner(model, SequenceLoader(data, seed=settings.seed), settings)
