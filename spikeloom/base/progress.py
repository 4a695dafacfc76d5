"""Messages and progress bars, always on standard error."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from spikeloom.base.launch import is_follower

log = logging.getLogger("spikeloom")

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def hushed() -> Iterator[None]:
    """Silence the log, for work whose notes and warnings have been given already."""
    was_disabled = log.disabled
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = was_disabled


class Bar:
    """A bar on a terminal or in a notebook; an occasional log line anywhere else."""

    def __init__(self, display: Progress, label: str, total: int, done: int) -> None:
        self._display, self._label, self._total, self._done = display, label, total, done
        self._task = display.add_task(label, total=total, completed=done, note="")
        self._last_line = time.monotonic()

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._done += amount
        self._display.update(self._task, completed=self._done, note=note)
        if self._display.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info("%s: %s of %s %s", self._label, f"{self._done:,}", f"{self._total:,}", note)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Bar]:
    console = Console(stderr=True)
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=is_follower() or not (console.is_terminal or console.is_jupyter),
    )
    with display:
        yield Bar(display, label, total, done)
