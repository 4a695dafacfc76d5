"""The data of an updated run on a stream."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.graphs.events.building import log_figures
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.updating import updated_log
from spikeloom.runs.folder import Run
from spikeloom.serving.state import identity
from spikeloom.serving.stream import stream_of


def updated_stream(run: Run, source: Any, options: dict[str, Any], forgotten: Sequence[str]) -> EventData:
    """Return the run's events with those of `source`. The encoding stays, so the old run's states serve the new one."""
    data, task = stream_of(run)
    if options.pop("labels") is not None:
        raise InputError(f"{run.path}: scores events, so it takes no labels of nodes")
    dataset = None
    if source is not None or options["features"] is not None:
        dataset = data.read_later(source, options | {"event_labels": data.settings.event_labels})
    log, notes, warnings = updated_log(data, dataset, forgotten)
    task.outputs(log, data.settings)
    examples = task.queries_about(log, data.whole.recipe, data.classes, data.settings.seed)
    return replace(
        data,
        labels=examples.labels,
        split=examples.split,
        queries=examples.queries,
        earlier_runs=(*data.earlier_runs, identity(run)),
        description=data.description | log_figures(log),
        notes=(*notes, *examples.notes),
        warnings=tuple(warnings),
    )
