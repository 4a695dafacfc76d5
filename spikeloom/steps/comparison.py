"""`compare`."""

import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from typing_extensions import Unpack

from spikeloom.base.errors import InputError
from spikeloom.base.launch import is_one_of_several
from spikeloom.base.progress import log
from spikeloom.reporting.energy import SYNAPTIC_KINDS, estimate_energy
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.summary_keys import Summary
from spikeloom.steps.configuration import gather_options
from spikeloom.steps.converting import open_converted
from spikeloom.steps.option_keys import TrainOptions
from spikeloom.steps.reporting import report
from spikeloom.steps.simulation import feature_work, simulate_run
from spikeloom.steps.training import Request, plan_training, planned_settings, read_and_prepare, train_run
from spikeloom.training.tasks import TASKS
from spikeloom.training.tasks.task import BaselineResult, Task


def compare(
    data: Any,
    out: PathLike | None = None,
    *,
    models: str | Sequence[str] | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
    **options: Unpack[TrainOptions],
) -> Summary:
    """Score SpikeNet and models without spikes on one split. The summary's key `comparison` has the table.

    Args:
        out: The run, whose report gains the table. If it holds a run on this data, that is used with its options.
        models: Some of propagation, tuned-propagation, mlp, graphsage and gru. Default: all.
        options: As for `train`.
    """
    if out is None:
        with tempfile.TemporaryDirectory() as folder:
            summary = compare(data, folder, models=models, config=config, **options)
        return cast(Summary, {key: value for key, value in summary.items() if key not in ("run", "report")})
    if is_one_of_several():
        raise InputError("compare takes one worker; run it without torchrun")
    given, objects = gather_options(config, options)
    request = Request(given, objects, resume=not overwrite, overwrite=overwrite)
    plan = plan_training(data, as_path(out), request)
    settings = planned_settings(as_path(out), plan.earlier, given)
    if refusal := settings.comparison_refusal():
        raise InputError(refusal)
    task = TASKS[settings.task]
    chosen = _chosen(models, task)
    train_run(data, as_path(out), request, converts=True)

    run = open_converted(out)
    dataset, graph = read_and_prepare(data, request, settings, plan)
    own = {"title": settings.title} | own_row(run)
    rows = {settings.model: own}
    earlier = (run.result("comparison") or {}).get("models", {})
    for name, baseline in task.baselines.items():
        if name in chosen:
            log.info("Comparing with: %s", baseline.title)
            rows[name] = {"title": baseline.title} | _baseline_row(run, baseline.run(dataset, graph, settings))
        elif name in earlier:
            rows[name] = earlier[name]
    ahead = [row["title"] for row in rows.values() if row[task.main_metric] > own[task.main_metric]]
    run.save_result("comparison", {"models": rows, "more_accurate": ahead})
    return report(out)


def own_row(run: Run) -> dict[str, Any]:
    """The run's integer network. Parameters that were pruned do not count."""
    if (run.result("simulation") or {}).get("nodes") != len(run.graph.split.test):
        simulate_run(run)
    simulation = run.result("simulation")
    model = run.checkpoint.model
    assert simulation
    assert model
    parameters = sum(int(np.count_nonzero(array)) for array in model.state.values())
    seconds = sum(epoch["seconds"] for epoch in run.manifest["training"]["epochs"])
    return _row(run.task, simulation["scores"], parameters, seconds, simulation["energy"], feature_work(run))


def _chosen(models: str | Sequence[str] | None, task: Task) -> list[str]:
    if not task.baselines:
        raise InputError(f"the task {task.name} has no baselines to compare with")
    if models is None:
        return list(task.baselines)
    listed = models.split(",") if isinstance(models, str) else models
    names = [str(name).strip().lower() for name in listed]
    if not names or not set(names) <= set(task.baselines):
        raise InputError(f"models = {models!r}: choose among {', '.join(task.baselines)}")
    return names


def _baseline_row(run: Run, result: BaselineResult) -> dict[str, Any]:
    scores = run.task.scores(run.graph, run.graph.split.test, result.logits)
    assert scores
    energy = estimate_energy([{"work": {**dict.fromkeys(SYNAPTIC_KINDS, 0), **result.work}}])
    features = feature_work(run)[::-1][: result.feature_snapshots]
    return _row(run.task, scores, result.parameters, result.seconds, energy, features)


def _row(
    task: Task,
    scores: Mapping[str, Any],
    parameters: int,
    seconds: float,
    energy: Mapping[str, Any],
    features: list[float],
) -> dict[str, Any]:
    return {metric: scores[metric] for metric in task.metrics} | {
        "parameters": parameters,
        "training_seconds": seconds,
        "synaptic_ops_per_node": energy["synaptic_ops_per_node"],
        "feature_ops_per_node": sum(features),
        "estimated_int8_pj_per_node": energy["estimated_pj_per_node"]["45nm_int8"],
    }
