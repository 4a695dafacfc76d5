"""The HTML report: one file, with nothing to fetch and no script. Its tables also come as CSV."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from spikeloom.base.units import energy_text, example_nouns, import_text, percent, plural, seconds_text, size_text
from spikeloom.reporting.activity import SATURATED_RATE
from spikeloom.reporting.energy import TABLES
from spikeloom.reporting.figures import draw_figures
from spikeloom.reporting.sheets import csv_tables


class Rendered(NamedTuple):
    """The `page`, and the CSV text of each of its `tables` by the name of its file."""

    page: str
    tables: dict[str, str]


def render_report(
    details: Mapping[str, Any], metrics: Mapping[str, str], score_text: Callable[[float], str], section: Path | None
) -> Rendered:
    """Render the report. `metrics`, `score_text` and `section` are the task's score titles, format and template.

    The tables come from a second rendering with bare numbers, so those of any task's template are among them.
    """
    metric, title = next(iter(metrics.items()))
    noun, nouns = example_nouns(details["data"])
    context = {
        **details,
        "figures": draw_figures(details, metric, title),
        "tables": TABLES,
        "saturated_rate": SATURATED_RATE,
        "metrics": metrics,
        "metric": metric,
        "imported": details["import"],
        "noun": noun,
        "nouns": nouns,
        "is_stream": details["data"]["kind"] == "events",
        "is_graph": details["data"]["kind"] == "snapshots",
    }
    readable = {"n": "{:,.0f}".format, "number": "{:,}".format, "percent": percent, "score": score_text}
    page = _render(context, section, readable | {"energy": energy_text, "seconds": seconds_text})
    units = {"energy": lambda pj: f"{_bare(pj * 1e-12)} J", "seconds": lambda seconds: f"{_bare(seconds)} s"}
    return Rendered(page, csv_tables(_render(context, section, dict.fromkeys(readable, _bare) | units)))


def _bare(value: float, decimals: int | None = None) -> str:
    """Write a number for a spreadsheet, whatever `decimals` the page shows of it."""
    return np.format_float_positional(float(value), precision=12, fractional=False, trim="-")


def _render(context: Mapping[str, Any], section: Path | None, formats: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spikeloom.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {**formats, "plural": plural, "size": size_text, "import_text": import_text}
    environment.globals["table"] = vars(environment.get_template("table.html").module)["table"]
    task_section = environment.from_string(section.read_text(encoding="utf-8")) if section else None
    return environment.get_template("report.html").render(context, task_section=task_section)
