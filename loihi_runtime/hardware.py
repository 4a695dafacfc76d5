"""A Loihi 2 that takes jobs, under the same supervisor as the CPU runs."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError, UnavailableError
from spikeloom.base.progress import log
from spikeloom.conversion.encoding import encode
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.loihi_runtime.layout import Job, Read
from spikeloom.sim.availability import require_extension, require_lava
from spikeloom.sim.supervisor import Worker

GENERATIONS = "N3B2", "N3B3", "N3C1", "N3D1"
_DRIVER = "spikeloom.loihi_runtime.driver:ChipRun"


@dataclass(frozen=True)
class Board:
    """A SLURM partition or board, or an Ethernet host. With none, the extension follows the environment."""

    partition: str | None = None
    board: str | None = None
    host: str | None = None
    host_binary: str | None = None
    generation: str = "N3B3"

    def __post_init__(self) -> None:
        if self.host and (self.partition or self.board):
            raise InputError("give either --host, or --partition and --board")
        if self.host_binary and not self.host:
            raise InputError("--host-binary needs --host")
        if self.generation not in GENERATIONS:
            raise InputError(f"unknown generation '{self.generation}'; choose {', '.join(GENERATIONS)}")
        if any(name and name.startswith("-") for name in (self.partition, self.board, self.host)):
            raise InputError("the name of a host, partition or board cannot begin with '-'")

    def require_reachable(self) -> None:
        """Lava looks for a board with a program that may be missing. Nothing is contacted here."""
        if self.host and not shutil.which("ping"):
            raise UnavailableError("Lava checks --host with `ping`, which is not on the PATH; install it")
        if (self.partition or self.board) and not shutil.which("sinfo"):
            raise UnavailableError(
                "Lava checks --partition and --board with SLURM's `sinfo`, which is not on the PATH; "
                "run this on a machine of the cluster, or name an Ethernet --host"
            )


class Outcome(NamedTuple):
    """`spikes` is uint8 `[ticks, outputs]`, read after read. `readings` are those of the probes."""

    spikes: Array
    readings: dict[str, Any]

    def by_group(self, reads: Sequence[Read]) -> dict[str, Array]:
        groups = np.repeat([read.group for read in reads], [read.size for read in reads])
        return {read.group: self.spikes[:, groups == read.group] for read in reads}


class Chip:
    """Each job has Lava to itself, and gives the board back when it ends.

    Args:
        python: The interpreter that has Intel's extension.
        folder: Where finished jobs are kept, so that the same job is never run twice.
    """

    def __init__(self, board: Board, python: str | None, folder: Path | None = None) -> None:
        require_extension(python)
        require_lava(python)
        board.require_reachable()
        self._board = board
        self._python = python
        self._folder = folder
        self._files: set[Path] = set()

    def run(self, stage: SpikingStage, inputs: Mapping[str, Array], job: Job) -> Outcome:
        content, arrays = encode(stage)
        arrays |= {signal.name: inputs[signal.name].astype(np.int16) for signal in stage.inputs}
        order = {
            "kind": "chip",
            "driver": _DRIVER,
            "stage": content,
            "job": job._asdict(),
            "board": asdict(self._board),
        }
        file = self._folder / f"loihi-job-{storage.checksum(order, arrays)[:24]}.safetensors" if self._folder else None
        if file:
            self._files.add(file)
            with suppress(InputError):  # it has not run, or its file is damaged
                stored = storage.load(file, "result")
                log.info("A job of %s ticks was done earlier", f"{job.ticks:,}")
                return Outcome(stored.arrays["spikes"], stored.content)
        with Worker(order, arrays, self._python).running() as worker:
            readings, spikes = worker.exchange((), 2)
        outputs = sum(read.size for read in job.reads)
        outcome = Outcome(np.frombuffer(spikes, np.uint8).reshape(job.ticks, outputs), json.loads(readings))
        if file:
            storage.save(file, "result", outcome.readings, {"spikes": outcome.spikes})
        return outcome

    def forget_jobs(self) -> None:
        """Delete the files of those that it was given. Another deployment's stay."""
        for file in self._files:
            file.unlink(missing_ok=True)
