"""A run's measurements on a chip. Time on a chip is scarce, so none is lost, and one deployment runs at a time."""

import fcntl
import itertools
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.units import plural
from spikeloom.conversion.files import fingerprint
from spikeloom.reporting.tables import write_table
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.runs.outputs import has_header

_FOLDER = "loihi"


def new_log_file(run: Run) -> Path:
    return run.path / _FOLDER / time.strftime("lava-%Y%m%d-%H%M%S.log")


@contextmanager
def deploying(run: Run) -> Iterator[None]:
    """Lock the run against other deployments, after checking that the results can be stored."""
    table = run.path / staging.CHIP_PREDICTIONS
    if table.exists() and not has_header(run.task.header(run.data))(table):
        raise InputError(f"{table}: Spikeloom did not write this file, so it will not replace it; move it away")
    if not os.access(run.path, os.W_OK):
        raise InputError(f"{run.path}: is read-only, so the chip's results could not be stored; deploy a copy")
    folder = run.path / _FOLDER
    with staging.as_input_error(folder):
        folder.mkdir(exist_ok=True)
        lock = (folder / "lock").open("a")
    with lock:
        with staging.as_input_error(folder):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"{run.path}: another process is deploying it; wait, or deploy a copy") from error
        yield


def save_measurement(run: Run, result: dict[str, Any], table: pd.DataFrame, is_failure: bool, overwrite: bool) -> None:
    """Store a measurement. If there is an earlier one, archive whichever the report will not show."""
    result_file, table_file = staging.result_file(run.path, "loihi"), run.path / staging.CHIP_PREDICTIONS
    if not (overwrite or is_failure or run.is_largest("loihi", result)):
        archive = _new_archive(run)
        storage.save(archive / result_file.name, "result", {"network": fingerprint(run.network), "result": result})
        write_table(archive / table_file.name, table)
        run.hold_result("loihi", result)
        log.info("The report keeps the measurement on more %s. This one is in %s", plural(run.data.noun), archive)
        return
    with run.unchanged():
        earlier = [path for path in (result_file, table_file) if path.exists()]
        if earlier and not overwrite:
            archive = _new_archive(run)
            for path in earlier:
                with storage.replacing(archive / path.name) as scratch:
                    shutil.copy2(path, scratch)
            log.info("The earlier measurement is kept in %s", archive)
        write_table(table_file, table)
    run.save_result("loihi", result, is_failure=is_failure or overwrite)


def _new_archive(run: Run) -> Path:
    folders = (run.path / _FOLDER / f"measurement-{number}" for number in itertools.count(1))
    return next(folder for folder in folders if not os.path.lexists(folder))
