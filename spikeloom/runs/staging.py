"""The names of a run's files, and how a new run takes the place of an old one.

A run is built in `.training`. Once whole, that is renamed `.finished` and its files are moved up. Whoever opens
the run next completes a move that was cut short, so a kill leaves the old run or the new one, never a mixture.
"""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spikeloom.base.errors import InputError

MANIFEST, GRAPH, FEATURES = "run.json", "graph.safetensors", "features.safetensors"
CHECKPOINT, NETWORK = "checkpoint.safetensors", "network.safetensors"
REPORT_PAGE, REPORT_DATA, CHIP_PREDICTIONS = "report.html", "report.json", "loihi-predictions.csv"
STARTED, STATE = "start.json", "state.safetensors"
DEPLOYMENTS = "dry_run", "dry_run_fallback", "loihi"

TRAINED = GRAPH, FEATURES, CHECKPOINT, MANIFEST

_RESULTS = "fit", "simulation", "comparison", *DEPLOYMENTS
_TRAINING, _FINISHED, _SPILL, _LOCK = ".training", ".finished", ".features", "lock"


def result_file(out: Path, name: str) -> Path:
    return out / "results" / f"{name}.json"


def verified_backends(out: Path) -> list[str]:
    """The names of those that have left a result."""
    return sorted(path.stem.removeprefix("verify-") for path in out.glob("results/verify-*.json"))


def derived_files(out: Path) -> list[Path]:
    """What the steps after training may have written."""
    results = [*_RESULTS, *(f"verify-{backend}" for backend in verified_backends(out))]
    others = NETWORK, REPORT_PAGE, REPORT_DATA, CHIP_PREDICTIONS
    return [out / name for name in others] + [result_file(out, name) for name in results]


def is_finished(out: Path) -> bool:
    return (out / MANIFEST).exists()


def unfinished(out: Path) -> Path | None:
    """The record of a training that was begun in `out` and has not ended."""
    started = out / _TRAINING / STARTED
    return started if started.exists() else None


def require_free(out: Path, resume: bool = False, overwrite: bool = False) -> None:
    if resume and overwrite:
        raise InputError("give either --resume or --overwrite")
    with as_input_error(out):
        if not out.exists():
            return
        if not out.is_dir():
            raise InputError(f"{out}: is a file; --out names a folder")
        settle(out)
        if (out / _TRAINING).is_dir():
            with _exclusive(out):
                pass
        is_run = sum((out / name).exists() for name in TRAINED) > 1
        if not is_run and not unfinished(out) and any(not path.name.startswith(".") for path in out.iterdir()):
            raise InputError(f"{out}: holds files and is not a run; choose a new or empty folder")
        if unfinished(out) and not (resume or overwrite):
            raise InputError(f"{out}: holds an unfinished training; go on with --resume, or pass --overwrite")
        if is_run and not (resume or overwrite):
            raise InputError(f"{out}: already holds a run; choose another folder, or pass --overwrite")


@contextmanager
def staging(out: Path, keep: bool = False) -> Iterator[Path]:
    """Yield the folder in which to build a run. `keep` goes on with what an earlier training left there."""
    folder = out / _TRAINING
    with as_input_error(out):
        is_new = not out.exists()
        folder.mkdir(parents=True, exist_ok=True)
    with _exclusive(out):
        if not keep:
            for name in STARTED, STATE, *TRAINED:
                (folder / name).unlink(missing_ok=True)
        try:
            yield folder
        except BaseException:
            if not (folder / STATE).exists():  # nothing to resume
                shutil.rmtree(folder, ignore_errors=True)
                if is_new:
                    with suppress(OSError):
                        out.rmdir()
            raise
        with as_input_error(out):
            folder.rename(out / _FINISHED)
    with as_input_error(out):
        settle(out)


@contextmanager
def spilling(out: Path, cleans_up: bool) -> Iterator[Path]:
    """Yield a folder, not yet made, for large features. It is kept only for a training that can be resumed."""
    is_new = not out.exists()
    try:
        yield out / _SPILL
    finally:
        if cleans_up and not (out / _TRAINING).exists():
            shutil.rmtree(out / _SPILL, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    out.rmdir()


def settle(out: Path) -> None:
    """Move a finished run's files into place. Each step may be done twice."""
    finished = out / _FINISHED
    with suppress(FileNotFoundError), (finished / _LOCK).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (finished / MANIFEST).exists():
            for path in derived_files(out):
                path.unlink(missing_ok=True)
            with suppress(OSError):  # it may hold files of the user's
                (out / "results").rmdir()
            for name in TRAINED:
                if (finished / name).exists():
                    (finished / name).replace(out / name)
    shutil.rmtree(finished, ignore_errors=True)


@contextmanager
def as_input_error(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{out}: cannot be used as a run's folder: {error.strerror or error}") from error


@contextmanager
def _exclusive(out: Path) -> Iterator[None]:
    with as_input_error(out):
        lock = (out / _TRAINING / _LOCK).open("a")
    with lock:
        with as_input_error(out):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"{out}: another process is training there") from error
        yield
