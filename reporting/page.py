"""The HTML report: one file, with nothing to fetch and no script."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from spikeloom.base.units import energy_text, example_nouns, import_text, percent, plural, seconds_text, size_text
from spikeloom.reporting.activity import SATURATED_RATE
from spikeloom.reporting.energy import TABLES
from spikeloom.reporting.figures import draw_figures


def render_page(
    details: Mapping[str, Any], metrics: Mapping[str, str], score_text: Callable[[float], str], section: Path | None
) -> str:
    """Render the page. `metrics`, `score_text` and `section` are the task's score titles, format and template."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spikeloom.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"n": "{:,.0f}".format, "percent": percent, "energy": energy_text, "seconds": seconds_text}
    environment.filters |= {"score": score_text, "plural": plural, "size": size_text, "import_text": import_text}
    environment.globals["table"] = vars(environment.get_template("table.html").module)["table"]
    metric, title = next(iter(metrics.items()))
    noun, nouns = example_nouns(details["data"])
    return environment.get_template("report.html").render(
        details,
        figures=draw_figures(details, metric, title),
        tables=TABLES,
        saturated_rate=SATURATED_RATE,
        metrics=metrics,
        metric=metric,
        imported=details["import"],
        noun=noun,
        nouns=nouns,
        is_stream=details["data"]["kind"] == "events",
        is_graph=details["data"]["kind"] == "snapshots",
        task_section=environment.from_string(section.read_text(encoding="utf-8")) if section else None,
    )
