"""The `update` command, which moves a run forward in time."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.base.launch import is_one_of_several
from spikeloom.base.text import examples
from spikeloom.commands.event_updating import updated_stream
from spikeloom.commands.training import planned_settings
from spikeloom.graphs.data import Data
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.kinds import as_names
from spikeloom.graphs.later_data import known_classes, no_events
from spikeloom.graphs.settings import table_options
from spikeloom.graphs.updating import updated_graph
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, as_path, write_run
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.tasks.classes.task import Classification
from spikeloom.training.models import MODELS
from spikeloom.training.preparation import log_messages
from spikeloom.training.settings import Settings

_SHARE_OF_EPOCHS = 0.1
_SHARE_OF_RATE = 0.5


def update(
    run: PathLike,
    data: Any = None,
    out: PathLike | None = None,
    *,
    labels: Any = None,
    features: Any = None,
    forget: Any = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    columns: Any = None,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip_incomplete: bool = False,
    date_order: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> Summary:
    """Make `out` the run moved forward in time. `run` stays as it is.

    Later events become new snapshots, the network's steps move on to them, and the features follow. Training
    then goes on from the run's weights. The summary's key `update` compares the two runs on the validation nodes.
    A run on a stream trains on with its new events, and the old run's states serve the new one.

    Args:
        data: New events, as for `predict`. It may repeat those that the run has. With None, only `labels` or
            `features` are new.
        labels: New or changed labels, as for `train`.
        features: New or changed features, if the run was trained on your own.
        forget: For a run on a stream, the ids of nodes whose events the new run is not to have.
        epochs: Default: a tenth of the run's, or all of them if the validation score then moves. With 0,
            the network stays as it is.
        learning_rate: Default: half of the run's for the short training, and the run's own for the long one.
        columns: As for `train`, like the options up to `encoding`. Each overrules the run's schema.
        overwrite: Replace the run in `out`, once the new one is whole.
    """
    if out is None:
        raise InputError("update needs out, the folder for the new run")
    if data is None and labels is None and features is None and forget is None:
        raise InputError("there is nothing to update the run with; give DATA, --labels, --features or --forget")
    old = Run(run)
    folder = as_path(out)
    _require_movable(old, folder)
    schedules = _schedules(old, epochs, learning_rate)
    occupant = staging.require_free(folder, overwrite=overwrite, inputs=[data, labels, features])
    options = table_options(locals()) | {"labels": labels, "features": features}
    graph: Data
    if isinstance(old.data, EventData):
        graph = updated_stream(old, data, options, [] if forget is None else as_names(forget))
    elif forget is None:
        graph = _updated_graph(old, data, options, will_train=bool(schedules))
    else:
        raise InputError(f"{old.path}: only a run on a stream can forget a node; leave it out, and train afresh")
    log_messages(graph)
    from spikeloom.commands.retraining import Retraining  # PyTorch takes seconds to load

    with staging.staging(folder, occupant) as building:
        write_run(building, *Retraining(old, graph).run(schedules))
    return summarise(Run(folder))


def _updated_graph(run: Run, data: Any, options: dict[str, Any], will_train: bool) -> Graph:
    old, task = run.data, run.task
    assert isinstance(old, Graph)
    dataset = old.read_later(no_events(old.ids, old.schema) if data is None else data, options)
    given_labels, unknown = known_classes(old.classes, dataset)
    if unknown:
        raise InputError(
            f"the labels have classes that the run lacks ({examples(unknown)}); it has an output for each of "
            f"{examples(old.classes)}, so leave those labels out, or train afresh"
        )
    weights = task.class_weights(old) if isinstance(task, Classification) else None
    graph = updated_graph(old, dataset, given_labels, weights, will_train)
    rule = {key: value for key, value in graph.decision_rule.items() if key != "calibration"}  # it is fitted again
    return replace(graph, decision_rule=rule)


def _require_movable(run: Run, out: Path) -> None:
    if is_one_of_several():
        raise InputError("update takes one worker; run it without torchrun")
    if not isinstance(run.data, EventData) and not (run.task.reads_labels and isinstance(run.data, Graph)):
        raise InputError(f"{run.path}: does not give a graph's nodes a class, so it cannot be updated")
    if run.data.settings.window:
        raise InputError(f"{run.path}: has a --window, and an update would join the early snapshots; train afresh")
    if out.resolve() == run.path.resolve():
        raise InputError(f"{out}: is the run that is updated, which stays as it is; choose another folder")


def _schedules(run: Run, epochs: int | None, learning_rate: float | None) -> list[Settings]:
    """Return the trainings to try: by default a short one, and then the run's own."""
    if epochs == 0:
        if learning_rate is not None:
            raise InputError("with epochs = 0 nothing is trained, so it takes no learning_rate")
        return []
    if run.manifest.training is None:
        raise InputError(f"{run.path}: holds a model of your own, which only your loop can train; pass --epochs 0")
    trained = planned_settings(run.path, run.manifest, {})
    changes = {
        "epochs": math.ceil(_SHARE_OF_EPOCHS * trained.epochs) if epochs is None else epochs,
        "learning_rate": _SHARE_OF_RATE * trained.learning_rate if learning_rate is None else learning_rate,
    }
    short = trained.parse(trained.model_dump(exclude_unset=True) | changes)
    MODELS[short.model].require_usable(short, 1)
    if epochs is not None or short.epochs == trained.epochs:
        return [short]
    return [short, trained.model_copy(update={"learning_rate": learning_rate or trained.learning_rate})]
