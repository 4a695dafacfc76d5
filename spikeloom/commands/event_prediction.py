"""Prediction for a run on a stream, which scores a whole table of events at once."""

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.wording import Wording
from spikeloom.graphs.kinds import node_columns
from spikeloom.runs.folder import Run
from spikeloom.runs.summary import summarise
from spikeloom.serving.explaining import Explainer
from spikeloom.serving.stream import stream_of
from spikeloom.sim.history_engine import HistoryEngine

WHY = "why"
_EVENT = "source", "target", "time"


def event_header(run: Run) -> list[str]:
    graph, task = stream_of(run)
    return [*_EVENT, *task.answers(graph, np.zeros((0, len(graph.classes))))]


def predict_events(run: Run, dataset: Dataset, are_candidates: bool, reasons: int) -> pd.DataFrame:
    """Score each row from the run's events and the table's own, strictly before its time."""
    data, task = stream_of(run)
    extension = data.extend(dataset, are_candidates)
    assert isinstance(extension.data, EventData)
    violations = []

    def score(spikes: Array) -> Array:
        engine = HistoryEngine(run.network)
        logits = engine.logits(spikes)
        violations.append(engine.violations)
        return logits

    logits = extension.data.queries.map(score)
    for warning in extension.warnings:
        log.warning("Warning: %s", warning)
    if sum(violations):
        log.warning("Warning: %s currents are outside the chip's range", f"{sum(violations):,}")
    for note in extension.notes:
        log.info("Note: %s", note)
    own_ids = np.array(node_columns(dataset.ids, data.schema.kinds)["node"], object)
    shown_times = dataset.time.view("datetime64[us]") if dataset.time_kind == "date" else dataset.time
    events = own_ids[dataset.source], own_ids[dataset.target], shown_times
    columns = {name: column[dataset.is_event] for name, column in zip(_EVENT, events, strict=True)}
    table = pd.DataFrame(columns | task.answers(data, logits * run.network.scale))
    if reasons:
        wording = Wording(data.whole.recipe, data.log)

        def explained(spikes: Array) -> Array:
            explainer = Explainer(run, wording)
            return np.array([explainer.summary(own, reasons) for own in spikes], object)

        table[WHY] = extension.data.queries.map(explained)
    table.attrs["summary"] = {**summarise(run), "predict": {**extension.counts, "range_violations": sum(violations)}}
    return table
