"""Guarding the files that a step writes outside its run."""

import filecmp
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.runs.ownership import head


def is_same_file(given: object, path: Path) -> bool:
    """Return whether `given` names this file.

    `given` is an argument of the user's, which need not be a path. Links count as what they lead to.
    """
    if not isinstance(given, str | os.PathLike):
        return False
    try:
        return path.samefile(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    except (OSError, ValueError):
        return False


def has_header(columns: Iterable[str]) -> Callable[[Path], bool]:
    """Return the test for an earlier table of these columns, and of no others."""
    header = ",".join(columns).encode()
    return lambda path: head(path).replace(b'"', b"").partition(b"\n")[0] == header


def require_writable(
    path: Path, run_files: Iterable[Path], is_earlier: Callable[[Path], bool], overwrite: bool, inputs: Iterable[object]
) -> None:
    """Refuse, before any work, a file that `writing` would refuse for certain, and an input even with `overwrite`.

    Args:
        is_earlier: Whether an existing file is an earlier output of this kind.
        inputs: The arguments that name what the command reads. A folder stands for the files in it.
    """
    is_runs = any(path.resolve() == file.resolve() for file in run_files)
    if is_runs or os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a forbidden path)
        raise InputError(f"{path}: is a folder or one of the run's own files; choose another name")
    try:
        is_free = not path.stat().st_size or is_earlier(path)
    except FileNotFoundError:
        return
    except OSError:
        is_free = False
    for given in inputs:
        is_in_folder = any(is_same_file(given, folder) for folder in (path.parent, *path.resolve().parents[:3]))
        if is_same_file(given, path) or (is_in_folder and not is_free):
            raise InputError(f"{path}: is an input of this command, or in a folder that is; choose another name")
    if not is_free and not overwrite:
        raise InputError(f"{path}: exists and is not an earlier output; choose another name, or pass --overwrite")


@contextmanager
def writing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, unless other contents are there by then and may not be overwritten."""
    with ExitStack() as until_replaced, storage.replacing(path) as scratch:
        scratch.touch()
        yield scratch
        until_replaced.enter_context(storage.locked(path.parent))
        if not overwrite and path.exists() and path.stat().st_size and not filecmp.cmp(path, scratch, shallow=False):
            raise InputError(f"{path}: holds an earlier output that differs; choose another name, or pass --overwrite")
