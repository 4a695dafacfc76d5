"""What the tasks on event streams share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy  # which loads a subpackage only when it is used

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Network
from spikeloom.graphs.data import Data, Examples
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.events.building import build_log
from spikeloom.graphs.events.data import EventData, QueryExamples
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.queries import Queries
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.graphs.settings import ReadingSettings
from spikeloom.graphs.splits import Split
from spikeloom.sim.history_engine import query_logits
from spikeloom.tasks.ranking import log_odds, ranking_scores
from spikeloom.tasks.settings import TaskSettings
from spikeloom.tasks.task import Epoch, Task

MAX_EVENTS = {"train": 200_000, "validation": 150_000, "test": 300_000}
"""The most events that a run keeps as queries. Training draws from all of its events."""
_BATCH_SIZE = 256
_MIN_BATCHES = 48  # or a short stream would get too few optimiser steps

Scorer = Callable[[Queries], Array]
"""Gives logits `[queries, outputs]`."""


class TrainingQueries(NamedTuple):
    """An epoch's queries, with `candidates` in a row for each event. `targets` gives those of a batch of events.

    An epoch that is `shortened_from` more events keeps the batch size of those, and so takes fewer steps.
    """

    queries: Queries
    candidates: int
    targets: Callable[[Array], Any]
    shortened_from: int = 0


QuerySampler = Callable[[np.random.Generator], TrainingQueries]
"""Draws an epoch's queries."""


class StreamTask(Task):
    """A task on a stream. Its first output is the usual class, and a query's *score* is the probability of any other.

    Attributes:
        ranks_targets: A higher score makes a target likelier.
        thresholds: By class, the probability from which an event is given it.
    """

    ranks_targets: ClassVar[bool] = False
    thresholds: Mapping[str, float] = {}
    columns = "query", "score"
    data_type = EventData
    model = "streamnet"
    teachers: ClassVar[tuple[str, ...]] = ()
    network_baselines = ("relu",)

    @abstractmethod
    def outputs(self, log: EventLog, settings: ReadingSettings) -> tuple[str, ...]:
        """Return a name for each logit. Raise if the options do not suit the task."""

    @abstractmethod
    def ask(self, log: EventLog, period: slice, limit: int, random: np.random.Generator) -> tuple[Events, Array]:
        """Return queries about at most `limit` events of a period, in random order, and their labels."""

    @abstractmethod
    def query_sampler(self, graph: EventData, settings: Any) -> QuerySampler:
        """Return the sampler of each epoch's queries. It reads only training events."""

    def examples(self, dataset: Dataset, settings: TaskSettings) -> Examples:
        log = build_log(dataset, settings, settings.train_ratio, settings.validation_ratio)
        outputs = self.outputs(log, settings)
        attributes = sum(code.name in (settings.attributes or ()) for code in log.codes)
        recipe = HistoryRecipe.fit(
            log.events.time[: log.validation_start],
            # What tells one node from another helps to rank targets, but lets a few rare events be learned by heart.
            is_long_term=settings.extended_histories and self.ranks_targets,
            counts_repeats=settings.extended_histories,
            first_outcome=attributes,
            column_bins=tuple(code.bins for code in log.codes),
            is_ordered=tuple(code.holds_numbers for code in log.codes),
            known_columns=0 if self.ranks_targets else attributes,  # a link that does not come has none
            projection_weights=sum(len(code.projection.weights) for code in log.codes if code.projection),
            node_bins=tuple(code.bins for code in log.nodes.codes),
            is_node_ordered=tuple(code.holds_numbers for code in log.nodes.codes),
        )
        return self.queries_about(log, recipe, outputs, settings.seed)

    def queries_about(self, log: EventLog, recipe: HistoryRecipe, outputs: tuple[str, ...], seed: int) -> QueryExamples:
        """Ask about each of the log's periods."""
        asked = log.events.take(slice(0))
        labels = []
        parts = []
        notes = []
        for number, (name, period) in enumerate(log.periods.items()):
            random = np.random.default_rng([seed, 0, number])
            more, own_labels = self.ask(log, period, MAX_EVENTS[name], random)
            parts.append(asked.size + np.arange(more.size))
            asked = asked.followed_by(more)
            labels.append(own_labels)
            if number and period.stop - period.start > MAX_EVENTS[name]:
                notes.append(f"at most {MAX_EVENTS[name]:,} {name} events, drawn at random, are scored")
        queries = Queries(log, recipe, asked)
        targets = np.concatenate(labels).astype(np.int32)
        return QueryExamples(targets, outputs, Split(*parts), notes=notes, queries=queries)

    def taught(self, graph: Any) -> Data:
        """Return the data as it is. A stream's teacher labels each epoch's queries as they are drawn."""
        data: Data = graph
        return data

    def epochs(self, loader: Any, settings: Any) -> Callable[[int], Epoch]:
        """Draw fresh queries for each epoch. A batch holds events, each with all its candidates."""
        draw = self.query_sampler(loader.graph, settings)

        def epoch(number: int) -> Epoch:
            random = np.random.default_rng([settings.seed, number])
            queries, candidates, targets, shortened_from = draw(random)
            events = len(queries) // candidates
            size = settings.batch_size or min(_BATCH_SIZE, math.ceil((shortened_from or events) / _MIN_BATCHES))

            def load(batch: Array) -> tuple[Any, Any]:
                inputs = loader.inputs_of(queries, (batch[:, None] * candidates + np.arange(candidates)).ravel())
                if settings.dropout:
                    inputs = inputs.thinned(settings.dropout, np.random.default_rng([settings.seed, number, batch[0]]))
                return inputs, targets(batch)

            return Epoch(np.array_split(random.permutation(events), math.ceil(events / size)), load)

        return epoch

    def further_scores(self, graph: Data, network: Network) -> dict[str, Any]:
        assert isinstance(graph, EventData)
        return self.probe(graph, lambda queries: query_logits(network, queries))

    def probe(self, graph: EventData, scorer: Scorer) -> dict[str, Any]:
        """Compute the scores that need other queries than the run's own."""
        return {}

    def predictions(self, logits: Array, outputs: Sequence[str]) -> Sequence[Array]:
        return (scipy.special.expit(log_odds(logits)),)

    def class_thresholds(self, classes: Sequence[str]) -> list[float]:
        """Return the probability from which each class is answered, if the task has classes."""
        return []

    def answers(self, graph: Data, logits: Array) -> dict[str, Array]:
        """Return the columns that `predict` and `stream` write after each event."""
        return {"score": self.predictions(logits, graph.classes)[0]}

    def warnings(self, graph: Data, nodes: Array, logits: Array) -> list[str]:
        is_unusual = graph.labels[nodes] > 0
        auc = ranking_scores(is_unusual, log_odds(logits))["auc"]
        fewer = max(min(is_unusual.sum(), (~is_unusual).sum()), 1)
        if auc - 0.5 > 1 / np.sqrt(fewer):  # about three standard errors
            return []
        return [f"the network does not clearly beat chance: its AUC is {auc:.2f}, where guessing gives 0.50"]
