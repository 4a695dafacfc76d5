"""Formats summaries as lines of text."""

from collections.abc import Iterator, Mapping
from typing import Any

from spikeloom.base.units import energy_text, example_nouns, flags_text, import_text, percent, seconds_text, size_text
from spikeloom.cli.chip_text import deployment_lines, estimate_lines, fit_text
from spikeloom.cli.lines import differences, line

_LISTED = 12
_NOT_SCORES = {
    *("nodes", "backend", "range_violations", "interval", "threshold"),
    *("title", "parameters", "training_seconds", "synaptic_ops_per_node", "feature_ops_per_node"),
    "estimated_int8_pj_per_node",
}
_PREDICTED = {
    "snapshots": "{nodes:,} nodes, {new_nodes:,} of them new",
    "events": "{events:,} events among {nodes:,} nodes, {new_nodes:,} of them new",
    "samples": "{nodes:,} samples of {steps:,} steps",
}
_TITLES = {
    "average_precision": "AP",
    "auc": "AUC",
    "mrr": "MRR",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "rmse_of_mean": "the mean's RMSE",
    "mae_of_mean": "the mean's MAE",
    "historical_average_precision": "historical AP",
    "new_node_average_precision": "new nodes' AP",
}


def _scores(figures: Mapping[str, Any]) -> dict[str, float]:
    """Return the task's scores, by title."""
    scores = {key: value for key, value in figures.items() if key not in _NOT_SCORES}
    if "accuracy" in scores:
        scores.pop("micro_f1", None)  # the same number
    return {_title(key): value for key, value in scores.items()}


def _title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_f1", "-F1").replace("_", " "))


def _listed(figures: Mapping[str, Any]) -> str:
    return ", ".join(f"{title} {value:.4f}" for title, value in _scores(figures).items())


def _interval_and_threshold_lines(found: Mapping[str, Any]) -> Iterator[str]:
    if interval := found.get("interval"):
        yield line("Interval", "the first score lies between {:.4f} and {:.4f} (95%)".format(*interval))
    if threshold := found.get("threshold"):
        text = (
            "{positive_class!r} from a probability of {probability:.3g}: precision {precision:.3f}, recall {recall:.3f}"
        )
        yield line("Threshold", text.format(**threshold))


def summary_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Format a run's summary, with a line for each result that it has."""
    noun, nouns = example_nouns(summary["data"])
    yield from (line("Warning", warning) for warning in summary["data"].get("warnings", ()))
    yield line("Data", size_text(summary["data"]))
    if summary["data"].get("label_input"):
        yield line("Labels", "the known ones are an input, so set this score beside methods that read them too")
    for kind in "float", "integer":
        if _scores(summary.get(kind, {})):
            yield line(kind.title(), f"{_listed(summary[kind])} on {summary[kind]['nodes']:,} test {nouns}")
    yield from _interval_and_threshold_lines(summary)
    if agreement := summary.get("agreement"):
        text = "float and integer answer differently on {changed:,} of {nodes:,} {nouns}"
        yield line("Agreement", text.format(**agreement, nouns=nouns))
    if fidelity := summary.get("fidelity"):
        errors = ", ".join(f"{percent(row['count_error'])} in layer {row['layer']}" for row in fidelity["layers"])
        scored = "; it trained with its rounding, so the integer network counts" * fidelity["trained_quantized"]
        yield line("Fidelity", f"float and integer spike counts differ by {errors}{scored}")
    if "integer" in summary:
        yield line("Range", "{range_violations:,} currents out of range".format(**summary["integer"]))
        yield line("Firing", f"{percent(summary['firing']['rate'])} of neuron steps")
        yield from _work_lines(summary["energy"], noun)
    for number, layer in enumerate(summary.get("attention", {}).get("layers", ()), 1):
        zero, removed = percent(layer["zero_share"]), percent(layer["removed_in_every_head"])
        dead = f"; dead heads: {layer['dead_heads']} of {len(layer['by_head'])}" if layer["dead_heads"] else ""
        yield line("Attention", f"layer {number}: {zero} of weights are zero; {removed} of edges in every head{dead}")
    for backend, check in summary.get("verify", {}).items():
        yield line("Verify", f"{backend}: {differences(check, noun)}")
    if fit := summary.get("fit"):
        yield line("Fit", fit_text(fit))
    if export := summary.get("export"):
        text = "{flash_bytes:,} bytes of constants and {memory_bytes:,} of state; {additions:,.0f} additions and "
        yield line("As C", (text + "{neuron_updates:,} neuron updates per {noun}").format(**export, noun=noun))
    if estimate := summary.get("estimate"):
        yield from estimate_lines(estimate, summary.get("host_fed"), noun)
    yield from deployment_lines(summary.get("deploy", {}), noun)
    if comparison := summary.get("comparison"):
        yield from _comparison_lines(comparison)
    if search := summary.get("search"):
        scores = "the chosen one has {validation_score:.4f}, and the best {best_validation_score:.4f}".format(**search)
        yield line("Search", f"{search['trials']:,} trials; on validation data {scores}")
        yield line("Options", flags_text(search["options"]))
    if update := summary.get("update"):
        text = "from {before:.4f} to {after:.4f} on the same {nodes:,} validation {nouns}".format(**update, nouns=nouns)
        yield line("Update", f"{_title(update['metric'])} went {text}")
    if imported := summary.get("import"):
        yield line("Import", import_text(imported))
    if "run" in summary:
        yield line("Report", summary["report"]) if "report" in summary else line("Run", summary["run"])


