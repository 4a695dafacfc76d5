"""Builds an event log from a dataset: the order of time, the split, the columns' bins and the classes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples, listed, loose_spelling
from spikeloom.graphs.dataset import UNLABELLED, Dataset, EventColumn, Schema
from spikeloom.graphs.description import Description
from spikeloom.graphs.events.coding import FEW_GAPS, MAX_BINS, ColumnCode, fit_codes
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.node_table import NO_NODE_TABLE, NodeTable
from spikeloom.graphs.events.outcomes import OutcomeTiming
from spikeloom.graphs.events.recipe import MAX_COLUMNS
from spikeloom.graphs.inspection import node_warnings
from spikeloom.graphs.known_rows import row_keys
from spikeloom.graphs.randomness import node_keys
from spikeloom.graphs.readers.numbers import usual_mark
from spikeloom.graphs.readers.times import TimeFormat
from spikeloom.graphs.settings import COMPUTED_FEATURES, ReadingSettings

MAX_CLASSES = 100

_MAX_COMPONENTS = 3  # of a vector; each costs as much as any other column
_NOTHING_HAPPENED = ("0", "-", "false", "no", "none", "normal", "benign")


def build_log(dataset: Dataset, settings: ReadingSettings, train_ratio: float, validation_ratio: float) -> EventLog:
    """Sort, split and bin the events. The ratios are shares of the events, and one time is never divided."""
    if dataset.time_kind == "none":
        raise InputError(f"{dataset.origin}: the events have no times; name them with --columns SOURCE,TARGET,TIME")
    names = [*(settings.attributes or ()), *(settings.outcomes or ())]
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{len(names)} attributes and outcomes are above the limit of {MAX_COLUMNS}; "
            "a range of numeric attributes, such as v1..v28, counts as one"
        )
    if settings.features in COMPUTED_FEATURES:
        raise InputError(f"--features {settings.features} is for a graph's snapshots; a stream takes a table of nodes")
    timing = _timing(dataset, settings)
    order = np.argsort(dataset.time, kind="stable")
    times = dataset.time[order].astype(np.float64)
    starts = _period_starts(times, train_ratio, validation_ratio)
    if starts is None:
        raise InputError(
            f"{dataset.origin}: {counted(len(np.unique(times)), 'distinct time')} leave no validation or no test "
            f"events, as a split never divides one time; {_split_advice(times, train_ratio, validation_ratio)}"
        )
    validation_start = starts[0]
    training = order[:validation_start]
    labels = np.zeros(0, np.int32)
    classes: tuple[str, ...] = ()
    if settings.event_labels:
        labels, classes = _classes(dataset.event_columns[settings.event_labels], training, dataset.origin)
    columns = {name: dataset.event_columns[name] for name in names}
    codes = fit_codes(columns, training, MAX_COLUMNS, _MAX_COMPONENTS, labels[training] if classes else None)
    events = coded_events(dataset, codes, timing, dataset.full_schema)
    if settings.extended_histories:
        order = _whatever_the_rows(dataset, events, settings.event_labels)
    nodes = NO_NODE_TABLE
    if dataset.node_columns and settings.extended_histories:
        ends = np.union1d(dataset.source[training], dataset.target[training])
        nodes = NodeTable.fit(dataset.node_columns, [dataset.ids[node] for node in ends])
    labels = labels[order] if classes else labels
    return EventLog(dataset.ids, events.take(order), codes, labels, classes, *starts, dataset.time_kind, timing, nodes)


def coded_events(dataset: Dataset, codes: Sequence[ColumnCode], timing: OutcomeTiming, schema: Schema) -> Events:
    """Return a table's rows as events. `schema` says how the run's times are written."""
    times = dataset.time.astype(np.float64)
    column = dataset.event_columns.get(timing.column or "")
    cells = None
    if column:
        is_numeric = dataset.time_kind == "number" and column.numbers is not None and not column.unreadable.any()
        cells = column.numbers if is_numeric else column.texts
    form = TimeFormat(dataset.time_kind, dataset.date_order or schema.date_order, usual_mark(None), timing.column or "")
    known, causes = timing.known(times, cells, form)
    if causes:
        raise InputError(f"{dataset.origin}, {dataset.locate(min(causes))}: {causes[min(causes)]}")
    return Events(dataset.source, dataset.target, times, binned_values(codes, dataset), known)


def _timing(dataset: Dataset, settings: ReadingSettings) -> OutcomeTiming:
    is_timed = settings.outcome_delay is not None or settings.outcome_time is not None
    if settings.outcomes and not is_timed:
        raise InputError(
            "--outcomes needs to know when they are known: give --outcome-delay, such as 30d, or --outcome-time "
            "COLUMN. A delay of 0 takes them as known at once, which overstates the score if they really come later"
        )
    if is_timed and not settings.outcomes:
        raise InputError("--outcome-delay and --outcome-time are about --outcomes, and none is named")
    return OutcomeTiming.of(settings.outcome_delay, settings.outcome_time, dataset.time_kind, float(dataset.time.max()))


def _whatever_the_rows(dataset: Dataset, events: Events, label_column: str | None) -> Array:
    """Return an order by time, and within a time by a hash of the ends and then by the values."""
    keys = node_keys(dataset.ids)
    labels = [pd.factorize(dataset.event_columns[label_column].texts, sort=True)[0]] if label_column else []
    ends = row_keys(keys[events.source], keys[events.target], dataset.time)
    return np.lexsort((*labels, events.known, *events.values.T, ends, dataset.time))


def binned_values(codes: Sequence[ColumnCode], dataset: Dataset) -> Array:
    """Return uint8 `[rows, codes]`. A column that the table lacks is missing in every row."""
    values = np.zeros((len(dataset.time), len(codes)), np.uint8)
    for place, code in enumerate(codes):
        if code.name in dataset.event_columns:
            values[:, place] = code.encode_column(dataset.event_columns[code.name])
    return values


def count_gaps(codes: Sequence[ColumnCode], values: Array) -> Array:
    """Return `[codes, 2]`: how many values are missing, and how many are words without a bin."""
    return np.array([code.gaps(values[:, place]) for place, code in enumerate(codes)], np.int64).reshape(-1, 2)


def gap_warnings(log: EventLog, attributes: int, gaps: Array, events: int) -> Iterator[str]:
    """Warn of the later events' `gaps` in the first so many columns, where the training events had few."""
    usual = count_gaps(log.codes, log.events.values[: log.validation_start]) / log.validation_start
    for code, counts, shares in zip(log.codes[:attributes], gaps, usual, strict=False):
        for what, count, share in zip(("missing", "a word that the run does not know"), counts, shares, strict=True):
            if not code.projection and share <= FEW_GAPS and count > 2 * share * events:
                found = f"{code.name} is {what} in {count:,} of {counted(events, 'event')}"
                yield f"{found}, against {share:.1%} in training; check the column's name and values"


