"""Guarding the files that a step writes outside its run."""

import os

from spikeloom.base.errors import InputError
from spikeloom.runs.folder import PathLike, Run, as_path


def require_writable(run: Run, name: PathLike | None, beginning: bytes, overwrite: bool) -> None:
    """An earlier output, known by its `beginning`, may be replaced unasked. Any other file could be the user's data."""
    if name is None:
        return
    path = as_path(name)
    if run.owns(path) or os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a forbidden path)
        raise InputError(f"{path}: is a folder or one of the run's own files; choose another name")
    try:
        with path.open("rb") as file:
            head = file.read(40)
    except OSError:  # if it cannot be written either, writing will say so
        return
    if head and not overwrite and beginning not in head.replace(b'"', b""):
        raise InputError(f"{path}: exists and is not an earlier output; choose another name, or pass --overwrite")
