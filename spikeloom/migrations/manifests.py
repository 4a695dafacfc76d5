"""Manifests, unfinished trainings and search journals of formats 1 to 5."""

from collections.abc import Mapping
from typing import Any

from spikeloom.base.progress import log
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.migrations.data import upgrade_timeline
from spikeloom.migrations.reading import upgrade_schema, with_stored_columns

_ARITHMETIC_NOTE = "this run began in the simulator's arithmetic; training goes on in the chip's"

_REMOVED_OPTIONS = "arithmetic", "precision"
_DECISIONS = "metric", "class_weights", "positive_class", "calibration", "thresholds"
_MESSAGES = "notes", "warnings"
# What earlier formats did, as ordinary settings. Each entry holds for the rules before that format.
_SETTINGS_BEFORE: dict[int, dict[str, Any]] = {
    2: {"scale_by_snapshot": False},
    4: {
        "default_features": "diffusion",
        "only_own_features": True,
        "class_weights": "none",
        "metric": "micro_f1",
        "skewed_validation_ratio": None,
    },
    6: {"align_features": False, "label_input": "none"},
}


def upgrade_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a run's manifest in today's layout. Earlier ones kept figures, decisions and messages in one dict."""
    if "kind" in stored:
        return stored
    figures = dict(stored["data"])
    messages = {name: figures.pop(name) for name in _MESSAGES}
    decision_rule = {name: figures.pop(name) for name in _DECISIONS if name in figures}
    kind, noun, task = _kind_of(stored)
    schema = upgrade_schema(stored, _rules(stored))
    figures.pop("column_positions", None)
    figures = {"kind": kind, "example": noun} | figures
    settings = with_stored_columns({"task": task} | stored["settings"], schema)
    if kind == "snapshots":
        figures = {**figures, "timeline": upgrade_timeline(stored["timeline"])}
        figures.setdefault("feature_ops_by_snapshot", None)
    elif kind == "samples":
        messages["warnings"] = [text.replace("test node", "test sample") for text in messages["warnings"]]
        del figures["events"]
        figures["samples"], figures["steps"] = figures.pop("nodes"), figures.pop("snapshots")
    return {name: stored[name] for name in ("classes", "training", "versions", "files")} | {
        "kind": kind,
        "settings": _upgrade_settings(settings, _rules(stored)),
        "schema": schema,
        "decision_rule": decision_rule,
        "description": figures,
        **messages,
        "sets_ratio": stored.get("sets_ratio", False),
        "data_checksum": stored.get("data_checksum"),
        "float_scores": _float_scores(stored["float"], kind),
        "agreement": stored.get("agreement"),
        "update": stored.get("update"),
    }


def upgrade_start(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the record of an unfinished training in today's layout."""
    if "schema" in stored:
        return stored
    settings = {"task": "nodes"} | stored["settings"]
    if settings.get("arithmetic", "simulator") == "simulator" and not settings["float_only"]:
        log.info("Note: %s", _ARITHMETIC_NOTE)
    kept = {name: stored[name] for name in ("sets_ratio", "data_checksum")}
    schema = upgrade_schema(stored, _rules(stored))
    return kept | {
        "settings": _upgrade_settings(with_stored_columns(settings, schema), _rules(stored)),
        "schema": schema,
    }


def upgrade_search(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a search's journal in today's layout."""
    if "space" in stored:
        return stored
    journal = dict(stored)
    journal["space"] = journal.pop("dials")
    journal["given"] = _upgrade_settings(stored["given"], journal.pop("rules", 4))
    return journal


def note_change_of_arithmetic(checkpoint: Checkpoint) -> None:
    """Tell the user if training on from this checkpoint leaves the simulator's arithmetic."""
    if not checkpoint.refusal and checkpoint.quantize().arithmetic == "simulator":
        log.info("Note: %s", _ARITHMETIC_NOTE)


def _kind_of(manifest: Mapping[str, Any]) -> tuple[str, str, str]:
    """Return the kind of data, its noun, and the task if none was stored."""
    if "periods" in manifest["data"]:
        return "events", "query", "links"
    if manifest["timeline"] is None:
        return "samples", "sample", "sequences"
    return "snapshots", "node", "nodes"


def _rules(stored: Mapping[str, Any]) -> int:
    """Return the format in which the rules that prepared the data had last changed."""
    return int((stored.get("conventions") or {}).get("version", 1))


def _upgrade_settings(stored: Mapping[str, Any], rules: int) -> dict[str, Any]:
    """Drop the options that are gone, and write down what the rules of that format did to a graph."""
    settings = {name: value for name, value in stored.items() if name not in _REMOVED_OPTIONS}
    for first, earlier in _SETTINGS_BEFORE.items():
        if rules < first and settings.get("task") not in ("links", "events", "sequences"):
            settings |= earlier
    if rules < 6 and settings.get("task") in ("links", "events"):
        settings |= {"extended_histories": False} | ({"outcome_delay": 0.0} if settings.get("outcomes") else {})
    return settings


def _float_scores(scores: dict[str, Any] | None, kind: str) -> dict[str, Any] | None:
    return {"accuracy": scores["micro_f1"]} | scores if scores and kind == "samples" else scores
