"""Summaries as lines of text."""

from collections.abc import Iterator, Mapping
from typing import Any

from spikeloom.base.units import (
    energy_text,
    example_nouns,
    flags_text,
    import_text,
    percent,
    plural,
    seconds_text,
    size_text,
)

_LISTED = 12
_NOT_SCORES = {
    *("nodes", "backend", "range_violations", "interval", "threshold"),
    *("title", "parameters", "training_seconds", "synaptic_ops_per_node", "feature_ops_per_node"),
    "estimated_int8_pj_per_node",
}
_TITLES = {
    "average_precision": "AP",
    "auc": "AUC",
    "mrr": "MRR",
    "historical_average_precision": "historical AP",
    "new_node_average_precision": "new nodes' AP",
}
_DEPLOYMENTS = {"dry_run": "Dry run", "dry_run_fallback": "Fallback", "loihi": "Loihi 2"}


def _line(title: str, text: str) -> str:
    return f"{title:<10} {text}"


def _scores(figures: Mapping[str, Any]) -> dict[str, float]:
    """The task's scores, by title."""
    scores = {key: value for key, value in figures.items() if key not in _NOT_SCORES}
    return {_TITLES.get(key, key.replace("_f1", "-F1").replace("_", " ")): value for key, value in scores.items()}


def _listed(figures: Mapping[str, Any]) -> str:
    return ", ".join(f"{title} {value:.4f}" for title, value in _scores(figures).items())


def _trust_lines(found: Mapping[str, Any]) -> Iterator[str]:
    if interval := found.get("interval"):
        yield _line("Interval", "the first score lies between {:.4f} and {:.4f} (95%)".format(*interval))
    if threshold := found.get("threshold"):
        text = (
            "{positive_class!r} from a probability of {probability:.3g}: precision {precision:.3f}, recall {recall:.3f}"
        )
        yield _line("Threshold", text.format(**threshold))


def summary_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    noun, nouns = example_nouns(summary["data"])
    yield from (_line("Warning", warning) for warning in summary["data"].get("warnings", ()))
    yield _line("Data", size_text(summary["data"]))
    for kind in "float", "integer":
        if _scores(summary.get(kind, {})):
            yield _line(kind.title(), f"{_listed(summary[kind])} on {summary[kind]['nodes']:,} test {nouns}")
    yield from _trust_lines(summary)
    if agreement := summary.get("agreement"):
        text = "float and integer answer differently on {changed:,} of {nodes:,} {nouns}"
        yield _line("Agreement", text.format(**agreement, nouns=nouns))
    if "integer" in summary:
        yield _line("Range", "{range_violations:,} currents out of range".format(**summary["integer"]))
        yield _line("Firing", f"{percent(summary['firing']['rate'])} of neuron steps")
        yield from _work_lines(summary["energy"], noun)
    for number, layer in enumerate(summary.get("attention", {}).get("layers", ()), 1):
        zero, removed = percent(layer["zero_share"]), percent(layer["removed_in_every_head"])
        dead = f"; dead heads: {layer['dead_heads']} of {len(layer['by_head'])}" if layer["dead_heads"] else ""
        yield _line("Attention", f"layer {number}: {zero} of weights are zero; {removed} of edges in every head{dead}")
    for backend, check in summary.get("verify", {}).items():
        yield _line("Verify", f"{backend}: {_differences(check, noun)}")
    if fit := summary.get("fit"):
        yield _line("Fit", _fit_text(fit))
    if estimate := summary.get("estimate"):
        yield from _estimate_lines(estimate, summary.get("host_fed"), noun)
    yield from _deployment_lines(summary.get("deploy", {}), noun)
    if comparison := summary.get("comparison"):
        yield from _comparison_lines(comparison)
    if search := summary.get("search"):
        scores = "the chosen one has {validation_score:.4f}, and the best {best_validation_score:.4f}".format(**search)
        yield _line("Search", f"{search['trials']:,} trials; on validation data {scores}")
        yield _line("Options", flags_text(search["options"]))
    if imported := summary.get("import"):
        yield _line("Import", import_text(imported))
    if "run" in summary:
        yield _line("Report", summary["report"]) if "report" in summary else _line("Run", summary["run"])


def prediction_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """The rest of the summary is about the run's own graph, and says nothing of this one."""
    yield from (_line("Warning", f"about the run: {warning}") for warning in summary["data"]["warnings"])
    counts = summary["predict"]
    events = f"{counts['events']:,} events among " if "events" in counts else ""
    text = "{nodes:,} nodes, {new_nodes:,} of them new; {range_violations:,} currents out of range"
    yield _line("Predicted", events + text.format(**counts))
    if scores := counts.get("scores"):
        yield _line("Scores", f"{_listed(scores)} on {scores['nodes']:,} labelled nodes")
        yield from _trust_lines(scores)
    yield _line("Run", summary["run"])


def stream_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    counts = summary["stream"]
    text = "{answered:,} events: {repeated:,} repeated, {late:,} late; {malformed:,} malformed lines"
    yield _line("Answered", text.format(**counts))
    yield _line("Range", "{range_violations:,} currents out of range".format(**counts))
    yield _line("State", "{nodes:,} nodes after {events:,} events".format(**counts) + f", up to {counts['time']}")


def _work_lines(energy: Mapping[str, Any], noun: str) -> Iterator[str]:
    operations = energy["synaptic_ops_per_node"]
    graded = percent(energy["work_per_node"]["graded"] / max(operations, 1e-9), 0)
    yield _line("Work", f"{operations:,.0f} synaptic operations per {noun}, {graded} graded")
    if features := energy.get("feature_ops_per_node"):
        yield _line("Features", f"{features:,.0f} multiply-adds per node besides, to build them (calculated)")
    estimate = energy_text(energy["estimated_pj_per_node"]["loihi1"])
    yield _line("Energy", f"{estimate} per {noun} for the network, estimated with Loihi 1's constants")


