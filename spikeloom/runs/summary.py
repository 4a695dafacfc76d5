"""What is known of a run so far: in brief for `--json`, and in full for the report."""

from collections.abc import Mapping
from typing import Any, cast

from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.runs.summary_keys import DataSummary, EnergySummary, FitSummary, Summary
from spikeloom.training.models import unused_options


def details(run: Run) -> dict[str, Any]:
    """A step that has not run is None."""
    trained = _pick(run.manifest, "data", "classes", "timeline", "settings", "versions", "training", "float")
    unused = unused_options(trained["settings"].get("model"))
    trained["settings"] = {name: value for name, value in trained["settings"].items() if name not in unused}
    results = {name: run.result(name) for name in ("simulation", "comparison", "fit", *staging.DEPLOYMENTS)}
    return {"name": run.path.resolve().name} | trained | results | {"verify": run.verifications()}


def summarise(run: Run) -> Summary:
    found = details(run)
    scores = *run.task.metrics, "nodes"
    summary = {
        "run": str(run.path),
        "data": _pick(found["data"], *DataSummary.__annotations__),
        "float": _pick(found["float"], *scores),
    }
    if training := found["training"]:
        best = training["best_epoch"]
        best_score = _pick(training["epochs"][best - 1], run.task.validation_key)
        summary["training"] = {"epochs": len(training["epochs"]), "best_epoch": best} | best_score
    if simulation := found["simulation"]:
        circumstances = _pick(simulation, "nodes", "backend", "range_violations")
        rates = [layer["rate"] for layer in simulation["firing"]["layers"]]
        summary["integer"] = _pick(simulation["scores"], *scores) | circumstances
        summary["firing"] = {"rate": simulation["firing"]["rate"], "by_layer": rates}
        summary["energy"] = _pick(simulation["energy"], *EnergySummary.__annotations__)
        summary["attention"] = simulation["attention"]
    summary["comparison"] = found["comparison"]
    summary["verify"] = found["verify"]
    summary["fit"] = _pick(found["fit"], *FitSummary.__annotations__)
    summary["deploy"] = {name: found[name] for name in staging.DEPLOYMENTS if found[name]}
    return cast(Summary, {key: value for key, value in summary.items() if value})


def _pick(found: Mapping[str, Any] | None, *keys: str) -> dict[str, Any]:
    if not found:
        return {}
    return {key: found[key] for key in keys if key in found}
