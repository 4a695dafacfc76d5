"""A run's integer network, with the histories of the events so far."""

from collections.abc import Mapping, Sequence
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
from spikeloom.streams.timeline import EventOrder, LateRule, Provisional
from spikeloom.training.tasks.ranking import log_odds
from spikeloom.training.tasks.streams.task import StreamTask

Start = Literal["all", "before-test", "none"]

_QUERIES_AT_ONCE = 4_096  # whose spikes stay in the cache
MAX_WARNINGS = 100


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
    """Scores events and adds them, in the order in which they arrive.

    Attributes:
        out_of_order: How many events it has named as out of order.
    """

    def __init__(
        self,
        run: Run,
        histories: Histories,
        ids: Sequence[str],
        late: LateRule,
        provisional: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.run = run
        self.graph, self.task = stream_of(run)
        self.timeline = EventOrder(histories, late, self._name, provisional)
        self.out_of_order = 0
        self._histories = histories
        self.numbering = Numbering(ids, self.graph.conventions.kinds)
        self.engine = HistoryEngine(run.network)
        self._scale = run.network.scale
        self._has_warned = False

    @classmethod
    def starting(cls, run: Run, start: Start, late: LateRule) -> "LiveNetwork":
        """With all of the run's events, with those before its test events, or with none."""
        queries = stream_of(run)[0].whole
        events = queries.log.events
        count = {"all": events.size, "before-test": queries.log.test_start, "none": 0}[start]
        ids = queries.log.ids if count else ()
        histories = Histories(queries.recipe, len(ids))
        histories.advance(events.take(slice(count)), histories.nothing)
        return cls(run, histories, ids, late)

    def score(self, named: NamedEvents) -> Array:
        """Real logits `[events, outputs]`. Nothing changes. The times may be in any order, but none is late."""
        return self._score(self._numbered(named, adds=False))

    def observe(self, named: NamedEvents, lines: Array | None = None) -> Array | None:
        """Add the events. Returns what `EventOrder.add` does as `before`."""
        return self.timeline.add(self._numbered(named, adds=True), lines, asks=False)[1]

    def process(self, named: NamedEvents, lines: Array | None = None) -> tuple[Array, Array | None]:
        """Score each event, and then add it. Returns the logits of those that are not skipped, and `before`."""
        if len(named.times) <= _QUERIES_AT_ONCE:
            spikes, before = self.timeline.add(self._numbered(named, adds=True), lines, asks=True)
            return self._logits(spikes), before
        events = self._numbered(named, adds=True)
        logits, befores = [], []
        for part in _parts(events):
            start = self.timeline.latest_time
            spikes, before = self.timeline.add(events.take(part), None if lines is None else lines[part], asks=True)
            logits.append(self._logits(spikes))
            befores.append(np.r_[start, events.time[part][:-1]] if before is None else before)
        return np.concatenate(logits), np.concatenate(befores)

    def top(self, source: Any, time: float, count: int) -> list[tuple[str, float]]:
        """The likeliest among all nodes that have been a target, with their scores. Ties go by id."""
        targets = self.timeline.histories(time).targets()
        number = self.numbering.numbers([source], SOURCE, adds=False)
        asked = Events(number, number, np.array([time]), np.zeros((1, 0), np.uint8)).with_targets(targets[None])
        logits = self._score(asked)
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
        self._histories.make_room(len(self.numbering.ids))
        return Events(sources, targets, named.times, named.values)

    def _score(self, asked: Events) -> Array:
        if asked.size > _QUERIES_AT_ONCE:
            return np.concatenate([self._score(asked.take(part)) for part in _parts(asked)])
        return self._logits(self.timeline.encode(asked))

    def _logits(self, spikes: Array) -> Array:
        logits = self.engine.logits(spikes)
        if not self._has_warned and self.engine.violations:
            self._has_warned = True
            log.warning("Warning: a current is outside the chip's range, so a chip would fire other spikes")
        return logits * self._scale

    def _name(self, event: Provisional, fate: str) -> None:
        self.out_of_order += 1
        if self.out_of_order <= MAX_WARNINGS:
            log.warning(
                "Warning: %sthe event from %s to %s at %s is out of order with those around it, so it %s%s",
                f"line {event.line}: " if event.line else "",
                self.numbering.own_id(event.source, SOURCE),
                self.numbering.own_id(event.target, TARGET),
                self.graph.log.time_text(event.time),
                fate,
                "; later ones are only counted" if self.out_of_order == MAX_WARNINGS else "",
            )


def _parts(events: Events) -> list[slice]:
    return [slice(first, first + _QUERIES_AT_ONCE) for first in range(0, events.size, _QUERIES_AT_ONCE)]


def stream_of(run: Run) -> tuple[EventGraph, StreamTask]:
    task = run.task
    if not isinstance(task, StreamTask) or not isinstance(run.graph, EventGraph):
        raise InputError(f"{run.path}: has the task {task.name}; a stream needs a run of --task links or --task events")
    return run.graph, task
