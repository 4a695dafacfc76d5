"""What an input spike of a query says, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from spikeloom.graphs.events.coding import ColumnCode
from spikeloom.graphs.events.log import EventLog
from spikeloom.graphs.events.long_term import FEW_TARGETS, LIKENESS_UNIT, RATE_UNIT
from spikeloom.graphs.events.memory import MEAN_BITS
from spikeloom.graphs.events.outcomes import ticks_per_second
from spikeloom.graphs.events.recipe import AGE_SHIFT, FINE_BINS, LAGS, NODE_EVENTS, TALLY_BINS, HistoryRecipe

_EVENT, _COUNT = "{event}", "{count}"
_ENDS = "the source", "the target"
_MATCHED = "the source", "the source's latest target"
_HISTORIES = (
    *(f"{end} {verb}" for end in _ENDS for verb in ("sent", "received")),
    "the source sent the target",
    "the target sent the source",
)
_MARKS = (
    "was with the other end",
    "was with a partner of the other end",
    "was with a new partner",
    "was the first with the other end",
    "was the first with a partner of the other end",
)
_LIKENESSES = (
    "the two ends share partners",
    "the source's partners lead to the target",
    "the target was chosen together with the source's latest target",
    f"the target was chosen together with the source's latest {FEW_TARGETS} targets",
    f"the target shares sources with the source's latest {FEW_TARGETS} targets",
    f"the target was chosen together with the source's latest {NODE_EVENTS} targets",
    f"the target was chosen together with the source's targets in the latest {_COUNT}",
)
_UNITS = ("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1)


class Wording:
    """Puts a run's input spikes into words. A number is that of the spike's bin, so it is approximate."""

    def __init__(self, recipe: HistoryRecipe, log: EventLog) -> None:
        self._recipe, self._codes = recipe, log.codes
        self._ticks = ticks_per_second(log.time_kind, float(log.events.time[-1]))
        self._texts = [*self._of_events(), *self._of_tallies(), *self._of_columns()]
        if recipe.counts_repeats:
            self._texts += self._of_repeats_and_outcomes()
        if recipe.half_lives:
            self._texts += self._of_long_term()
        self._texts += self._of_nodes(log.nodes.codes)

    def text(self, step: int, channel: int) -> str:
        """Say what a spike on this channel means at this step."""
        back = self._recipe.steps - 1 - step
        text, history = self._texts[channel]
        count = 1 + (back if history >= 4 else LAGS[back])
        event = "the latest event" if count == 1 else f"the {count}{ {2: 'nd', 3: 'rd'}.get(count, 'th') } latest event"
        return text.replace(_EVENT, event, 1).replace(_COUNT, "an event" if count == 1 else f"{count} events", 1)

    def _of_events(self) -> Iterator[tuple[str, int]]:
        for history, subject in enumerate(_HISTORIES):
            for place in range(self._recipe.age_bins):
                bounds = (self._recipe.oldest_age - place + np.arange(2) << AGE_SHIFT).view(np.float64)
                when = f"in the last {self._length(bounds[1])}" if place else f"over {self._length(bounds[0])} or more"
                yield f"{subject} {_COUNT} {when}", history
        yield from ((f"{_EVENT} that {_HISTORIES[history]} {mark}", history) for history in range(4) for mark in _MARKS)

    def _of_tallies(self) -> Iterator[tuple[str, int]]:
        for number, end in enumerate(_ENDS):
            yield from _sizes(f"{end} has sent about # events")
            yield from _sizes(f"{end} has received about # events")
            yield from _sizes(f"{end} has had about # partners")
            yield from _sizes(f"{_ENDS[1 - number]} is about number # among the latest partners of {end}")
            yield from _sizes(f"about # of the latest events of {end} were with a new partner")
        for subject in _HISTORIES[4:]:
            yield from _sizes(f"{subject} about # events")
        yield from _sizes("the two ends are one node, which has had about # partners")

    def _of_columns(self) -> Iterator[tuple[str, int]]:
        for code in self._codes:
            values = [_value(code, place) for place in range(code.bins)]
            for history, subject in enumerate(_HISTORIES):
                yield from ((f"{_EVENT} that {subject} had {code.title} {value}", history) for value in values)
            for subject in _HISTORIES[:4]:
                yield from ((f"the usual {code.title} of the events that {subject} is {value}", 0) for value in values)
            yield from ((f"this event has {code.title} {value}", 0) for value in values)

    def _of_repeats_and_outcomes(self) -> Iterator[tuple[str, int]]:
        for history, subject in enumerate(_HISTORIES):
            for text, _ in _sizes(f"{_EVENT} that {subject} was repeated about # times at once"):
                yield text, history
        for code in self._codes[self._recipe.first_outcome :]:
            for subject in _HISTORIES[:4]:
                what = f"the events that {subject} have {code.name} about # bins above the lowest, on average"
                yield from _sizes(what, 2.0**-MEAN_BITS)

    def _of_long_term(self) -> Iterator[tuple[str, int]]:
        recipe = self._recipe
        for subject in _HISTORIES[:4]:
            for half_life in recipe.half_lives:
                length = self._length(half_life / np.log(2))
                yield from _sizes(f"{subject} about # events in roughly the last {length}", 1 / RATE_UNIT)
        for end in _ENDS:
            ages = (_size(place + 1, 2) - 1 for place in range(TALLY_BINS))
            yield from ((f"{end} first came under {self._length(age * recipe.half_lives[-1])} ago", 0) for age in ages)
        yield from _sizes("the source's latest targets have each received about # events")
        for likeness in _LIKENESSES:
            cosines = (_size(place, 4) / LIKENESS_UNIT for place in range(FINE_BINS))
            yield from ((f"{likeness}, with a likeness of {cosine:.2g}", 0) for cosine in cosines)
        yield from ((f"{subject} an event before", 0) for subject in _HISTORIES[4:])

    def _of_nodes(self, codes: Sequence[ColumnCode]) -> Iterator[tuple[str, int]]:
        for code in codes:
            yield from ((f"{end} has {code.title} {_value(code, n)}", 0) for end in _ENDS for n in range(code.bins))
            yield from ((f"the target is like {other} in {code.title}", 0) for other in _MATCHED)

    def _length(self, ticks: float) -> str:
        if not self._ticks:
            return f"{ticks:,.3g} units of time" if ticks < 1_000 else f"{ticks:,.0f} units of time"
        seconds = ticks / self._ticks
        unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= size), _UNITS[-1])
        number = f"{seconds / size:,.0f}" if seconds >= 10 * size else f"{seconds / size:.2g}"
        return unit if number == "1" else f"{number} {unit}s"


def _size(place: int, bins_in_a_doubling: int) -> float:
    """Return the least value of a bin."""
    doublings, rest = divmod(place, bins_in_a_doubling)
    return 2.0**doublings * (1 + rest / bins_in_a_doubling)


def _sizes(text: str, unit: float = 1.0) -> Iterator[tuple[str, int]]:
    before, _, after = text.rpartition("#")
    for place in range(TALLY_BINS):
        size = _size(place, 2) * unit
        yield f"{before}{size:,.0f}{after}" if size >= 10 else f"{before}{size:.2g}{after}", 0


def _value(code: ColumnCode, place: int) -> str:
    if code.projection:  # whose numbers mean nothing to a reader
        return f"in bin {place + 1} of {code.bins}"
    if code.edges is None:
        return repr(code.words[place]) if place < len(code.words) else "of a rare kind"
    low, high = (None, *code.edges, None)[place : place + 2]
    bounds = [f"{word} {bound:g}" for word, bound in (("at least", low), ("under", high)) if bound is not None]
    return " and ".join(bounds) or "as always"
