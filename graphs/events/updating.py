"""A stored event log with later events, and without the nodes that are to be forgotten."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.events.building import class_key
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.later_rows import LaterRows
from spikeloom.graphs.events.log import EventLog
from spikeloom.graphs.kinds import named_nodes

_LEAST_HELD_OUT = 1_000  # events, or as many as the run held out


def updated_log(
    data: EventData, dataset: Dataset | None, forgotten: Sequence[str]
) -> tuple[EventLog, list[str], list[str]]:
    """Return the new log, with notes and warnings. Its last events validate and test, and all others train."""
    log = data.log
    notes: list[str] = []
    warnings: list[str] = []
    if dataset and len(dataset.time):
        log, completed, warnings = _with_rows(data, dataset)
        added = counted(log.events.size - data.log.events.size, "event")
        notes = [*dataset.notes, f"the update added {added}, and gave {completed:,} earlier ones an outcome or a label"]
    if dataset:
        nodes, node_warnings = data.node_table(dataset, log.ids)
        log, warnings = replace(log, nodes=nodes), warnings + node_warnings
    new_events = log.events.size - data.log.events.size
    if forgotten:
        names = named_nodes(log.ids, forgotten, data.schema.kinds, log.nodes)
        events, log = log.events.size, _without(log, names)
        gone = counted(len(names), "node"), counted(events - log.events.size, "event")
        notes.append("the update forgot {} and {}".format(*gone))
    times, old = log.events.time, data.log.periods
    shares = data.settings.validation_ratio, 1 - data.settings.train_ratio
    validation, test = (
        max(round(share * new_events), min(old[name].stop - old[name].start, _LEAST_HELD_OUT))
        for name, share in zip(("validation", "test"), shares, strict=True)
    )
    test_start = int(np.searchsorted(times, times[-min(test, len(times))])) if len(times) else 0
    validation_start = int(np.searchsorted(times, times[max(test_start - validation, 0)])) if test_start else 0
    if not validation_start:
        raise InputError("too few events are left to train, validate and test on")
    return replace(log, validation_start=validation_start, test_start=test_start), notes, warnings


def _with_rows(data: EventData, dataset: Dataset) -> tuple[EventLog, int, list[str]]:
    """Add the new rows. One that the run has gives it any outcome or label that it lacked; those are counted."""
    log = data.log
    later = LaterRows.of(data.queries, dataset, data.schema)
    labels, completes = log.labels.copy(), later.completes
    if log.classes:
        given = _labels(log, dataset, str(data.settings.event_labels))
        is_labelled = np.append(labels == UNLABELLED, False)[later.places] & (given != UNLABELLED)
        labels[later.places[is_labelled]] = given[is_labelled]
        labels, completes = np.concatenate([labels, given[later.is_new]])[later.order], completes | is_labelled
    log = replace(log, ids=later.ids, events=later.events.take(later.order), labels=labels)
    return log, int(completes.sum()), later.warnings


def _labels(log: EventLog, dataset: Dataset, column: str) -> Array:
    if column not in dataset.event_columns:
        raise InputError(f"{dataset.origin}: has no column {column}, which holds the classes to learn")
    places = {"": UNLABELLED} | {class_key(name): place for place, name in enumerate(log.classes)}
    texts, codes = np.unique(dataset.event_columns[column].texts, return_inverse=True)
    if unknown := [text for text in texts if class_key(text) not in places]:
        raise InputError(f"{dataset.origin}: has classes that the run lacks ({examples(unknown)}); train afresh")
    labels: Array = np.array([places[class_key(text)] for text in texts], np.int32)[codes]
    return labels


def _without(log: EventLog, names: Collection[str]) -> EventLog:
    is_kept = np.array([name not in names for name in log.ids])
    numbers = (is_kept.cumsum() - 1).astype(np.int32)
    stays = is_kept[log.events.source] & is_kept[log.events.target]
    events = log.events.take(stays)
    return replace(
        log,
        ids=tuple(name for name, kept in zip(log.ids, is_kept, strict=True) if kept),
        events=events._replace(source=numbers[events.source], target=numbers[events.target]),
        nodes=log.nodes.without(list(names)),
        labels=log.labels[stays] if log.classes else log.labels,
    )