def far_time_warnings(log: EventLog, dataset: Dataset) -> Iterator[str]:
    """Warn of later times beyond a gap, before or after the run's events, that is longer than those events span."""
    first, last = log.events.time[[0, -1]]
    times = np.sort(np.r_[first, last, dataset.time])
    breaks = np.flatnonzero(np.diff(times) > last - first)
    ahead, behind = times[breaks + 1], times[breaks]
    is_far = dataset.time >= ahead[ahead > last].min(initial=np.inf)
    is_far |= dataset.time <= behind[behind < first].max(initial=-np.inf)
    if is_far.any():
        row = int(is_far.argmax())
        time = float(dataset.time[row])
        cause = "it may be mistyped, or from another column, as after a row number in front; see --columns"
        if any(last * unit / 2 < time < last * unit * 2 for unit in (1e-9, 1e-6, 1e-3, 1e3, 1e6, 1e9)):
            cause = "it seems to be in another unit, as milliseconds are for seconds; convert it"
        yield (
            f"{dataset.origin}, {dataset.locate(row)}: the time {log.time_text(time)} is far outside the run's, "
            f"{log.time_text(first)} to {log.time_text(last)} ({counted(int(is_far.sum()), 'such row')}); {cause}"
        )


def describe_log(dataset: Dataset, log: EventLog) -> dict[str, Any]:
    """Describe an event log in JSON's types: its sizes, periods, notes and warnings."""
    columns = "".join(f"; {code.title} in {code.bins} bins" for code in log.codes)
    notes = list(dataset.notes)
    if dataset.classes:
        notes.append(f"{dataset.origin}: unused: the labels of nodes")
    if dataset.node_columns and log.nodes.codes:
        columns += f"; each end's {listed([code.title for code in log.nodes.codes])}"
        if lacking := np.count_nonzero(~log.nodes.has(log.keys)):
            notes.append(
                f"{dataset.node_columns.origin}: has no row for {lacking:,} of {counted(len(log.ids), 'node')}"
            )
    return {
        **log_figures(log),
        "features": f"spikes for the latest events of the source, the target and the pair{columns}",
        "notes": notes,
        "warnings": [*dataset.warnings, *node_warnings(dataset), *_column_warnings(dataset, log)],
    }


