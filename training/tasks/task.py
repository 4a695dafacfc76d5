"""What a task is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.network import Network
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.demo import demo_files
from spikeloom.graphs.events.queries import Queries
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.kinds import node_columns
from spikeloom.graphs.source import Source
from spikeloom.graphs.splits import Split, stratified_split
from spikeloom.training.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from spikeloom.training.models.model import Model


@dataclass(frozen=True)
class Examples:
    """What a task makes of a dataset.

    Attributes:
        labels: What to learn for each node: an array of integers or floats, with a row for each of `dataset.ids`.
        outputs: A name for each logit. They decide the size of the model's readout.
        split: The nodes to train on, to validate on and to test on.
        class_weights: If the labels are classes, a weight for each. Computed features are then chosen to suit them.
        notes: What was decided, for the report.
        facts: More entries for the report's `data`.
        queries: On a stream, the examples are these and not the nodes. `labels` and `split` are then about them.
    """

    labels: Array
    outputs: tuple[str, ...]
    split: Split
    class_weights: Array | None = None
    notes: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    queries: Queries | None = None


class BaselineResult(NamedTuple):
    """`logits` are for the test nodes. `work` counts the `graded`, `binary` or `host` operations for one node.

    `feature_snapshots` is the number of last snapshots whose features it reads. `further_scores` are as the task's.
    One that is a spiking network gives it as `integer`, with what it reads, and its work is then counted for it.
    """

    logits: Array
    parameters: int = 0
    seconds: float = 0.0
    work: Mapping[str, float] = {}
    feature_snapshots: int = 0
    further_scores: Mapping[str, Any] = {}
    integer: tuple[Network, Source] | None = None


class Baseline(NamedTuple):
    """A rival for `compare`. `run` takes the dataset, its prepared graph and the run's settings.

    One that `is_quick` is in every report. It then gets only the graph, and None for the other two.
    """

    title: str
    run: Callable[[Any, Graph, Any], BaselineResult]
    is_quick: bool = False


class Task(ABC):
    """What a network learns for each node, and how it is judged. `logits` are always real, `[nodes, outputs]`.

    Attributes:
        name: What `--task` takes.
        metrics: The key and title of each score. The first picks the best epoch, and higher must be better.
        columns: The header of the table that `predict` writes, which begins with `node`.
        model: What `--model` is unless it is given.
        reads_events: Its examples are queries about a stream, which only a model of streams can read.
        teachers: What `--teacher` may name beside `none`.
        reads_labels: It learns the dataset's classes, so it takes the options and the warnings about those.
        baselines: The rivals that `compare` runs, by name.
        report_section: A Jinja template that shows the scores in the report, in place of a plain table.
    """

    name: str
    metrics: Mapping[str, str]
    columns: ClassVar[tuple[str, ...]]
    model: ClassVar[str] = "spikenet"
    reads_events: ClassVar[bool] = False
    teachers: ClassVar[tuple[str, ...]] = ("propagation",)
    reads_labels: ClassVar[bool] = False
    baselines: Mapping[str, Baseline] = {}
    report_section: ClassVar[Path | None] = None

    @abstractmethod
    def examples(self, dataset: Dataset, settings: Settings) -> Examples:
        """What there is to learn in the data as it was read."""

    @abstractmethod
    def loss(self, model: "Model", inputs: Any, labels: "Tensor") -> "Tensor":
        """The mean loss of a batch. `model(inputs)` gives its logits."""

    @abstractmethod
    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        """A number for each of `metrics`, and whatever else `report_section` needs, in JSON's types."""

    @abstractmethod
    def predictions(self, logits: Array, outputs: Sequence[str]) -> Sequence[Array]:
        """An array `[nodes]` for each of `columns` after the first."""

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Defaults that replace the model's, given the user's `options`."""
        return {}

    def for_run(self, data: Mapping[str, Any]) -> "Task":
        """The task with what was chosen for one run: `data` holds the examples' `facts`, and any `decisions`."""
        return self

    def taught(self, graph: Graph) -> Graph:
        """With `--teacher`, the graph with its `lessons`."""
        raise InputError(f"the task {self.name} has no teacher; pass --teacher none")

    def probabilities(self, logits: Array) -> Array:
        """`[nodes, outputs]`, for `predict --probabilities`."""
        raise InputError(f"the task {self.name} gives no probability for each class")

    def answers_differ(self, logits: Array, others: Array) -> Array:
        """For each node, whether two networks answer differently.

        They do if another logit is the largest. A lone output must differ by a quarter of its spread over the nodes.
        """
        differs: Array = logits.argmax(1) != others.argmax(1)
        if logits.shape[1] == 1:
            differs = np.abs(logits - others)[:, 0] > logits.std() / 4
        return differs

    def warnings(self, graph: Graph, nodes: Array, logits: Array) -> list[str]:
        """Why the answers for these test nodes should not be trusted."""
        return []

    def decisions(self, graph: Graph, network: Network) -> dict[str, Any]:
        """What it chooses on the validation examples once the network is trained, as entries of the run's `data`."""
        return {}

    def further_scores(self, graph: Graph, network: Network) -> dict[str, Any]:
        """Those of `metrics` that need more than the logits of the test examples. `simulate` adds them."""
        return {}

    def demo(self) -> tuple[str, dict[str, Any]]:
        """The data and the options for `spikeloom demo`."""
        if self.reads_events:
            raise InputError(f"the task {self.name} has no demo data; try --task links, or `spikeloom run` on yours")
        edges, labels = demo_files()
        return edges, {"labels": labels}

    def score_text(self, value: float) -> str:
        """A score as the report shows it."""
        return f"{value:.4g}"

    def random_split(self, dataset: Dataset, settings: Settings) -> Split:
        """A split of all the nodes, by the run's ratios and seed."""
        one_class = np.zeros(len(dataset.ids), np.int32)
        return stratified_split(one_class, settings.train_ratio, settings.validation_ratio, settings.seed)

    @property
    def main_metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def validation_key(self) -> str:
        return f"validation_{self.main_metric}"

    def scores(self, graph: Graph, nodes: Array, logits: Array) -> dict[str, Any] | None:
        """`score` as a run stores it. None if the graph has no labels."""
        if not len(graph.labels):
            return None
        return {"nodes": len(nodes)} | self.score(graph.labels[nodes], logits, graph.classes)

    def header(self, graph: Graph) -> list[str]:
        """`columns`, and for a bipartite graph also `kind`."""
        return list(dict.fromkeys([*self.columns, *node_columns([], graph.conventions.kinds)]))

    def table(self, graph: Graph, ids: Sequence[str], predictions: Sequence[Array]) -> pd.DataFrame:
        answers = dict(zip(self.columns[1:], predictions, strict=True))
        return pd.DataFrame(node_columns(ids, graph.conventions.kinds) | answers, columns=self.header(graph))
