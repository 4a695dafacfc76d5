"""The table that sets a run's integer network beside the task's baselines."""

from collections.abc import Collection, Mapping
from typing import Any

from spikeloom.base.progress import log
from spikeloom.commands.simulation import simulate_run
from spikeloom.graphs.data import Data
from spikeloom.graphs.graph import Graph
from spikeloom.reporting.activity import Activity
from spikeloom.reporting.energy import SYNAPTIC_KINDS, estimate_energy
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import execute
from spikeloom.tasks.task import BaselineResult, Task
from spikeloom.training.baselines import baselines_of
from spikeloom.training.models import MODELS
from spikeloom.training.settings import Settings


def add_baselines(
    run: Run, chosen: Collection[str], data: Data, dataset: Any = None, settings: Settings | None = None
) -> None:
    """Run the `chosen` baselines, and store the table. Earlier rows of the others stay."""
    task = run.task
    baselines = baselines_of(task)
    model = run.manifest.settings["model"] if run.manifest.training else None
    own = {"title": MODELS[model].title if model else "Your model"} | own_row(run)
    fresh = {}
    for name, baseline in baselines.items():
        if name in chosen:
            log.info("Comparing with: %s", baseline.title)
            fresh[name] = {"title": baseline.title} | _baseline_row(run, baseline.run(dataset, data, settings))
    # Read only now, since another command may have added rows while the baselines ran.
    tables = run.result("comparison"), Run(run.path).result("comparison")
    known = {name: row for table in tables if table for name, row in table["models"].items()} | fresh
    rows = {model or "own": own} | {name: known[name] for name in baselines if name in known}
    ahead = [row["title"] for row in rows.values() if row[task.main_metric] > own[task.main_metric]]
    if "mrr" in own:  # a rule can rank better at the top, and still be worse against random targets
        ahead += [
            f"{row['title']} (in MRR)" for row in rows.values() if row["mrr"] > own["mrr"] and row["title"] not in ahead
        ]
    run.save_result("comparison", {"models": rows, "more_accurate": ahead})


def own_row(run: Run) -> dict[str, Any]:
    """Return the row of the run's integer network."""
    if (earlier := run.result("simulation")) is None or earlier["nodes"] != len(run.data.split.test):
        simulate_run(run)
    simulation = run.result("simulation")
    model = run.checkpoint.model
    assert simulation
    assert simulation["scores"]
    assert model
    training = run.manifest.training
    seconds = sum(epoch["seconds"] for epoch in training["epochs"]) if training else None
    return _row(
        run.task, simulation["scores"], model.parameters, seconds, simulation["energy"], run.data.feature_operations()
    )


def _baseline_row(run: Run, result: BaselineResult) -> dict[str, Any]:
    graph = run.data
    scores = run.task.score(graph.labels[graph.split.test], result.logits, graph.classes)
    stages = [{"work": {**dict.fromkeys(SYNAPTIC_KINDS, 0), **result.work}}]
    if result.integer:
        network, source = result.integer
        activity = Activity(network)
        for batch in execute(network, source, graph.split.test):
            activity.add(batch)
        stages = activity.operations()
    energy = estimate_energy(stages)
    features = run.data.feature_operations()[::-1]
    recipe = graph.provenance.recipe if isinstance(graph, Graph) else None
    if not (result.feature_snapshots and recipe and recipe.is_cumulative):
        features = features[: result.feature_snapshots]
    return _row(run.task, {**scores, **result.further_scores}, result.parameters, result.seconds, energy, features)


def _row(
    task: Task,
    scores: Mapping[str, Any],
    parameters: int,
    seconds: float | None,
    energy: Mapping[str, Any],
    features: list[float],
) -> dict[str, Any]:
    return {metric: scores[metric] for metric in task.metrics if metric in scores} | {
        "parameters": parameters,
        "training_seconds": seconds,
        "synaptic_ops_per_node": energy["synaptic_ops_per_node"],
        "feature_ops_per_node": sum(features),
        "estimated_int8_pj_per_node": energy["estimated_pj_per_node"]["45nm_int8"],
    }
