"""The base class of tasks, which say what a network learns and how it is judged."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.network import Network
from spikeloom.graphs.data import Data, Examples
from spikeloom.graphs.demo import demo_files
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.source import NetworkInputs
from spikeloom.graphs.splits import Split, stratified_split
from spikeloom.tasks.settings import TaskSettings

if TYPE_CHECKING:
    from torch import Tensor


class Epoch(NamedTuple):
    """One pass over the training data. `load` turns a batch, or a part of one, into a model's inputs and targets."""

    batches: list[Array]
    load: Callable[[Array], tuple[Any, Any]]


class BaselineResult(NamedTuple):
    """What a baseline answered, and what that cost.

    Attributes:
        logits: For the test examples.
        work: The `graded`, `binary` or `host` operations for one example.
        feature_snapshots: The number of last snapshots whose features it reads.
        further_scores: As from the task's `further_scores`.
        integer: For a spiking baseline, its network and that network's inputs. Its work is then counted for it.
    """

    logits: Array
    parameters: int = 0
    seconds: float = 0.0
    work: Mapping[str, float] = {}
    feature_snapshots: int = 0
    further_scores: Mapping[str, Any] = {}
    integer: tuple[Network, NetworkInputs] | None = None


class Baseline(NamedTuple):
    """A model for `compare`. `run` takes the dataset, the prepared data and the run's settings.

    One that `is_quick` is in every report. It then gets only the prepared data, and None for the other two.
    """

    title: str
    run: Callable[[Any, Any, Any], BaselineResult]
    is_quick: bool = False


class Task(ABC):
    """What a network learns for each example, and how it is judged. `logits` are real, `[examples, outputs]`.

    Attributes:
        name: What `--task` takes.
        metrics: The key and title of each score. The first picks the best epoch, and higher must be better.
        columns: The header of the table that `predict` writes. It begins with the data's noun, such as `node`.
        data_type: The kind of data that it learns from. By default its examples are the nodes of a graph.
        model: What `--model` is unless it is given. None if only a model of the user's own can learn it.
        teachers: What `--teacher` may name beside `none`.
        reads_labels: It learns the dataset's classes, so it takes the options about those.
        baselines: The models that `compare` runs, by name.
        network_baselines: The names of the built-in networks that `compare` trains as well.
        other_scores: The keys of scores that a summary holds beside `metrics`.
        report_section: A Jinja template that shows the scores in the report, in place of a plain table.
    """

    name: str
    metrics: Mapping[str, str]
    columns: ClassVar[tuple[str, ...]]
    data_type: ClassVar[type[Data]] = Graph
    model: ClassVar[str | None] = "spikenet"
    teachers: ClassVar[tuple[str, ...]] = ("propagation",)
    reads_labels: ClassVar[bool] = False
    baselines: Mapping[str, Baseline] = {}
    network_baselines: tuple[str, ...] = ()
    other_scores: ClassVar[tuple[str, ...]] = ()
    report_section: ClassVar[Path | None] = None

    @abstractmethod
    def examples(self, dataset: Any, settings: TaskSettings) -> Examples:
        """Return the targets and the split, for a dataset that `data_type.read` gave."""

    @abstractmethod
    def loss(self, model: Any, inputs: Any, labels: Any) -> "Tensor":
        """Return the mean loss of a batch. `model(inputs)` gives its logits."""

    @abstractmethod
    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        """Return a number for each of `metrics`, and whatever else `report_section` needs, in JSON's types."""

    @abstractmethod
    def predictions(self, logits: Array, outputs: Sequence[str]) -> Sequence[Array]:
        """Return an array `[examples]` for each of `columns` after the first."""

    def epochs(self, loader: Any, settings: Any) -> Callable[[int], Epoch]:
        """Return a function that gives each epoch's batches. By default they are the training loader's own."""

        def epoch(number: int) -> Epoch:
            return Epoch(loader.batches(number), lambda batch: (loader.inputs(batch, number), loader.labels(batch)))

        return epoch

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return defaults that replace the model's, given the user's `options`."""
        return {}

    def for_run(self, data: Mapping[str, Any]) -> "Task":
        """Return the task for one run. `data` holds its examples' `facts`, any `decisions`, and the data's sizes."""
        return self

    def taught(self, graph: Any) -> Data:
        """Return the data with the `pseudo_labels` of its `--teacher`."""
        raise InputError(f"the task {self.name} has no teacher; pass --teacher none")

    def for_newcomers(self, is_new: Array, held_logits: Array, held_labels: Array) -> "Task":
        """Return a task that is no surer of the marked rows than held-out examples like them bear out."""
        return self

    def probabilities(self, logits: Array) -> Array:
        """Return `[examples, outputs]`, for `predict --probabilities`."""
        raise InputError(f"the task {self.name} gives no probability for each class")

    def answers_differ(self, logits: Array, others: Array) -> Array:
        """Mark the examples on which two networks answer differently.

        They do if another logit is the largest. A lone output must differ by a quarter of its spread.
        """
        differs: Array = logits.argmax(1) != others.argmax(1)
        if logits.shape[1] == 1:
            differs = np.abs(logits - others)[:, 0] > logits.std() / 4
        return differs

    def warnings(self, graph: Data, nodes: Array, logits: Array) -> list[str]:
        """Say why the answers for these test examples should not be trusted."""
        return []

    def decided(self, logits: Array, held_logits: Array, held_labels: Array) -> Array:
        """Put a baseline's logits through the run's decision rule, as fitted on examples that it did not learn."""
        return logits

    def decisions(self, graph: Data, network: Network) -> dict[str, Any]:
        """Fit the decision rule on the validation examples, once the network is trained. `for_run` gets the result."""
        return {}

    def further_scores(self, graph: Data, network: Network) -> dict[str, Any]:
        """Compute the `metrics` that need more than the logits of the test examples. `simulate` adds them."""
        return {}

    def demo(self) -> tuple[str, dict[str, Any]]:
        """Return the data and the options for `spikeloom demo`."""
        if self.data_type is not Graph:
            raise InputError(f"the task {self.name} has no demo data; try --task links, or `spikeloom run` on yours")
        edges, labels = demo_files()
        return edges, {"labels": labels}

    def score_text(self, value: float) -> str:
        """Format a score for the report."""
        return f"{value:.4g}"

    def random_split(self, dataset: Any, settings: TaskSettings) -> Split:
        """Split all of `dataset.ids` at random, by the run's ratios and seed."""
        one_class = np.zeros(len(dataset.ids), np.int32)
        return stratified_split(one_class, settings.train_ratio, settings.validation_ratio, settings.seed)

    @property
    def main_metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def validation_key(self) -> str:
        return f"validation_{self.main_metric}"

    def scores(self, graph: Data, nodes: Array, logits: Array) -> dict[str, Any] | None:
        """Return `score` as a run stores it, or None if the data has no labels."""
        if not len(graph.labels):
            return None
        return {"nodes": len(nodes)} | self.score(graph.labels[nodes], logits, graph.classes)

    def header(self, data: Data) -> list[str]:
        """Return `columns`, and any that the data adds, such as `kind` for a bipartite graph."""
        return list(dict.fromkeys([*self.columns, *data.id_columns([])]))

    def table(self, data: Data, ids: Sequence[str], predictions: Sequence[Array]) -> pd.DataFrame:
        answers = dict(zip(self.columns[1:], predictions, strict=True))
        return pd.DataFrame(data.id_columns(ids) | answers, columns=self.header(data))
