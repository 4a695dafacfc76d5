"""A run's integer network, with the histories of the events so far."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.runs.folder import Run
from spikeloom.sim.history_engine import HistoryEngine
from spikeloom.streams.numbering import SOURCE, TARGET, Numbering
from spikeloom.training.tasks.ranking import log_odds
from spikeloom.training.tasks.streams.task import StreamTask

Start = Literal["all", "before-test", "none"]
LateRule = Literal["skip", "now"]

_QUERIES_AT_ONCE = 4_096  # whose spikes stay in the cache


class NamedEvents(NamedTuple):
    """`Events` under the user's ids."""

    sources: Sequence[Any]
    targets: Sequence[Any]
    times: Array
    values: Array

    def take(self, places: Array) -> "NamedEvents":
        chosen = places.tolist()
        sources = [self.sources[place] for place in chosen]
        targets = [self.targets[place] for place in chosen]
        return NamedEvents(sources, targets, self.times[places], self.values[places])


class LiveNetwork:
    """Its callers see to it that no time is before `histories.time`, and that events are in order."""

    def __init__(self, run: Run, histories: Histories, ids: Sequence[str]) -> None:
        self.run = run
        self.graph, self.task = stream_of(run)
        self.histories = histories
        self.numbering = Numbering(ids, self.graph.conventions.kinds)
        self.engine = HistoryEngine(run.network)
        self._scale = run.network.scale
        self._has_warned = False

    @classmethod
    def starting(cls, run: Run, start: Start) -> "LiveNetwork":
        """With all of the run's events, with those before its test events, or with none."""
        queries = stream_of(run)[0].whole
        events = queries.log.events
        count = {"all": events.size, "before-test": queries.log.test_start, "none": 0}[start]
        ids = queries.log.ids if count else ()
        histories = Histories(queries.recipe, len(ids))
        histories.advance(events.take(slice(count)), histories.nothing)
        return cls(run, histories, ids)

    def score(self, named: NamedEvents) -> Array:
        """Real logits `[events, outputs]`. Nothing changes, and the times may be in any order."""
        return self._logits(self._numbered(named, adds=False), stores=False)

    def observe(self, named: NamedEvents) -> None:
        self.histories.advance(self._numbered(named, adds=True), self.histories.nothing)

    def process(self, named: NamedEvents) -> Array:
        """Score each event, and then add it."""
        return self._logits(self._numbered(named, adds=True), stores=True)

    def top(self, source: Any, time: float, count: int) -> list[tuple[str, float]]:
        """The likeliest among all nodes that have been a target, with their scores. Ties go by id."""
        targets = self.histories.targets()
        number = self.numbering.numbers([source], SOURCE, adds=False)
        asked = Events(number, number, np.array([time]), np.zeros((1, 0), np.uint8)).with_targets(targets[None])
        logits = self._logits(asked, stores=False)
        odds = log_odds(logits)
        least = np.sort(odds)[-count:].min(initial=np.inf)
        best = {place: self.numbering.own_id(targets[place], TARGET) for place in np.flatnonzero(odds >= least)}
        ranked = sorted(best, key=lambda place: (-odds[place], best[place]))[:count]
        scores = self.task.predictions(logits[ranked], self.graph.classes)[0]
        return [(best[place], float(score)) for place, score in zip(ranked, scores, strict=True)]

    def require_ranking(self, count: int) -> None:
        if not self.task.ranks_targets:
            raise InputError(f"{self.run.path}: gives events their classes; only a run of --task links ranks targets")
        if count < 1:
            raise InputError(f"the number of top targets is {count}; give at least 1")

    def _numbered(self, named: NamedEvents, adds: bool) -> Events:
        sources = self.numbering.numbers(named.sources, SOURCE, adds)
        targets = self.numbering.numbers(named.targets, TARGET, adds)
        self.histories.make_room(len(self.numbering.ids))
        return Events(sources, targets, named.times, named.values)

    def _logits(self, asked: Events, stores: bool) -> Array:
        if asked.size > _QUERIES_AT_ONCE:
            firsts = range(0, asked.size, _QUERIES_AT_ONCE)
            return np.concatenate([self._logits(asked.take(slice(at, at + _QUERIES_AT_ONCE)), stores) for at in firsts])
        logits = self.engine.logits(self.histories.advance(asked if stores else self.histories.nothing, asked))
        if not self._has_warned and self.engine.violations:
            self._has_warned = True
            log.warning("Warning: a current is outside the chip's range, so a chip would fire other spikes")
        return logits * self._scale


def stream_of(run: Run) -> tuple[EventGraph, StreamTask]:
    task = run.task
    if not isinstance(task, StreamTask) or not isinstance(run.graph, EventGraph):
        raise InputError(f"{run.path}: has the task {task.name}; a stream needs a run of --task links or --task events")
    return run.graph, task
