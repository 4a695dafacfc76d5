"""The names of a run's files, and how a new run takes the place of an old one.

A run is built in `.training`. Once whole, that is renamed `.finished` and its files are moved up. Whoever opens
the run next completes a move that was cut short, so a kill leaves the old run or the new one, never a mixture.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.runs.outputs import is_same_file
from spikeloom.runs.ownership import LOCK, is_foreign, is_stored, is_work_folder, remove_work_folder

MANIFEST, GRAPH, FEATURES = "run.json", "graph.safetensors", "features.safetensors"
CHECKPOINT, NETWORK = "checkpoint.safetensors", "network.safetensors"
REPORT_PAGE, REPORT_DATA, CHIP_PREDICTIONS = "report.html", "report.json", "loihi-predictions.csv"
REPORT_TABLES = "report-tables"
STARTED, STATE, SEARCH = "start.json", "state.safetensors", "search.json"
DEPLOYMENTS = "dry_run", "loihi"

TRAINED = GRAPH, FEATURES, CHECKPOINT, MANIFEST

_RESULTS = "fit", "simulation", "comparison", "estimate", "search", "import", "export", *DEPLOYMENTS
_TRAINING, _FINISHED, _SPILL, _SEARCHING = ".training", ".finished", ".features", ".searching"


def result_file(out: Path, name: str) -> Path:
    return out / "results" / f"{name}.json"


def verified_backends(out: Path) -> list[str]:
    """Return the names of the back ends that have left a result."""
    return sorted(path.stem.removeprefix("verify-") for path in out.glob("results/verify-*.json") if is_stored(path))


def chip_jobs(out: Path) -> list[Path]:
    """Return the finished jobs of a deployment that has not ended."""
    return [path for path in out.glob("results/loihi-job-*.safetensors") if is_stored(path)]


def table_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def report_tables(out: Path) -> list[Path]:
    """Return the tables that the last report wrote. A CSV file has no room for a mark, so report.json has digests."""
    if not is_stored(out / REPORT_DATA):
        return []
    listed = (out / REPORT_DATA).read_bytes()
    files = (path for path in (out / REPORT_TABLES).glob("*.csv") if path.is_file())
    return [path for path in files if f'"{path.name}": "{table_digest(path.read_bytes())}"'.encode() in listed]


def derived_files(out: Path) -> list[Path]:
    """Return the files that the commands after training may have written."""
    results = [*_RESULTS, *(f"verify-{backend}" for backend in verified_backends(out))]
    others = NETWORK, REPORT_PAGE, REPORT_DATA, CHIP_PREDICTIONS, SEARCH
    named = [out / name for name in others] + [result_file(out, name) for name in results]
    return named + chip_jobs(out) + report_tables(out)


def run_files(out: Path) -> list[Path]:
    return [out / name for name in TRAINED] + derived_files(out)


def is_finished(out: Path) -> bool:
    return (out / MANIFEST).exists()


def unfinished(out: Path) -> Path | None:
    """Return the record of a training that was begun in `out` and has not ended."""
    started = out / _TRAINING / STARTED
    return started if started.exists() else None


def occupant(out: Path) -> tuple[bytes, ...]:
    """Return what tells one run, training or search in `out` from another."""
    records = []
    for path in out / SEARCH, out / _TRAINING / STARTED, out / _FINISHED / MANIFEST, out / MANIFEST:  # as a run moves
        with suppress(FileNotFoundError, NotADirectoryError):
            records.append(path.read_bytes())
    return tuple(records)


def require_free(
    out: Path, resume: bool = False, overwrite: bool = False, inputs: Iterable[object] = (), is_search: bool = False
) -> tuple[bytes, ...]:
    """Refuse unless a new run may go in `out`, and return its `occupant`. `inputs` are what the command reads."""
    if resume and overwrite:
        raise InputError("give either --resume or --overwrite")
    with as_input_error(out):
        if not out.exists():
            return ()
        if not out.is_dir():
            raise InputError(f"{out}: is a file; --out names a folder")
        _require_no_foreign_files(out, [SEARCH] if is_search else [])
        settle(out)
        _require_idle(out / _TRAINING)
        _require_idle(out / _SEARCHING)
        if is_stored(out / SEARCH) and not (overwrite or (resume and is_search)):
            raise InputError(f"{out}: holds an unfinished search; go on with `search --resume`, or pass --overwrite")
        is_run = any(is_stored(out / name) for name in (*TRAINED, SEARCH))
        if not is_run and not unfinished(out) and any(not path.name.startswith(".") for path in out.iterdir()):
            raise InputError(f"{out}: holds files and is not a run; choose a new or empty folder")
        if unfinished(out) and not (resume or overwrite):
            raise InputError(f"{out}: holds an unfinished training; go on with --resume, or pass --overwrite")
        if is_run and not (resume or overwrite):
            raise InputError(f"{out}: already holds a run; choose another folder, or pass --overwrite")
        for given in inputs:
            if any(is_same_file(given, path) for path in run_files(out)):
                raise InputError(f"{given}: would be replaced with the run in {out}; copy it elsewhere first")
        return occupant(out)


def require_unmeasured(out: Path) -> None:
    """Refuse to resume into another network if that would discard a measurement, which only a chip can repeat."""
    if result_file(out, "loihi").exists():
        raise InputError(
            f"{out}: its network was measured on a chip, and --resume would replace it; resume a copy of the folder "
            "without results/loihi.json"
        )


@contextmanager
def staging(out: Path, found: tuple[bytes, ...], keep: bool = False, is_search: bool = False) -> Iterator[Path]:
    """Yield the folder in which to build a run.

    Args:
        found: What `require_free` returned. Reading the data takes a while, in which another process may get there.
        keep: Go on with what an earlier training left.
        is_search: The caller is `searching` in `out`.
    """
    folder = out / _TRAINING
    with as_input_error(out):
        is_new = not out.exists()
        folder.mkdir(parents=True, exist_ok=True)
    with _exclusive(folder):
        try:
            if not is_search:
                _require_idle(out / _SEARCHING)
            _require_occupant(out, found)
            (folder / SEARCH).unlink(missing_ok=True)
            if not keep:
                for name in STARTED, STATE, *TRAINED:
                    (folder / name).unlink(missing_ok=True)
            yield folder
        except BaseException:
            if not (folder / STATE).exists():  # nothing to resume
                remove_work_folder(folder)
                if is_new:
                    with suppress(OSError):
                        out.rmdir()
            raise
        with as_input_error(out):
            folder.rename(out / _FINISHED)
    with as_input_error(out):
        settle(out)


@contextmanager
def searching(out: Path, found: tuple[bytes, ...]) -> Iterator[None]:
    """Keep every other search and training out of `out`. `found` is what `require_free` returned."""
    folder = out / _SEARCHING
    with as_input_error(out):
        is_new = not out.exists()
        folder.mkdir(parents=True, exist_ok=True)
    with _exclusive(folder):
        try:
            _require_idle(out / _TRAINING)
            _require_occupant(out, found)
            yield
        finally:
            remove_work_folder(folder)
            if is_new:
                with suppress(OSError):
                    out.rmdir()


@contextmanager
def spilling(out: Path) -> Iterator[Path]:
    """Yield a folder, not yet made, for large features. It is kept only for a training that can be resumed."""
    is_new = not out.exists()
    try:
        yield out / _SPILL
    finally:
        if not (out / _TRAINING).exists():
            remove_work_folder(out / _SPILL)
            if is_new:
                with suppress(OSError):
                    out.rmdir()


def settle(out: Path) -> None:
    """Move a finished run's files into place. Each step may be done twice."""
    finished = out / _FINISHED
    with suppress(FileNotFoundError):
        if not is_work_folder(finished):
            return
        with (finished / LOCK).open() as lock, storage.locked(out):
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (finished / MANIFEST).exists():
                _remove_derived_files(out)
                for name in TRAINED:
                    if (finished / name).exists():
                        (finished / name).replace(out / name)
            if (finished / SEARCH).exists():  # the journal of the search that made the run
                (finished / SEARCH).replace(out / SEARCH)
            remove_work_folder(finished)


