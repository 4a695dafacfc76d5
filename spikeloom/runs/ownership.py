"""Telling the files that Spikeloom wrote from a user's own, by how they begin. A name proves nothing."""

import re
from contextlib import suppress
from pathlib import Path

from spikeloom.migrations.results import is_earlier_report

LOCK = "lock"

_HEAD_BYTES = 4_096
# How our files begin, without their white space. A damaged one cannot be parsed, so only this is compared.
_JSON_MARKS = tuple(b'{"kind":"%s","version":' % kind for kind in (b"run", b"start", b"result", b"search", b"report"))
_SAFETENSORS_MARK = b'{"__metadata__":{"spikeloom":'  # after the header's length
_PAGE_MARKS = b"<!DOCTYPE html>", b"<title>Spikeloom report:"
_SCRATCH = re.compile(r"\..+\.[0-9a-f]{8}\.partial|\.tmp\w{6}")  # ours, and that of safetensors


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def is_stored(path: Path) -> bool:
    """Check whether a file is one that Spikeloom wrote in a run, even a damaged one."""
    if not path.is_file():
        return False
    start = head(path)
    return (
        b"".join(start.split()).startswith(_JSON_MARKS)
        or b"".join(start[8:].split()).startswith(_SAFETENSORS_MARK)
        or (start.startswith(_PAGE_MARKS[0]) and _PAGE_MARKS[1] in start)
        or is_earlier_report(start)
    )


def is_foreign(path: Path) -> bool:
    """Check whether writing there would replace something of the user's. An empty file holds nothing."""
    if not path.exists():
        return False
    return path.is_dir() or (path.stat().st_size > 0 and not is_stored(path))


def is_work_folder(folder: Path) -> bool:
    """Check whether a folder holds nothing but what a training puts there."""
    if not folder.is_dir() or folder.is_symlink():
        return False
    return all(_is_work_file(path) for path in folder.iterdir())


def remove_work_folder(folder: Path) -> None:
    """Remove a folder unless it holds other files too. The lock goes last, as it marks work still to be done."""
    with suppress(OSError):
        if is_work_folder(folder):
            for path in sorted(folder.iterdir(), key=lambda path: path.name == LOCK):
                path.unlink(missing_ok=True)
            folder.rmdir()


def _is_work_file(path: Path) -> bool:
    try:
        if path.name == LOCK:
            return path.is_file() and not path.stat().st_size
        return _SCRATCH.fullmatch(path.name) is not None or is_stored(path) or not path.exists()
    except FileNotFoundError:  # its writer has just moved it
        return True
