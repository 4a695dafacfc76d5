"""The HTML report: one file, with nothing to fetch and no script."""

from collections.abc import Mapping
from typing import Any

import jinja2

from spikeloom.reporting.activity import SATURATED_RATE
from spikeloom.reporting.energy import TABLES
from spikeloom.reporting.figures import draw_figures
from spikeloom.reporting.units import energy_text, percent, seconds_text


def render_page(details: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spikeloom.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"n": "{:,.0f}".format, "percent": percent, "energy": energy_text, "seconds": seconds_text}
    template = environment.get_template("report.html")
    return template.render(details, figures=draw_figures(details), tables=TABLES, saturated_rate=SATURATED_RATE)
