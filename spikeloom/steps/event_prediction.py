"""`predict` for a run on a stream: a whole table of events at once."""

from dataclasses import replace

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.queries import Queries
from spikeloom.graphs.kinds import node_columns
from spikeloom.graphs.readers.table import examples
from spikeloom.runs.folder import Run
from spikeloom.runs.summary import summarise
from spikeloom.serving.stream import stream_of
from spikeloom.sim.history_engine import HistoryEngine

_EVENT = "source", "target", "time"


def event_header(run: Run) -> list[str]:
    graph, task = stream_of(run)
    return [*_EVENT, *task.answers(graph, np.zeros((0, len(graph.classes))))]


def predict_events(run: Run, dataset: Dataset) -> pd.DataFrame:
    """Each row sees the run's events and the table's own, strictly before its time."""
    graph, task = stream_of(run)
    known = graph.log
    if dataset.time_kind != known.time_kind:
        found = {"none": "no times", "date": "dates", "number": "numbers"}
        raise InputError(
            f"{dataset.origin}: has {found[dataset.time_kind]}, but the run's times are {found[known.time_kind]}"
        )
    numbers, ids = pd.factorize(np.array([*known.ids, *dataset.ids], object))
    numbers = numbers[len(known.ids) :].astype(np.int32)
    times = dataset.time.astype(np.float64)
    asked = Events(numbers[dataset.source], numbers[dataset.target], times, _values(known, dataset))
    events = known.events.followed_by(asked)  # one that the run has is a repeat, which changes nothing
    events = events.take(np.argsort(events.time, kind="stable"))
    violations = []

    def score(spikes: Array) -> Array:
        engine = HistoryEngine(run.network)
        logits = engine.logits(spikes)
        violations.append(engine.violations)
        return logits

    logits = Queries(replace(known, ids=tuple(ids), events=events), graph.whole.recipe, asked).map(score)
    for warning in dataset.warnings:
        log.warning("Warning: %s", warning)
    if sum(violations):
        log.warning("Warning: %s currents are outside the chip's range", f"{sum(violations):,}")
    for note in dataset.notes:
        log.info("Note: %s", note)
    own_ids = np.array(node_columns(dataset.ids, graph.conventions.kinds)["node"], object)
    shown_times = dataset.time.view("datetime64[us]") if known.time_kind == "date" else dataset.time
    columns = dict(zip(_EVENT, (own_ids[dataset.source], own_ids[dataset.target], shown_times), strict=True))
    table = pd.DataFrame(columns | task.answers(graph, logits * run.network.scale))
    counts = {"events": asked.size, "nodes": len(dataset.ids), "new_nodes": len(ids) - len(known.ids)}
    table.attrs["summary"] = {**summarise(run), "predict": counts | {"range_violations": sum(violations)}}
    return table


def _values(known: EventLog, dataset: Dataset) -> Array:
    values = np.zeros((len(dataset.time), len(known.codes)), np.uint8)
    for place, code in enumerate(known.codes):
        column = dataset.event_columns.get(code.name)
        if column is None:
            continue
        if not code.holds_numbers:
            values[:, place] = code.encode(column.texts)
            continue
        numbers = np.full(len(values), np.nan) if column.numbers is None else column.numbers
        values[:, place] = code.encode(numbers)
        if (unread := np.isnan(numbers) & (column.texts != "")).any():
            texts = examples(pd.unique(column.texts[unread]))
            log.warning("Warning: %s holds numbers, so %s is read as missing", code.name, texts)
    return values
