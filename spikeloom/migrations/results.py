"""The results and reports of formats 1 to 5. What was not measured then becomes None."""

import re
from typing import Any

from spikeloom.base import storage

_REPORT_DATA = re.compile(rb'\{\n "name": [^\n]*\n "data": \{\n  "nodes":')


def upgrade_result(name: str, stored: storage.Stored, kind: str) -> dict[str, Any]:
    """Return a command's stored result with today's keys. `kind` is that of the run's data."""
    result = dict(stored.content["result"])
    if stored.version > 5:
        return result
    if name == "simulation":
        result["energy"] = {"feature_ops_per_node": None} | result["energy"]
    elif name == "comparison":
        result["models"] = {key: {"feature_ops_per_node": None} | row for key, row in result["models"].items()}
    elif name == "search":
        result["counts_features"] = not result["budget"]
    elif name == "fit":
        result.setdefault("ticks_per_cycle", None)
    elif name == "import":
        result = dict.fromkeys(("spike_error", "library_changed", "library_error", "library_step_error")) | result
    elif name in ("dry_run", "loihi"):
        result.setdefault("nodes", result["simulator"]["nodes"])
    if kind == "samples" and name == "fit":
        result["sample"] = "sample"
    if kind == "samples" and result.get("scores"):
        result["scores"] = {"accuracy": result["scores"]["micro_f1"]} | result["scores"]
    return result


def is_earlier_report(head: bytes) -> bool:
    """Check whether a file begins as report.json did before it named its kind."""
    return _REPORT_DATA.match(head) is not None