def log_figures(log: EventLog) -> Description:
    sizes = np.bincount(log.labels[log.labels != UNLABELLED], minlength=len(log.classes))
    periods = {
        name: {
            "events": part.stop - part.start,
            "first": log.time_text(log.events.time[part.start]),
            "last": log.time_text(log.events.time[part.stop - 1]),
        }
        for name, part in log.periods.items()
    }
    return {
        "kind": "events",
        "example": "query",
        "nodes": len(log.ids),
        "events": log.events.size,
        "classes": len(log.classes),
        "labelled": int(sizes.sum()),
        "class_sizes": dict(zip(log.classes, sizes.tolist(), strict=True)),
        "periods": periods,
        "split": {name: part.stop - part.start for name, part in log.periods.items()},
    }


def _period_starts(times: Array, train_ratio: float, validation_ratio: float) -> tuple[int, int] | None:
    """Return where validation and test start among the sorted times, or None if either would be empty."""
    last_times = np.quantile(times, [round(train_ratio - validation_ratio, 12), train_ratio])
    validation_start, test_start = map(int, np.searchsorted(times, last_times, "right"))
    return (validation_start, test_start) if validation_start < test_start < len(times) else None


def _split_advice(times: Array, train_ratio: float, validation_ratio: float) -> str:
    """Offer the ratios that cut at the changes of time nearest to those asked for, in as few digits as work."""
    changes = (np.flatnonzero(np.diff(times)) + 0.5) / max(len(times) - 1, 1)
    for digits in range(2, 12) if len(changes) > 1 else ():
        test = 1 + np.abs(changes[1:] - train_ratio).argmin()
        validation = np.abs(changes[:test] - train_ratio + validation_ratio).argmin()
        first, train = np.floor(changes[[validation, test]] * 10**digits) / 10**digits
        for share in (validation_ratio, round(train - first, digits)):
            if 0 < share < train and _period_starts(times, train, share):
                verb = "raise" if train > train_ratio else "lower" if train < train_ratio else "keep"
                return f"give finer times, or {verb} the ratio: --train-ratio {train} --validation-ratio {share}"
    return "give finer times, as it needs at least 3"


def _classes(column: EventColumn, training: Array, origin: str) -> tuple[Array, tuple[str, ...]]:
    """Number the classes. The first is the one named as if nothing happened, or else the largest in training."""
    places, spellings = pd.factorize(column.texts)
    merged, keys = pd.factorize(np.array([class_key(text) for text in spellings], object))
    labels = merged[places]
    real = [number for number, key in enumerate(keys) if key]
    if not 2 <= len(real) <= MAX_CLASSES:
        raise InputError(
            f"{origin}: --event-labels needs 2 to {MAX_CLASSES} classes, and its column has {len(real):,}: "
            f"{examples(spellings)}"
        )
    sizes = np.bincount(labels[training], minlength=len(keys))
    real.sort(key=lambda number: (-sizes[number], keys[number]))
    usual = next((number for number in real if keys[number] in _NOTHING_HAPPENED), real[0])
    ranked = [usual, *(number for number in real if number != usual)]
    renumbered = np.full(len(keys), UNLABELLED, np.int32)
    renumbered[ranked] = np.arange(len(ranked))
    names = (min(spellings[merged == number], key=len).removesuffix(".0") for number in ranked)
    return renumbered[labels], tuple(names)


def class_key(text: str) -> str:
    return loose_spelling(text).removesuffix(".0").removesuffix(",0")


def _column_warnings(dataset: Dataset, log: EventLog) -> Iterator[str]:
    for place, code in enumerate(log.codes):
        bins = log.events.values[: log.validation_start, place]
        yield from code.unread_warnings(dataset.event_columns[code.name])
        yield from _idle_warnings(code, bins, "training events")
    for code, bins in zip(log.nodes.codes, log.nodes.bins.T, strict=True):
        yield from _idle_warnings(code, bins, "nodes")


def _idle_warnings(code: ColumnCode, bins: Array, rows: str) -> Iterator[str]:
    if (bins == bins[0]).all():
        yield f"{code.title} is the same in all {rows}, and tells the network nothing"
    elif not code.holds_numbers and (share := np.mean(bins == code.bins)) > 0.5:
        yield f"{code.name} has a bin for only {MAX_BINS - 1} words, and {share:.0%} of its values are others"
