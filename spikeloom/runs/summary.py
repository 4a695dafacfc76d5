"""What is known of a run so far: in brief for `--json`, and in full for the report."""

from collections.abc import Mapping
from typing import Any, cast

from spikeloom.base.units import example_nouns
from spikeloom.graphs.samples import SampleData
from spikeloom.reporting.energy import estimate_energy
from spikeloom.reporting.performance import host_fed, whole_chip
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.runs.summary_keys import DataSummary, EnergySummary, FitSummary, SearchSummary, Summary

_GAP_WORTH_A_WARNING = 0.05


def details(run: Run) -> dict[str, Any]:
    """Collect the manifest and every result. The result of a command that has not run is None."""
    manifest = run.manifest
    names = "simulation", "comparison", "fit", "search", "import", "export", *staging.DEPLOYMENTS
    results = {name: run.result(name) for name in names}
    if simulation := results["simulation"]:  # its counts are priced with today's tables, which the report prints
        energy = simulation["energy"] | estimate_energy(simulation["energy"]["stages"])
        results["simulation"] = simulation | {"energy": energy}
    warnings = _silent_layers(results["simulation"], example_nouns(manifest.description))
    if not manifest.agreement:
        warnings += _score_gap(run, manifest.float_scores, results["simulation"])
    data = {**manifest.description, **manifest.decision_rule}
    data |= {"notes": list(manifest.notes), "warnings": [*warnings, *manifest.warnings]}
    if manifest.kind == SampleData.kind:  # every summary has these three keys
        data |= {"nodes": data["samples"], "events": 0, "snapshots": data["steps"]}
    return {
        "name": run.path.resolve().name,
        "data": data,
        "classes": list(manifest.classes),
        "timeline": data.pop("timeline", None),
        "settings": manifest.settings,
        "versions": manifest.versions,
        "training": manifest.training,
        "float": manifest.float_scores,
        "arithmetic": run.network.arithmetic if run.is_converted else None,
        "chip_refusal": run.network.chip_refusal if run.is_converted else None,
        "agreement": manifest.agreement,
        "fidelity": manifest.fidelity,
        "update": manifest.update,
        **results,
        "estimate": whole_chip(run.result("estimate"), results["fit"]),
        "host_fed": host_fed(results["fit"]),
        "verify": run.verifications(),
    }


def summarise(run: Run) -> Summary:
    """Return the run's summary. A command that has not run has no key in it."""
    found = details(run)
    scores = *run.task.metrics, *run.task.other_scores, "nodes"
    noun, nouns = example_nouns(found["data"])
    summary = {
        "run": str(run.path),
        "data": _pick(found["data"], *DataSummary.__annotations__, nouns),
        "float": _pick(found["float"], *scores),
        "agreement": found["agreement"],
        "fidelity": found["fidelity"],
    }
    if training := found["training"]:
        best = training["best_epoch"]
        best_score = _pick(training["epochs"][best - 1], *(f"validation_{metric}" for metric in run.task.metrics))
        summary["training"] = {"epochs": len(training["epochs"]), "best_epoch": best} | best_score
    if simulation := found["simulation"]:
        circumstances = _pick(simulation, "nodes", "backend", "range_violations")
        rates = [layer["rate"] for layer in simulation["firing"]["layers"]]
        summary["integer"] = _pick(simulation["scores"], *scores) | circumstances
        summary |= _pick(simulation["scores"], "interval", "threshold")
        summary["firing"] = {"rate": simulation["firing"]["rate"], "by_layer": rates}
        summary["energy"] = _measured(simulation["energy"], *EnergySummary.__annotations__)
        summary["energy"][f"synaptic_ops_per_{noun}"] = summary["energy"]["synaptic_ops_per_node"]
        summary["attention"] = simulation["attention"]
    summary["arithmetic"] = found["arithmetic"]
    summary["estimate"] = found["estimate"]
    summary["host_fed"] = found["host_fed"]
    summary["comparison"] = found["comparison"]
    summary["search"] = _pick(found["search"], *SearchSummary.__annotations__)
    summary["update"] = found["update"]
    summary["import"] = found["import"]
    summary["export"] = found["export"]
    summary["verify"] = found["verify"]
    summary["fit"] = _pick(found["fit"], *FitSummary.__annotations__)
    summary["deploy"] = {name: found[name] for name in staging.DEPLOYMENTS if found[name]}
    return cast(Summary, {key: value for key, value in summary.items() if value})


def _silent_layers(simulation: Mapping[str, Any] | None, nouns: tuple[str, str]) -> list[str]:
    if not simulation:
        return []
    count = simulation["samples"]
    return [
        f"layer {layer['layer']} is silent: none of its neurons fires on the {count:,} simulated {nouns[count != 1]}, "
        "so it adds nothing to their answers"
        for layer in simulation["firing"]["layers"]
        if not layer["rate"]
    ]


def _score_gap(run: Run, real: Mapping[str, Any] | None, simulation: Mapping[str, Any] | None) -> list[str]:
    """Warn if rounding cost much, for a run that did not compare the two networks' answers."""
    if not real or not simulation or simulation["nodes"] != real["nodes"]:
        return []
    before = real[run.task.main_metric]
    after = simulation["scores"][run.task.main_metric]
    if before - after <= _GAP_WORTH_A_WARNING:
        return []
    return [
        f"the integer network scores {after:.2f} where the float model scored {before:.2f}; converting it anew with "
        "convert_model copes with outliers, or names the layer"
    ]


def _measured(found: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in _pick(found, *keys).items() if value is not None}


def _pick(found: Mapping[str, Any] | None, *keys: str) -> dict[str, Any]:
    if not found:
        return {}
    return {key: found[key] for key in keys if key in found}
