"""What `open_stream` returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.graphs.events.coding import ColumnCode
from spikeloom.graphs.readers.columns import name_key
from spikeloom.graphs.readers.table import counted
from spikeloom.runs.folder import PathLike, as_path
from spikeloom.streams.cells import CellReader, as_cells
from spikeloom.streams.live import LiveNetwork, NamedEvents
from spikeloom.streams.state import StateOrigin, save_state
from spikeloom.streams.timeline import earliest
from spikeloom.training.tasks.streams.events import class_probabilities


class Stream:
    """A run's integer network, and a bounded history for each node. It is for one thread at a time.

    `sources`, `targets` and `times` are sequences of one length; a single value stands for all. Ids and times are
    as in the run's table. `attributes` and `outcomes` are a mapping or a frame with the run's columns, or, where
    it has only one, that column itself. A call that raises changes no score.

    Attributes:
        classes: For event classes, their names. The first is the usual one.
        thresholds: For each other class, the probability at which the run flags it.
    """

    def __init__(self, live: LiveNetwork, origin: StateOrigin | None = None) -> None:
        self._live = live
        self._timeline = live.timeline
        self._origin = origin
        self._log = live.graph.log
        self._cells = CellReader(self._log.time_kind, live.run.manifest["date_order"])
        attributes = len(live.run.manifest["settings"]["attributes"] or ())
        self._codes = {"attributes": self._log.codes[:attributes], "outcomes": self._log.codes[attributes:]}
        self._said: set[str] = set()
        self.classes = self._log.classes
        self.thresholds: dict[str, float] = dict(live.graph.record["data"].get("thresholds", {}))

    def __repr__(self) -> str:
        return f"Stream({str(self._live.run.path)!r}, events={self.events}, time={self.time})"

    @property
    def events(self) -> int:
        """How many it has taken in, the run's included."""
        return self._timeline.histories().count("events")

    @property
    def time(self) -> float | pd.Timestamp | None:
        """That of the latest event, if there is one."""
        time = self._timeline.histories().time
        if not self.events:
            return None
        return pd.Timestamp(int(time), unit="us") if self._log.time_kind == "date" else time

    def score(self, sources: Any, targets: Any, times: Any, attributes: Any = None) -> Array:
        """Each event's score, from the observed events strictly before its time. It changes nothing.

        Returns:
            The probability of a link against one random target, or that of the unusual class: float64 `[events]`.
            With more than two classes, that of each: `[events, classes]`.

        Raises:
            InputError: A time is late, and the stream's rule is not `late="now"`.
        """
        named = self._named(sources, targets, times, {"attributes": attributes}, is_scored=True)
        self._make_askable(named.times)
        return self._probabilities(self._live.score(named))

    def observe(self, sources: Any, targets: Any, times: Any, attributes: Any = None, outcomes: Any = None) -> None:
        """Add events to the histories. Within one call, they may be in any order."""
        named = self._named(sources, targets, times, {"attributes": attributes, "outcomes": outcomes}, is_scored=False)
        ordered = _in_order(named)[0]
        before = self._live.observe(ordered)
        if before is not None:
            self._warn_of_late(ordered.times < before)

    def process(self, sources: Any, targets: Any, times: Any, attributes: Any = None, outcomes: Any = None) -> Array:
        """`score` and then `observe`, for each event in the order of time. A late one that is skipped gets NaN."""
        named = self._named(sources, targets, times, {"attributes": attributes, "outcomes": outcomes}, is_scored=True)
        ordered, places = _in_order(named)
        logits, before = self._live.process(ordered)
        found = self._probabilities(logits)
        if before is not None:
            self._warn_of_late(ordered.times < before)
        elif places is None:
            return found
        places = np.arange(len(named.times)) if places is None else places
        scores = np.full((len(named.times), *found.shape[1:]), np.nan)
        scores[places[len(places) - len(found) :]] = found  # the skipped ones are the earliest
        return scores

    def top(self, source: Any, time: Any, k: int = 10) -> list[tuple[str, float]]:
        """The ids and scores of the source's `k` likeliest targets, among all nodes that have been a target."""
        self._live.require_ranking(k)
        times = self._cells.times(as_cells(time, "time"))
        self._make_askable(times)
        if len(times) != 1:
            raise InputError("top takes one source and one time")
        return self._live.top(source, float(times[0]), k)

    def save(self, path: PathLike) -> None:
        """Write the state whole or not at all, for `open_stream(run, state=path)` or `spikeloom stream --state`."""
        self._origin = save_state(as_path(path), self._live, self._origin)
        self._timeline.name_strays()

    def _probabilities(self, logits: Array) -> Array:
        if logits.shape[1] > 2:
            return class_probabilities(logits)
        return self._live.task.predictions(logits, self.classes)[0]

    def _make_askable(self, times: Array) -> None:
        """In place."""
        if earliest(times) >= self._timeline.settled_time:
            return
        now = self._timeline.latest_time
        if self._timeline.late == "skip":
            raise InputError(
                f"the stream has seen events up to {self._log.time_text(now)}, so it cannot score one at "
                f"{self._log.time_text(times.min())}; open it with history='before-test' or 'none', or with late='now'"
            )
        times[times < self._timeline.settled_time] = now

    def _warn_of_late(self, is_late: Array) -> None:
        if late := int(np.count_nonzero(is_late)):
            fate = "taken as of the stream's time" if self._timeline.late == "now" else "skipped"
            log.warning("Warning: %s: %s", counted(late, "late event"), fate)

    def _named(self, sources: Any, targets: Any, times: Any, columns: dict[str, Any], is_scored: bool) -> NamedEvents:
        sources = _as_list(sources)
        targets = _as_list(targets)
        times = self._cells.times(as_cells(times, "times"))
        if not len(sources) == len(targets) == len(times):
            sources, targets, times = _of_one_length(sources, targets, times)
        values = np.zeros((len(times), len(self._log.codes)), np.uint8)
        for kind, given in columns.items():
            if given is not None or self._codes[kind]:
                self._fill(values, kind, given, is_scored, is_stored="outcomes" in columns)
        return NamedEvents(sources, targets, times, values)

    def _fill(self, values: Array, kind: str, given: Any, is_scored: bool, is_stored: bool) -> None:
        """With the bins of the attributes or of the outcomes."""
        codes = self._codes[kind]
        columns = _by_name(given, codes, kind)
        is_needed = is_scored and kind == "attributes" and self._live.graph.whole.recipe.known_columns
        for code in codes:
            if name_key(code.name) in columns:
                cells = as_cells(columns.pop(name_key(code.name)), code.name)
                if len(cells) not in (1, len(values)):
                    raise InputError(f"there are {len(values):,} events, but {len(cells):,} values of {code.name}")
                values[:, self._log.codes.index(code)] = self._cells.bins(code, cells)
            elif is_needed:
                raise InputError(f"the run scores an event with its {code.name}; give it in attributes")
            elif is_stored:
                self._say_once(f"events come without their {code.name}, which the run was trained with")
        for unused in columns:
            self._say_once(f"unused among the {kind}: {unused}")

    def _say_once(self, warning: str) -> None:
        if warning not in self._said:
            self._said.add(warning)
            log.warning("Warning: %s", warning)


