"""What the tasks on event streams share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads a subpackage only when it is used

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Network
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.events.building import build_log
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.queries import EventGraph, Queries
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.splits import Split
from spikeloom.sim.history_engine import query_logits
from spikeloom.training.settings import Settings
from spikeloom.training.tasks.ranking import log_odds, ranking_scores
from spikeloom.training.tasks.task import Examples, Task

if TYPE_CHECKING:
    from torch import Tensor

    from spikeloom.training.models.model import Model

MOST_EVENTS = {"train": 200_000, "validation": 150_000, "test": 300_000}
"""That a run keeps as queries. Training draws from all of its events."""

Scorer = Callable[[Queries], Array]
"""Gives logits `[queries, outputs]`."""


class Lessons(NamedTuple):
    """An epoch's queries: so many `candidates` in a row for each event.

    `loss` takes the logits `[batch, candidates, outputs]` of some events, and their places.
    """

    queries: Queries
    candidates: int
    loss: Callable[["Tensor", Array], "Tensor"]

    @property
    def events(self) -> int:
        return len(self.queries) // self.candidates


Course = Callable[[np.random.Generator], Lessons]
"""Draws an epoch's lessons."""


class StreamTask(Task):
    """Its first output is the usual class, and a query's *score* is the probability of any other.

    Attributes:
        ranks_targets: A higher score makes a target likelier.
    """

    ranks_targets: ClassVar[bool] = False
    model = "streamnet"
    reads_events = True
    teachers: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def outputs(self, log: EventLog, settings: Settings) -> tuple[str, ...]:
        """A name for each logit. Raises if the options do not suit the task."""

    @abstractmethod
    def ask(self, log: EventLog, period: slice, most: int, random: np.random.Generator) -> tuple[Events, Array]:
        """Queries about the `most` events of a period at most, in random order, and their labels."""

    @abstractmethod
    def course(self, graph: EventGraph, settings: Any) -> Course:
        """For a stream model's settings. It reads only training events."""

    @abstractmethod
    def known_columns(self, settings: Settings) -> int:
        """How many of the log's first columns a query knows of itself."""

    def examples(self, dataset: Dataset, settings: Settings) -> Examples:
        log = build_log(dataset, settings, settings.train_ratio, settings.validation_ratio)
        outputs = self.outputs(log, settings)
        recipe = HistoryRecipe.fit(
            log.events.time[: log.validation_start],
            column_bins=tuple(code.bins for code in log.codes),
            is_ordered=tuple(code.holds_numbers for code in log.codes),
            known_columns=self.known_columns(settings),
        )
        asked = log.events.take(slice(0))
        labels = []
        parts = []
        notes = []
        for number, (name, period) in enumerate(log.periods.items()):
            random = np.random.default_rng([settings.seed, 0, number])
            more, own_labels = self.ask(log, period, MOST_EVENTS[name], random)
            parts.append(asked.size + np.arange(more.size))
            asked = asked.followed_by(more)
            labels.append(own_labels)
            if number and period.stop - period.start > MOST_EVENTS[name]:
                notes.append(f"at most {MOST_EVENTS[name]:,} {name} events, drawn at random, are scored")
        queries = Queries(log, recipe, asked)
        return Examples(np.concatenate(labels).astype(np.int32), outputs, Split(*parts), notes=notes, queries=queries)

    def loss(self, model: "Model", inputs: Any, labels: "Tensor") -> "Tensor":
        return model.cross_entropy(inputs, labels)

    def further_scores(self, graph: Graph, network: Network) -> dict[str, Any]:
        assert isinstance(graph, EventGraph)
        return self.probe(graph, lambda queries: query_logits(network, queries))

    def probe(self, graph: EventGraph, scorer: Scorer) -> dict[str, Any]:
        """Scores that need other queries than the run's own."""
        return {}

    def predictions(self, logits: Array, outputs: Sequence[str]) -> Sequence[Array]:
        return (scipy.special.expit(log_odds(logits)),)

    def answers(self, graph: Graph, logits: Array) -> dict[str, Array]:
        """The columns that `predict` and `stream` write after each event."""
        return {"score": self.predictions(logits, graph.classes)[0]}

    def header(self, graph: Graph) -> list[str]:
        return list(self.columns)

    def table(self, graph: Graph, ids: Sequence[str], predictions: Sequence[Array]) -> pd.DataFrame:
        return pd.DataFrame(dict(zip(self.columns, [ids, *predictions], strict=True)))

    def warnings(self, graph: Graph, nodes: Array, logits: Array) -> list[str]:
        is_unusual = graph.labels[nodes] > 0
        auc = ranking_scores(is_unusual, log_odds(logits))["auc"]
        fewer = max(min(is_unusual.sum(), (~is_unusual).sum()), 1)
        if auc - 0.5 > 1 / np.sqrt(fewer):  # about three standard errors
            return []
        return [f"the network does not clearly beat chance: its AUC is {auc:.2f}, where guessing gives 0.50"]
