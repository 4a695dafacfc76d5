"""The live stream: a run's integer network, and the histories of the events so far."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.text import counted, examples
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.wording import Wording
from spikeloom.graphs.kinds import as_names, named_nodes
from spikeloom.reporting.tables import csv_cell
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.serving.explaining import Explainer
from spikeloom.serving.given import GivenOutcomes
from spikeloom.serving.numbering import SOURCE, TARGET, Numbering
from spikeloom.serving.order import EventOrder, LateRule, Provisional, earliest, is_sorted
from spikeloom.serving.pairs import Pairs
from spikeloom.serving.parsing import EventParser, NamedEvents, as_cells, cells_for
from spikeloom.serving.resolving import MAX_WARNINGS, Resolver
from spikeloom.serving.state import StateOrigin, StreamMemory, load_state, save_state
from spikeloom.sim.history_engine import HistoryEngine
from spikeloom.tasks.ranking import log_odds
from spikeloom.tasks.streams.events import class_probabilities
from spikeloom.tasks.streams.task import StreamTask

Start = Literal["all", "before-test", "none"]

_QUERIES_AT_ONCE = 4_096  # whose spikes stay in the cache


class Stream:
    """A run's integer network, and a bounded history for each node. It is for one thread at a time.

    `sources`, `targets` and `times` are sequences of one length; a single value stands for all. Ids and times are
    as in the run's table. `attributes` and `outcomes` are a mapping or a frame with the run's columns, or, where
    it has only one, that column itself. A call that raises changes no score.

    Attributes:
        classes: For event classes, their names. The first is the usual one.
        thresholds: For each other class, the probability at which the run flags it.
        out_of_order: How many events have been reported as out of order.
        origin: The state that it was opened from, if any.
    """

    def __init__(self, run: Run, state: Path | None, history: Start, late: LateRule, features: Any = None) -> None:
        self.run = run
        self.graph, self.task = stream_of(run)
        self._log = self.graph.log
        self.classes = self._log.classes
        self.thresholds: dict[str, float] = dict(self.task.thresholds)
        self.out_of_order = 0
        self.origin: StateOrigin | None = None
        self.engine = HistoryEngine(run.network)
        self.parser = EventParser(
            run.manifest.schema,
            self._log.codes,
            attributes=self.graph.whole.recipe.first_outcome,
            needs_attributes=bool(self.graph.whole.recipe.known_columns),
            timing=self._log.timing,
        )
        self._scale = np.array(run.network.scale)  # an array is faster than a float, for a single event
        self._has_warned_of_range = False
        self._nodes = self._log.nodes
        if features is not None:
            self._nodes, warnings = self.graph.node_table(self.graph.read_later(None, {"features": features}))
            for warning in warnings:
                log.warning("Warning: %s", warning)
        if state:
            self._resume(state, history, late)
        else:
            self._start(history, late)

    def __repr__(self) -> str:
        return f"Stream({str(self.run.path)!r}, events={self.events}, time={self.time})"

    @property
    def events(self) -> int:
        """How many events it has taken in, the run's included."""
        return self.order.histories().events

    @property
    def time(self) -> float | pd.Timestamp | None:
        """The time of the latest event, if there is one."""
        time = self.order.histories().time
        if not self.events:
            return None
        return pd.Timestamp(int(time), unit="us") if self._log.time_kind == "date" else time

    @property
    def memory(self) -> StreamMemory:
        return StreamMemory(self.order, self.numbering.ids, self.pairs, self._given)

    def score(self, sources: Any, targets: Any, times: Any, attributes: Any = None) -> Array:
        """Score each event from the observed events strictly before its time. The stream does not change.

        Returns:
            The probability of a link against one random target, or that of the unusual class: float64 `[events]`.
            With more than two classes, that of each: `[events, classes]`.

        Raises:
            InputError: A time is late, and the stream's rule is not `late="now"`.
        """
        named = self.parser.parse(sources, targets, times, attributes, None, is_stored=False)
        self._apply_late_rule(named.times)
        return self._probabilities(self._score(self.numbering.events(named, adds=False)))

    def observe(self, sources: Any, targets: Any, times: Any, attributes: Any = None, outcomes: Any = None) -> None:
        """Add events to the histories. Within one call, they may be in any order."""
        ordered = _in_order(self.parser.parse(sources, targets, times, attributes, outcomes, is_scored=False))[0]
        before = self.order.add(self._numbered(ordered), None, encodes=False)[1]
        if before is not None:
            self._warn_of_late(ordered.times < before)

    def process(self, sources: Any, targets: Any, times: Any, attributes: Any = None, outcomes: Any = None) -> Array:
        """Score and then observe each event, in the order of time. A late one that is skipped gets NaN."""
        ordered, places = _in_order(self.parser.parse(sources, targets, times, attributes, outcomes))
        logits, before = self.process_parsed(ordered)
        found = self._probabilities(logits)
        if before is not None:
            self._warn_of_late(ordered.times < before)
        elif places is None:
            return found
        places = np.arange(len(ordered.times)) if places is None else places
        scores = np.full((len(places), *found.shape[1:]), np.nan)
        scores[places[len(places) - len(found) :]] = found  # the skipped ones are the earliest
        return scores

    def resolve(self, sources: Any, targets: Any, times: Any, outcomes: Any, known_at: Any = None) -> None:
        """Attach outcomes to events that were observed without them. `times` are the events' own.

        They count from the times `known_at`, or else from now, but not before the run's outcome delay has passed.
        An event that has its outcome already keeps it, with a warning.
        """
        named = self.parser.parse(sources, targets, times, None, outcomes, is_scored=False, is_stored=False)
        events = self.numbering.events(named, adds=False)
        if not events.values.any():
            raise InputError("resolve is given no value of an outcome that the run was trained with")
        counts = self.order.histories().occurrences(events)
        unseen = counts[:, 0] == 0
        if unseen.any():
            first = int(unseen.argmax())
            raise InputError(
                f"the stream has seen no event from {named.sources[first]} to {named.targets[first]} at "
                f"{self._log.time_text(events.time[first])}, so it cannot resolve it"
            )
        if known_at is not None:
            given = self.parser.times(cells_for(events.size, known_at, "known_at"))
            if (given < events.time).any():
                raise InputError("known_at is before the event's own time")
            by_rule = events.time if self._log.timing.column else events.known
            events = events._replace(known=np.maximum(given, by_rule))
        self.resolver.resolve(events, counts)

    def top(self, source: Any, time: Any, k: int = 10, *, exclude_seen: bool = False) -> list[tuple[str, float]]:
        """Return the ids and scores of the source's `k` likeliest targets, among all nodes that have been a target.

        With `exclude_seen`, those that the source has sent an event are left out.
        """
        self.require_ranking(k)
        times = self.parser.times(as_cells(time, "time"))
        self._apply_late_rule(times)
        if len(times) != 1:
            raise InputError("top takes one source and one time")
        return self.top_parsed(source, float(times[0]), k, exclude_seen)

    def explain(
        self, source: Any, target: Any, time: Any, attributes: Any = None, k: int = 3
    ) -> list[tuple[str, float]]:
        """Name the `k` inputs that move one event's score most, each with what it adds to the log odds."""
        named = self.parser.parse(source, target, time, attributes, None, is_stored=False)
        if len(named.times) != 1 or k < 1:
            raise InputError("explain takes one event, and a k of at least 1")
        self._apply_late_rule(named.times)
        return self._explainer.reasons(self.order.encode(self.numbering.events(named, adds=False))[0], k)

    def forget(self, nodes: Any) -> None:
        """Erase nodes: their ids, histories, attributes and outcomes. `save` then writes none of it.

        Their partners keep their own events, with an end that has no name. If an id comes again, it is a new node.
        """
        forgotten = named_nodes(self.numbering.ids, as_names(nodes), self.graph.schema.kinds, self._nodes)
        numbers = [number for number, name in enumerate(self.numbering.ids) if name in forgotten]
        self.order.report_strays()
        histories = self.order.histories()
        histories.forget(np.array(numbers, np.int64))
        self.pairs.forget(np.array(numbers, np.int64))
        self._given.forget(set(numbers))
        if self.origin:
            names = {csv_cell(self.numbering.own_id(number, end)) for number in numbers for end in (SOURCE, TARGET)}
            rows = self.origin.progress.unanswered.splitlines(keepends=True)
            kept = "".join(row for row in rows if not any(f",{name}," in row for name in names))
            self.origin = self.origin._replace(progress=replace(self.origin.progress, unanswered=kept))
        if stored := sorted(name for name in forgotten if name in self._log.nodes or name in self._log.ids):
            log.info("Note: the run still has %s, which `update --forget` erases from it", examples(stored))
        histories.table = self._nodes = self._nodes.without(list(forgotten))
        ids = ["" if name in forgotten else name for name in self.numbering.ids]
        self._set_histories(histories, ids, self.order.late, ())

    def save(self, path: PathLike) -> None:
        """Write the state whole or not at all, for `open_stream(run, state=path)` or `spikeloom stream --state`."""
        self.origin = save_state(as_path(path), self.run, self.memory, self.origin)
        self.order.report_strays()

    def process_parsed(self, named: NamedEvents, lines: Array | None = None) -> tuple[Array, Array | None]:
        """Score and add events in the order of their arrival.

        Returns:
            The logits of the events that are not skipped, and `before` as `EventOrder.add` returns it.
        """
        events = self._numbered(named)
        if len(named.times) <= _QUERIES_AT_ONCE:
            spikes, before = self.order.add(events, lines, encodes=True)
            return self._logits(spikes), before
        logits, befores = [], []
        for part in _parts(events):
            start = self.order.latest_time
            spikes, before = self.order.add(events.take(part), None if lines is None else lines[part], encodes=True)
            logits.append(self._logits(spikes))
            befores.append(np.r_[start, events.time[part][:-1]] if before is None else before)
        return np.concatenate(logits), np.concatenate(befores)

    def top_parsed(self, source: Any, time: float, count: int, exclude_seen: bool = False) -> list[tuple[str, float]]:
        """Rank targets as `top` does, at a parsed time that is not late. Ties go by id."""
        number = self.numbering.numbers([source], SOURCE, adds=False)
        targets = self.order.histories(time).targets(time)
        if exclude_seen:
            targets = np.setdiff1d(targets, self.pairs.targets(number.item()))
        query = Events.of(number, number, [time])
        logits = self._score(query.with_targets(targets[None]))
        odds = log_odds(logits)
        least = np.sort(odds)[-count:].min(initial=np.inf)
        best = {place: self.numbering.own_id(targets[place], TARGET) for place in np.flatnonzero(odds >= least)}
        ranked = sorted(best, key=lambda place: (-odds[place], best[place]))[:count]
        scores = self._probabilities(logits[ranked])
        return [(best[place], float(score)) for place, score in zip(ranked, scores, strict=True)]

    def require_ranking(self, count: int) -> None:
        """Raise unless the run can rank `count` targets."""
        if not self.task.ranks_targets:
            raise InputError(f"{self.run.path}: gives events their classes; only a run of --task links ranks targets")
        if count < 1:
            raise InputError(f"the number of top targets is {count}; give at least 1")

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.run, Wording(self.graph.whole.recipe, self._log))

    def _start(self, history: Start, late: LateRule) -> None:
        """Begin with all of the run's events, with those before its test events, or with none."""
        count = {"all": self._log.events.size, "before-test": self._log.test_start, "none": 0}[history]
        ids = self._log.ids if count else ()
        histories = Histories(self.graph.whole.recipe, self._log.keys[: len(ids)], self._nodes)
        histories.advance(self._log.events.take(slice(count)), histories.nothing)
        self._given = GivenOutcomes()
        self._set_histories(histories, ids, late, ())
        self.order.expect_again()
        self.pairs = Pairs(np.zeros(0, np.int64) if self.task.ranks_targets else None)
        self.pairs.add(self._log.events.take(slice(count)), len(ids))

    def _resume(self, state: Path, history: Start, late: LateRule) -> None:
        """Load the snapshot, and replay its journal under the late rule that it was written with."""
        saved = load_state(state, self.run, self.graph.whole.recipe, self._nodes)
        self._given = saved.given
        self._set_histories(saved.histories, saved.ids, saved.journal.late, saved.provisional)
        self.order.expected = saved.expected
        self.pairs = saved.pairs
        if self._log.expects_attributes:
            self.numbering.warn_of_lacking_attributes(sorted(set(saved.ids) - {"", *self._log.ids}))
        for _, named, lines in saved.journal.records:
            if named and lines is not None:
                for places, is_outcome in self.resolver.parts(named):
                    if not is_outcome:
                        self.order.add(self._numbered(named.take(places)), lines[places], encodes=False)
        self.order.set_late_rule(late)
        self.origin = saved.origin
        if history != "all":
            log.info("Note: unused: history, as %s has its own", state)

    def _numbered(self, named: NamedEvents) -> Events:
        """Number the ends of events that happened, and note their pairs."""
        events = self.numbering.events(named, adds=True)
        self.pairs.add(events, len(self.numbering.ids))
        return events

    def _set_histories(
        self, histories: Histories, ids: Sequence[str], late: LateRule, provisional: Sequence[Mapping[str, Any]]
    ) -> None:
        histories.skip_type_checks()  # all events come from the parser or the journal
        self.numbering = Numbering(ids, self.graph.schema.kinds, histories, self._log.expects_attributes)
        self.order = EventOrder(histories, late, self._warn_of_stray, provisional)
        self.resolver = Resolver(self.order, self.numbering, self._given)

    def _score(self, queries: Events) -> Array:
        """Return float logits `[queries, outputs]`. The times may be in any order, but none is late."""
        if queries.size > _QUERIES_AT_ONCE:
            return np.concatenate([self._score(queries.take(part)) for part in _parts(queries)])
        return self._logits(self.order.encode(queries))

    def _logits(self, spikes: Array) -> Array:
        logits = self.engine.logits(spikes)
        if not self._has_warned_of_range and self.engine.violations:
            self._has_warned_of_range = True
            log.warning("Warning: a current is outside the chip's range, so a chip would fire other spikes")
        scaled: Array = logits.astype(np.float64) * self._scale
        return scaled

    def _probabilities(self, logits: Array) -> Array:
        if logits.shape[1] > 2:
            return class_probabilities(logits)
        return self.task.predictions(logits, self.classes)[0]

    def _apply_late_rule(self, times: Array) -> None:
        """Refuse late queries, or move their times to the stream's time in place."""
        if earliest(times) >= self.order.settled_time:
            return
        now = self.order.latest_time
        if self.order.late == "skip":
            raise InputError(
                f"the stream has seen events up to {self._log.time_text(now)}, so it cannot score one at "
                f"{self._log.time_text(times.min())}; open it with history='before-test' or 'none', or with late='now'"
            )
        times[times < self.order.settled_time] = now

    def _warn_of_late(self, is_late: Array) -> None:
        if late := int(np.count_nonzero(is_late)):
            fate = "taken as of the stream's time" if self.order.late == "now" else "skipped"
            log.warning("Warning: %s: %s", counted(late, "late event"), fate)

    def _warn_of_stray(self, event: Provisional, fate: str) -> None:
        self.out_of_order += 1
        if self.out_of_order <= MAX_WARNINGS:
            log.warning(
                "Warning: %sthe event from %s to %s at %s is out of order with those around it, so it %s%s",
                f"line {event.line}: " if event.line else "",
                self.numbering.own_id(event.source, SOURCE),
                self.numbering.own_id(event.target, TARGET),
                self._log.time_text(event.time),
                fate,
                "; later ones are only counted" if self.out_of_order == MAX_WARNINGS else "",
            )


def stream_of(run: Run) -> tuple[EventData, StreamTask]:
    """Return a run's events and its task, or raise if it was not trained on a stream."""
    task = run.task
    if not isinstance(task, StreamTask) or not isinstance(run.data, EventData):
        raise InputError(f"{run.path}: has the task {task.name}; a stream needs a run of --task links or --task events")
    return run.data, task


def _in_order(named: NamedEvents) -> tuple[NamedEvents, Array | None]:
    """Sort events by time. Also returns their former places, or None if they were in order."""
    if is_sorted(named.times):
        return named, None
    places = np.argsort(named.times, kind="stable")
    return named.take(places), places


def _parts(events: Events) -> list[slice]:
    return [slice(first, first + _QUERIES_AT_ONCE) for first in range(0, events.size, _QUERIES_AT_ONCE)]
