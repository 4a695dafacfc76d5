"""Submits jobs to a Loihi 2, under the same supervisor as Lava's runs on the CPU."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import BackendError, InputError, UnavailableError
from spikeloom.base.progress import log
from spikeloom.conversion.serialization import encode
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.loihi_runtime.board import Board
from spikeloom.loihi_runtime.deadline import JobClock, TimeLimits
from spikeloom.loihi_runtime.layout import Job, Read
from spikeloom.sim.availability import require_extension, require_lava
from spikeloom.sim.supervisor import LOG_LINES, Worker

_DRIVER = "spikeloom.loihi_runtime.driver:ChipRun"


class CouldNotRunError(BackendError, UnavailableError):
    """A job gave no spikes, so nothing is known of whether they differ. It exits as an `UnavailableError` does."""


class Outcome(NamedTuple):
    """A job's result: uint8 `spikes` `[ticks, outputs]`, and the probes' `readings` with `board_seconds`."""

    spikes: Array
    readings: dict[str, Any]

    def by_group(self, reads: Sequence[Read]) -> dict[str, Array]:
        groups = np.repeat([read.group for read in reads], [read.size for read in reads])
        return {read.group: self.spikes[:, groups == read.group] for read in reads}


class Chip:
    """A Loihi 2 that runs jobs. Each job has Lava to itself, and gives the board back when it ends.

    Args:
        python: The interpreter that has Intel's extension.
        folder: Where finished jobs are kept, so that the same job is never run twice.
        log_file: Where all that Lava and the extension print is appended.

    Attributes:
        variables: Those that name the board to the extension.
    """

    def __init__(
        self,
        board: Board,
        python: str | None,
        limits: TimeLimits | None = None,
        folder: Path | None = None,
        log_file: Path | None = None,
    ) -> None:
        self._limits = limits or TimeLimits()
        require_extension(python)
        require_lava(python)
        board.require_reachable(self._limits.time_limit)
        self.variables = board.variables()
        self.log_file = log_file
        self._environment = board.environment()
        self._python = python
        self._folder = folder
        self._files: set[Path] = set()
        log.info("Intel's extension gets %s", " ".join(f"{name}={value}" for name, value in self.variables.items()))

    def run(
        self, stage: SpikingStage, inputs: Mapping[str, Array], job: Job, time_limit: float | None = None
    ) -> Outcome:
        """Run a job, or recall it. A `time_limit` replaces the chip's own."""
        content, arrays = encode(stage)
        arrays |= {signal.name: inputs[signal.name].astype(np.int16) for signal in stage.inputs}
        order = {"kind": "chip", "driver": _DRIVER, "stage": content, "job": job._asdict(), "board": self.variables}
        file = self._folder / f"loihi-job-{storage.checksum(order, arrays)[:24]}.safetensors" if self._folder else None
        if file:
            self._files.add(file)
            with suppress(InputError):  # it has not run, or its file is damaged
                stored = storage.load(file, "result")
                log.info("A job of %s ticks was done earlier", f"{job.ticks:,}")
                return Outcome(stored.arrays["spikes"], stored.content)
        limits = TimeLimits(time_limit or self._limits.time_limit, self._limits.wait_limit)
        readings, spikes = self._execute(order, arrays, JobClock(limits))
        outputs = sum(read.size for read in job.reads)
        outcome = Outcome(np.frombuffer(spikes, np.uint8).reshape(job.ticks, outputs), readings)
        if file:
            storage.save(file, "result", outcome.readings, {"spikes": outcome.spikes})
        return outcome

    def forget_jobs(self) -> None:
        """Delete the stored results of this object's jobs. Those of another deployment stay."""
        for file in self._files:
            file.unlink(missing_ok=True)

    def _execute(
        self, order: dict[str, Any], arrays: Mapping[str, Array], clock: JobClock
    ) -> tuple[dict[str, Any], bytes]:
        with Worker(order, arrays, self._python, self._environment, self.log_file).running() as worker:
            try:
                worker.receive(clock.advance)
                clock.is_compiled = True
                readings, spikes = worker.receive(clock.advance), worker.receive(clock.advance)
            except BackendError as error:
                raise self._could_not_run(str(error), worker.output()) from error
        return json.loads(readings) | {"board_seconds": clock.board_seconds}, spikes

    def _could_not_run(self, failure: str, output: str) -> CouldNotRunError:
        """Name the cause and the log's last lines. A traceback goes only to the log."""
        cause = " ".join(line for line in failure.splitlines() if line and not line.startswith((" ", "Traceback")))
        lines = [f"could not run a job on the chip: {cause}"]
        if self.log_file:
            with self.log_file.open("a") as file:
                print(failure, file=file)
            last = output.splitlines()[-LOG_LINES:]
            lines.append(f"Lava's log is {self.log_file}. The job printed {'last:' if last else 'nothing.'}")
            lines += [f"  {line}" for line in last]
        return CouldNotRunError("\n".join(lines))
