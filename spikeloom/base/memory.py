"""Refusing a step that cannot fit in memory, before it starts."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from spikeloom.base.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    available = int(psutil.virtual_memory().available)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return min(available, int(limit)) if limit.isdigit() else available


def require_memory(needed_bytes: int, purpose: str, remedy: str) -> None:
    available = available_bytes()
    if needed_bytes > available:
        raise InputError(
            f"{purpose} would need about {needed_bytes / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is available; {remedy}"
        )


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would slow work such as compiling by a third."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
