"""What is known of a run so far: in brief for `--json`, and in full for the report."""

from collections.abc import Mapping
from typing import Any

from spikeloom.base.settings import UNUSED_OPTIONS
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.sim.backends import BACKENDS

Summary = dict[str, Any]

_SCORES = "micro_f1", "macro_f1", "nodes"


def details(run: Run) -> dict[str, Any]:
    """A step that has not run is None."""
    trained = _pick(run.manifest, "data", "classes", "timeline", "settings", "versions", "training", "float")
    unused = UNUSED_OPTIONS.get(trained["settings"].get("model"), set())
    trained["settings"] = {name: value for name, value in trained["settings"].items() if name not in unused}
    results = {name: run.result(name) for name in ("simulation", "comparison", "fit", *staging.DEPLOYMENTS)}
    checks = {backend: check for backend in BACKENDS if (check := run.result(f"verify-{backend}"))}
    return {"name": run.path.resolve().name} | trained | results | {"verify": checks}


def summarise(run: Run) -> Summary:
    """A step that has not run has no key."""
    found = details(run)
    summary = {
        "run": str(run.path),
        "data": _pick(found["data"], "nodes", "events", "snapshots", "classes", "labelled", "split", "warnings"),
        "float": _pick(found["float"], *_SCORES),
    }
    if training := found["training"]:
        epochs, best = training["epochs"], training["best_epoch"]
        summary["training"] = {"epochs": len(epochs), "best_epoch": best} | _pick(
            epochs[best - 1], "validation_micro_f1"
        )
    if simulation := found["simulation"]:
        summary["integer"] = _pick(simulation["scores"], *_SCORES) | _pick(
            simulation, "nodes", "backend", "range_violations"
        )
        rates = [layer["rate"] for layer in simulation["firing"]["layers"]]
        summary["firing"] = {"rate": simulation["firing"]["rate"], "by_layer": rates}
        summary["energy"] = _pick(
            simulation["energy"], "synaptic_ops_per_node", "work_per_node", "estimated_pj_per_node"
        )
        summary["attention"] = simulation["attention"]
    summary["comparison"] = found["comparison"]
    summary["verify"] = found["verify"]
    summary["fit"] = _pick(found["fit"], "fits", "problem", "cores", "neurons", "synapses", "trees_per_chip", "sample")
    summary["deploy"] = {name: found[name] for name in staging.DEPLOYMENTS if found[name]}
    return {key: value for key, value in summary.items() if value}


def _pick(found: Mapping[str, Any] | None, *keys: str) -> dict[str, Any]:
    return {key: found[key] for key in keys if key in found} if found else {}
