"""Errors that are the user's to act on. Each carries the command line's exit status."""

from collections.abc import Mapping
from typing import Any


class SpikeloomError(Exception):
    """A failure whose message says what happened and what to do."""

    exit_status = 1


class CheckFailedError(SpikeloomError):
    """Spikes differ, a current is out of range, or the network does not fit the chip.

    `summary` is the run's summary with the failed check in it, if there is a run.
    """

    def __init__(self, message: str, summary: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.summary = summary


class BackendError(SpikeloomError):
    """A back end started and then failed."""


class InputError(SpikeloomError):
    """A file, an option or a run cannot be used as given."""

    exit_status = 2


class UnavailableError(SpikeloomError):
    """A requested back end, device or library is not installed here."""

    exit_status = 3
