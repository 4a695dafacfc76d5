"""`report`."""

import json

from spikeloom.base import storage
from spikeloom.reporting.page import render_page
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.summary import details, summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.steps.converting import open_converted
from spikeloom.steps.simulation import simulate_run


def report(run: PathLike) -> Summary:
    """Write `report.html` and `report.json` in the run. It is simulated first if it never was."""
    opened = Run(run)
    if not opened.checkpoint.refusal:
        opened = open_converted(run)
        _ = opened.network  # a report on a damaged network would vouch for it
        if not opened.result("simulation"):
            simulate_run(opened)
    found = details(opened)
    task = opened.task
    page = render_page(found, task.metrics, task.score_text, task.report_section)
    storage.write_text(opened.path / staging.REPORT_DATA, json.dumps(found, indent=1) + "\n")
    storage.write_text(opened.path / staging.REPORT_PAGE, page)
    summary = summarise(opened)
    summary["report"] = str(opened.path / staging.REPORT_PAGE)
    return summary
