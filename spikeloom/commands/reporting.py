"""The `report` command, which writes a run's page and its figures."""

import json

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.commands.baselines import add_baselines
from spikeloom.commands.converting import open_converted
from spikeloom.commands.simulation import simulate_run
from spikeloom.reporting.page import render_page
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.summary import details, summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.training.models import MODELS, unused_options


def report(run: PathLike) -> Summary:
    """Write `report.html` and `report.json` in the run. It is simulated first if it never was.

    The quick baselines are scored too.
    """
    opened = Run(run)
    if not opened.checkpoint.refusal:
        opened = open_converted(run)
    page_file = opened.own_file(staging.REPORT_PAGE)
    data_file = opened.own_file(staging.REPORT_DATA)
    _ = opened.data  # a report would vouch for every file of the run
    found = details(opened)
    if opened.damaged_results:  # one of them may be a failed check
        raise InputError("\n".join(opened.damaged_results.values()))
    if not found["simulation"] and not opened.checkpoint.refusal:
        simulate_run(opened)
        found = details(opened)
    task = opened.task
    quick = [name for name, baseline in task.baselines.items() if baseline.is_quick and found["simulation"]]
    if unmet := [name for name in quick if name not in (found["comparison"] or {}).get("models", ())]:
        for name in unmet:
            try:
                add_baselines(opened, [name], opened.data)
            except InputError as error:  # one that is too large for this machine must not cost the report
                log.warning("Warning: %s is left out: %s", name, error)
        found = details(opened)
    if opened.manifest.training:
        unused = unused_options(MODELS[found["settings"]["model"]])
        found["settings"] = {name: value for name, value in found["settings"].items() if name not in unused}
    page = render_page(found, task.metrics, task.score_text, task.report_section)
    mark = {"kind": "report", "version": storage.FORMAT_VERSION}  # by which we know the file as ours
    with opened.unchanged():
        storage.write_text(data_file, json.dumps(mark | found, indent=1) + "\n")
        storage.write_text(page_file, page)
    summary = summarise(opened)
    summary["report"] = str(page_file)
    return summary