def _fit_text(fit: Mapping[str, Any]) -> str:
    if not fit["fits"]:
        return f"does not fit: {fit['problem']}"
    sample, on_a_chip = fit["sample"], fit["trees_per_chip"]
    cores = "1 core" if fit["cores"] == 1 else f"{fit['cores']:,} cores"
    return (
        f"{cores} for one {sample}, {on_a_chip:,} {sample if on_a_chip == 1 else plural(sample)} on a chip (estimated)"
    )


def _estimate_lines(estimate: Mapping[str, Any], host_fed: Mapping[str, Any] | None, noun: str) -> Iterator[str]:
    yield _line("Verify", f"{estimate['backend']}: {_differences(estimate['check'], noun)}")
    total, dynamic = (energy_text(estimate[f"{kind}_joules_per_node"] * 1e12) for kind in ("total", "dynamic"))
    rate = f"{plural(noun)} a second"
    speed = f"latency {seconds_text(estimate['latency_seconds'])}, {estimate['nodes_per_second']:,.0f} {rate}"
    source = f"estimated by {estimate['backend']} for {estimate['chip']}"
    yield _line("On chip", f"{speed}, {total} per {noun} with idle power and {dynamic} without ({source})")
    if host_fed:
        energy = energy_text(host_fed["joules_per_node"] * 1e12)
        yield _line(
            "Host-fed", f"{host_fed['nodes_per_second']:,.0f} {rate}, {energy} per {noun} (estimated for Loihi 2)"
        )


def _comparison_lines(comparison: Mapping[str, Any]) -> Iterator[str]:
    own = next(iter(comparison["models"].values()))
    metrics = list(_scores(own))[:3]
    layout = ("{:<24}" + "{:>9}" * len(metrics) + "{:>12}{:>10}{:>12}{:>14}{:>24}").format
    costs = "parameters", "training", "operations", "for features", "int8 energy (estimated)"
    yield _line("Compare", layout("", *metrics, *costs))
    for row in comparison["models"].values():
        scores = (f"{_scores(row)[metric]:.4f}" for metric in metrics)
        seconds = "unknown" if row["training_seconds"] is None else seconds_text(row["training_seconds"])
        counts = f"{row['parameters']:,}", seconds, f"{row['synaptic_ops_per_node']:,.0f}"
        features = f"{row['feature_ops_per_node']:,.0f}" if "feature_ops_per_node" in row else "not counted"
        energy = energy_text(row["estimated_int8_pj_per_node"])
        yield _line("", layout(row["title"], *scores, *counts, features, energy))
    if comparison["more_accurate"]:
        yield _line("", f"{own['title']} loses to: {', '.join(comparison['more_accurate'])}")


def _differences(check: Mapping[str, Any], noun: str) -> str:
    return "{mismatches:,} spikes differ, of {spikes:,} on {nodes:,} {nouns}".format(**check, nouns=plural(noun))


def _deployment_lines(deployments: Mapping[str, Any], noun: str) -> Iterator[str]:
    checks = {_DEPLOYMENTS[name]: found["simulator"] for name, found in deployments.items()}
    if deployments:
        checks["Rounding"] = max((found["rounding"] for found in deployments.values()), key=lambda c: c["nodes"])
    for title, check in checks.items():
        emulated = " (the chip's apparent rule, emulated)" if title == "Rounding" else ""
        changed = f"changed predictions: {check['changed_predictions']:,}"
        yield _line(title, f"{_differences(check, noun)}; {changed}{emulated}")
    on_chip = deployments.get("loihi", {})
    if layers := on_chip.get("layers"):
        yield _line("Layers", f"{_differences(layers, noun)}, with every layer read from the chip")
    for title, key in ("with the input held on the chip", "measured_held"), ("fed from the host", "measured"):
        if measured := on_chip.get(key):
            joules, seconds = measured["total_joules_per_node"], measured["seconds_per_node"]
            energy = "no power reading" if joules is None else energy_text(joules * 1e12)
            time = "no time" if seconds is None else seconds_text(seconds)
            yield _line("Measured", f"{energy} and {time} per {noun}, {title}")


def data_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    data = summary["data"]
    yield _line("Data", size_text(data))
    if "snapshots" in data:
        yield _line("Snapshots", data["snapshot_rule"])
        yield _line("Events", _some(dict(zip(data["snapshot_names"], data["events_by_snapshot"], strict=True))))
    for name, period in data.get("periods", {}).items():
        yield _line(name.title(), "{events:,} events, from {first} to {last}".format(**period))
    yield _line("Classes", _some(data["class_sizes"]) or "none")
    yield _line("Features", data["features"] or "none given, so they will be computed")
    yield from (_line("Note", note) for note in data["notes"])
    yield from (_line("Warning", warning) for warning in data["warnings"])


def _some(counts: Mapping[str, int]) -> str:
    items = [f"{name} ({count:,})" for name, count in counts.items()]
    return ", ".join(items if len(items) <= _LISTED else [*items[: _LISTED // 2], "...", *items[-_LISTED // 2 :]])


def doctor_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for name, status in (summary["backends"] | summary["extras"]).items():
        present = "works" if name in summary["backends"] and name != "loihi" else "installed"
        yield _line(name, present if status["available"] else f"not available: {status['remedy']}")
    for name, probe in summary.get("chip", {}).items():
        yield _line(name, f"{'holds' if probe['holds'] else 'DOES NOT HOLD'}: {probe['assumption']}")
        if not probe["holds"]:
            yield _line("", f"{probe['found']}. {probe['remedy']}")