def _require_no_foreign_files(out: Path, further: Iterable[str]) -> None:
    """Refuse files of the user's under the names that a new run needs."""
    taken = [name for name in (*TRAINED, NETWORK, *further) if is_foreign(out / name)]
    for name in _TRAINING, _FINISHED, _SPILL, _SEARCHING:
        if os.path.lexists(out / name) and not is_work_folder(out / name):
            taken.append(name)
    if taken:
        raise InputError(f"{out}: holds a {taken[0]} that Spikeloom did not write; choose a new or empty folder")


def _remove_derived_files(out: Path) -> None:
    if is_stored(result_file(out, "loihi")):  # only then is the table ours
        (out / CHIP_PREDICTIONS).unlink(missing_ok=True)
    for path in report_tables(out):
        path.unlink()
    for path in derived_files(out):
        if is_stored(path):
            path.unlink()
    for folder in "results", REPORT_TABLES:
        with suppress(OSError):  # it may hold files of the user's
            (out / folder).rmdir()


@contextmanager
def as_input_error(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{out}: cannot be used as a run's folder: {error.strerror or error}") from error


def _require_occupant(out: Path, found: tuple[bytes, ...]) -> None:
    if occupant(out) != found:
        raise InputError(f"{out}: another process has trained there meanwhile; choose another folder")


def _require_idle(work_folder: Path) -> None:
    if (work_folder / LOCK).exists():
        with _exclusive(work_folder):
            pass


@contextmanager
def _exclusive(work_folder: Path) -> Iterator[None]:
    out = work_folder.parent
    with as_input_error(out):
        lock = (work_folder / LOCK).open("a")
    with lock:
        with as_input_error(out):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"{out}: another process is training there") from error
        yield
