"""The `compare` command, which scores the spiking network beside baselines."""

import tempfile
from collections.abc import Sequence
from typing import Any, cast

from typing_extensions import Unpack

from spikeloom.base.errors import InputError
from spikeloom.base.launch import is_one_of_several
from spikeloom.base.progress import log
from spikeloom.commands.baselines import add_baselines
from spikeloom.commands.configuration import gather_options
from spikeloom.commands.converting import open_converted
from spikeloom.commands.option_keys import TrainOptions
from spikeloom.commands.reporting import report
from spikeloom.commands.training import Request, plan_training, planned_settings, read_and_prepare, train_run
from spikeloom.graphs.graph import Graph
from spikeloom.runs.folder import PathLike, as_path
from spikeloom.runs.summary_keys import Summary
from spikeloom.tasks.registry import TASKS
from spikeloom.tasks.task import Task
from spikeloom.training.baselines import baselines_of
from spikeloom.training.models import MODELS


def compare(
    data: Any,
    out: PathLike | None = None,
    *,
    models: str | Sequence[str] | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
    **options: Unpack[TrainOptions],
) -> Summary:
    """Score the spiking network and models without spikes on one split. The summary's key `comparison` has the table.

    Args:
        out: The run, whose report gains the table. If it holds a run on this data, that is used as it is.
        models: Some of majority, logistic, propagation, tuned-propagation, boosting, mlp, graphsage, gru and shuffled;
            for links and events, of edgebank, recency, boosting and relu; for links also popularity and co-occurrence.
            Default: all. Every report has the quick ones.
        options: As for `train`.
    """
    if out is None:
        with tempfile.TemporaryDirectory() as folder:
            summary = compare(data, folder, models=models, config=config, **options)
        return cast(Summary, {key: value for key, value in summary.items() if key not in ("run", "report")})
    if is_one_of_several():
        raise InputError("compare takes one worker; run it without torchrun")
    given, objects = gather_options(config, options, data)
    request = Request(given, objects, resume=not overwrite, overwrite=overwrite, keeps_finished=True)
    plan = plan_training(data, as_path(out), request)
    settings = planned_settings(as_path(out), plan.earlier, given)
    if refusal := MODELS[settings.model].comparison_refusal(settings):
        raise InputError(refusal)
    task = TASKS[settings.task]
    chosen = _chosen(models, task)
    train_run(data, as_path(out), request, converts=True)

    run = open_converted(out)
    dataset, prepared = read_and_prepare(data, request, settings, plan)
    if isinstance(prepared, Graph) and prepared.snapshots == 1 and "shuffled" in chosen:
        log.info("Note: shuffled is left out, as the graph has one snapshot")
        chosen = [name for name in chosen if name != "shuffled"]
    add_baselines(run, chosen, prepared, dataset, settings)
    return report(out)


def _chosen(models: str | Sequence[str] | None, task: Task) -> list[str]:
    baselines = baselines_of(task)
    if not baselines:
        raise InputError(f"the task {task.name} has no baselines to compare with")
    if models is None:
        return list(baselines)
    listed = models.split(",") if isinstance(models, str) else models
    names = [str(name).strip().lower() for name in listed]
    if not names or not set(names) <= set(baselines):
        raise InputError(f"models = {models!r}: choose among {', '.join(baselines)}")
    return names