def forget_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    yield line("Forgot", "{nodes:,} of the state's nodes".format(**summary["forget"]))


def prediction_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Format the result of `predict`, leaving out the run's scores on its own data."""
    yield from (line("Warning", f"about the run: {warning}") for warning in summary["data"]["warnings"])
    counts = summary["predict"]
    sizes = _PREDICTED.get(summary["data"]["kind"], "{nodes:,} {nouns}")
    text = sizes + "; {range_violations:,} currents out of range"
    yield line("Predicted", text.format(**counts, nouns=example_nouns(summary["data"])[1]))
    if counts.get("clipped"):
        yield line("Cut off", "{clipped:,} input values beyond the input's scale".format(**counts))
    if scores := counts.get("scores"):
        yield line("Scores", f"{_listed(scores)} on {scores['nodes']:,} labelled {example_nouns(summary['data'])[1]}")
        yield from _interval_and_threshold_lines(scores)
    yield line("Run", summary["run"])


def stream_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Format the counts that `stream` returns."""
    counts = summary["stream"]
    text = "{answered:,} events: {repeated:,} repeated, {late:,} late, {ahead:,} ahead, {out_of_order:,} out of order; "
    text += "{malformed:,} malformed lines" + (", {incomplete:,} incomplete" if counts["incomplete"] else "")
    yield line("Answered", text.format(**counts))
    if counts["outcomes"]:
        yield line("Outcomes", "{outcomes:,} attached to earlier events".format(**counts))
    if counts["waiting"]:
        yield line("Waiting", "1 unfinished line, which the next call answers once it has its line end")
    yield line("Range", "{range_violations:,} currents out of range".format(**counts))
    yield line("State", "{nodes:,} nodes after {events:,} events, up to {time}".format(**counts))


def _work_lines(energy: Mapping[str, Any], noun: str) -> Iterator[str]:
    operations = energy["synaptic_ops_per_node"]
    graded = percent(energy["work_per_node"]["graded"] / max(operations, 1e-9), 0)
    yield line("Work", f"{operations:,.0f} synaptic operations per {noun}, {graded} graded")
    if features := energy.get("feature_ops_per_node"):
        yield line("Features", f"{features:,.0f} multiply-adds per {noun} besides, to build them (calculated)")
    estimate = energy_text(energy["estimated_pj_per_node"]["loihi1"])
    yield line("Energy", f"{estimate} per {noun} for the network, estimated with Loihi 1's constants")


def _comparison_lines(comparison: Mapping[str, Any]) -> Iterator[str]:
    own = next(iter(comparison["models"].values()))
    metrics = list(_scores(own))[:3]
    layout = ("{:<24}" + "{:>9}" * len(metrics) + "{:>12}{:>10}{:>12}{:>14}{:>24}").format
    costs = "parameters", "training", "operations", "for features", "int8 energy (estimated)"
    yield line("Compare", layout("", *metrics, *costs))
    for row in comparison["models"].values():
        scores = (f"{_scores(row)[metric]:.4f}" for metric in metrics)
        seconds = "unknown" if row["training_seconds"] is None else seconds_text(row["training_seconds"])
        counts = f"{row['parameters']:,}", seconds, f"{row['synaptic_ops_per_node']:,.0f}"
        features = f"{row['feature_ops_per_node']:,.0f}" if row["feature_ops_per_node"] is not None else "not counted"
        energy = energy_text(row["estimated_int8_pj_per_node"])
        yield line("", layout(row["title"], *scores, *counts, features, energy))
    if comparison["more_accurate"]:
        yield line("", f"{own['title']} loses to: {', '.join(comparison['more_accurate'])}")


def data_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Format what `inspect` found."""
    data = summary["data"]
    yield line("Data", size_text(data))
    if "schema" in data:
        yield line("Schema", _schema_text(data["schema"]))
    if data["kind"] == "snapshots":
        yield line("Snapshots", data["snapshot_rule"])
        yield line("Events", _abridged(dict(zip(data["snapshot_names"], data["events_by_snapshot"], strict=True))))
    if data["kind"] == "events":
        for name, period in data["periods"].items():
            yield line(name.title(), "{events:,} events, from {first} to {last}".format(**period))
    yield line("Classes", _abridged(data["class_sizes"]) or "none")
    yield line("Features", data["features"] or "none given, so they will be computed")
    yield from (line("Note", note) for note in data["notes"])
    yield from (line("Warning", warning) for warning in data["warnings"])


def _schema_text(schema: Mapping[str, Any]) -> str:
    def title(column: str | int) -> str:
        return repr(column) if isinstance(column, str) else f"column {column}"

    roles = ", ".join(f"{role.replace('_', ' ')} {title(column)}" for role, column in schema["columns"].items())
    details = {
        f"values {', '.join(map(title, schema['values']))}": schema["values"],
        "no header": not schema["header"],
        f"separator {schema['separator']!r}": schema["separator"],
        f"decimal mark {schema['decimal']!r}": schema["decimal"],
        f"times are {schema['time_kind']}s": schema["time_kind"] != "none",
        f"date order {schema['date_order']}": schema["date_order"],
    }
    return "; ".join([roles, *(text for text, applies in details.items() if applies)])


def _abridged(counts: Mapping[str, int]) -> str:
    items = [f"{name} ({count:,})" for name, count in counts.items()]
    return ", ".join(items if len(items) <= _LISTED else [*items[: _LISTED // 2], "...", *items[-_LISTED // 2 :]])