def _in_order(named: NamedEvents) -> tuple[NamedEvents, Array | None]:
    """The events sorted by time, and their places, unless they are all as they were."""
    times = named.times
    if len(times) <= 1 or (times[1:] >= times[:-1]).all():
        return named, None
    places = np.argsort(times, kind="stable")
    return named.take(places), places


def _as_list(ids: Any) -> list[Any]:
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    if isinstance(ids, list):
        return ids
    return list(ids) if isinstance(ids, tuple | range) else [ids]


def _of_one_length(sources: list[Any], targets: list[Any], times: Array) -> tuple[list[Any], list[Any], Array]:
    sizes = {len(sources), len(targets), len(times)} - {1}
    if len(sizes) > 1:
        raise InputError(f"there are {len(sources):,} sources, {len(targets):,} targets and {len(times):,} times")
    (size,) = sizes
    sources, targets = (ids * size if len(ids) == 1 else ids for ids in (sources, targets))
    return sources, targets, np.broadcast_to(times, size).copy()


def _by_name(given: Any, codes: Sequence[ColumnCode], kind: str) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping | pd.DataFrame):
        return {name_key(str(name)): column for name, column in given.items()}
    if len(codes) != 1:
        wanted = f"give a mapping with {', '.join(code.name for code in codes)}" if codes else "leave them out"
        raise InputError(f"the run has {counted(len(codes), kind.removesuffix('s'))}; {wanted}")
    return {name_key(codes[0].name): given}
