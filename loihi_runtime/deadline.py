"""The limits on a job's time, and the clock that enforces them."""

import math
from dataclasses import dataclass
from time import monotonic

from spikeloom.base.errors import BackendError, InputError

USUAL_TIME_LIMIT = 120
_WAIT_FACTOR = 10
_QUEUED, _ALLOCATED = "queued and waiting for resources", "has been allocated resources"  # what SLURM's srun prints


@dataclass(frozen=True)
class TimeLimits:
    """A job's limits in seconds: `time_limit` on the board, and `wait_limit` to compile and to queue."""

    time_limit: float | None = None
    wait_limit: float | None = None

    def __post_init__(self) -> None:
        for flag, seconds in ("--time-limit", self.time_limit), ("--wait-limit", self.wait_limit):
            if seconds is not None and not 0 < seconds < math.inf:
                raise InputError(f"{flag} must be a number of seconds above 0")


class JobClock:
    """Divides a job's time into waiting and time on the board.

    Attributes:
        is_compiled: Set it once the compiler is done. From then on, only time in SLURM's queue is waiting.
        board_seconds: The time on the board so far, loading included.
    """

    def __init__(self, limits: TimeLimits) -> None:
        self._time_limit = limits.time_limit or USUAL_TIME_LIMIT
        self._wait_limit = limits.wait_limit or _WAIT_FACTOR * self._time_limit
        self._last = monotonic()
        self._waited = 0.0
        self.board_seconds = 0.0
        self.is_compiled = False

    def advance(self, log: str) -> None:
        """Count the time since the last call, by what the job's `log` shows. Raise if a limit has passed."""
        before, self._last = self._last, monotonic()
        is_queued = log.rfind(_QUEUED) > log.rfind(_ALLOCATED)
        if is_queued or not self.is_compiled:
            self._waited += self._last - before
        else:
            self.board_seconds += self._last - before
        if self._waited > self._wait_limit:
            where = "in SLURM's queue" if is_queued else "compiling"
            raise BackendError(f"it was ended while still {where}, at the --wait-limit of {self._wait_limit:g} s")
        if self.board_seconds > self._time_limit:
            raise BackendError(f"it was ended unfinished, at the --time-limit of {self._time_limit:g} s")
