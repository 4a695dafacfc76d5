"""The `report` command, which writes a run's page and its figures."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.commands.baselines import add_baselines
from spikeloom.commands.converting import open_converted
from spikeloom.commands.simulation import simulate_run
from spikeloom.reporting.neurobench import neurobench_figures
from spikeloom.reporting.page import render_report
from spikeloom.reporting.speed import compare_speed, time_computer
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.summary import details, summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.training.models import MODELS, unused_options


def report(run: PathLike) -> Summary:
    """Write `report.html`, `report.json` and `report-tables/` in the run. It is simulated first if it never was.

    The quick baselines are scored too, and the native engine is timed.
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
    found |= _costs(opened, found)
    page, tables = render_report(found, task.metrics, task.score_text, task.report_section)
    mark = {"kind": "report", "version": storage.FORMAT_VERSION}  # by which we know the file as ours
    with opened.unchanged():
        with staging.as_input_error(opened.path):
            for earlier in staging.report_tables(opened.path):
                earlier.unlink()
        found["tables"] = {name: staging.table_digest(text.encode()) for name, text in tables.items()}
        storage.write_text(data_file, json.dumps(mark | found, indent=1) + "\n")
        storage.write_text(page_file, page)
        _write_tables(opened.path / staging.REPORT_TABLES, tables)
    summary = summarise(opened)
    summary["report"] = str(page_file)
    return summary


def _costs(run: Run, found: Mapping[str, Any]) -> dict[str, Any]:
    """Return the figures that each report measures anew, as a run may have come from another computer."""
    if not (simulation := found["simulation"]):
        return {"speed": None, "neurobench": None}
    source, nodes = run.data.whole, run.test_nodes(simulation["nodes"])
    speed = compare_speed(time_computer(run.network, source, run.data.split.test), found)
    log.info("%s", speed["verdict"])
    return {"speed": speed, "neurobench": neurobench_figures(run.network, run.checkpoint, simulation, source, nodes)}


def _write_tables(folder: Path, tables: Mapping[str, str]) -> None:
    """Write the tables, once the last report's are gone. What has their names then is the user's."""
    for name, text in tables.items():
        if os.path.lexists(folder / name):
            log.warning("Warning: %s is not as Spikeloom wrote it, so it is left as it is; move it away", folder / name)
        else:
            storage.write_text(folder / name, text)
