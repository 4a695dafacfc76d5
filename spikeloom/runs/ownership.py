"""Telling the files that Spikeloom wrote from a user's own, by how they begin. A name proves nothing."""

import re
from contextlib import suppress
from pathlib import Path

LOCK = "lock"

_HEAD_BYTES = 4_096
_BEGINNINGS = re.compile(
    rb"""
      \{\s*"kind":\ "(run|start|result|search)",\s*"version":          # a stored JSON file
    | .{8}\{"__metadata__":\ ?\{"spikeloom":                    # a stored safetensors file
    | <!DOCTYPE\ html>.*<title>Spikeloom\ report:               # the report's page
    | \{\n\ "name":\ [^\n]*\n\ "data":\ \{\n\ \ "nodes":        # the report's figures
    """,
    re.VERBOSE | re.DOTALL,
)
_SCRATCH = re.compile(r"\..+\.[0-9a-f]{8}\.partial|\.tmp\w{6}")  # ours, and that of safetensors


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def is_stored(path: Path) -> bool:
    """Whether it is one of a run's files, even a damaged one."""
    return path.is_file() and _BEGINNINGS.match(head(path)) is not None


def is_foreign(path: Path) -> bool:
    """Whether writing there would replace something of the user's. An empty file holds nothing."""
    if not path.exists():
        return False
    return path.is_dir() or (path.stat().st_size > 0 and not is_stored(path))


def is_work_folder(folder: Path) -> bool:
    """Whether it holds nothing but what a training puts there."""
    if not folder.is_dir() or folder.is_symlink():
        return False
    return all(_is_work_file(path) for path in folder.iterdir())


def remove_work_folder(folder: Path) -> None:
    """A folder with anything else in it is left as it is. The lock goes last, as it marks work still to be done."""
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
