"""Loihi 2 as a back end, under the same supervisor as the CPU runs."""

import math
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.conversion.lowering import lower
from spikeloom.conversion.stages.spiking import Runner, SpikingStage
from spikeloom.sim.backends.lava import LavaBackend, even_share
from spikeloom.sim.lava_runner import LavaRunner

GENERATIONS = "N3B2", "N3B3", "N3C1", "N3D1"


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


class Loihi(LavaBackend):
    """Streams samples through the chip, up to `trees` at a time. `fallback` and `io_delay` are as for `lower`."""

    name = "loihi"

    def __init__(self, board: Board, trees: int, fallback: bool = False, io_delay: int = 0) -> None:
        self._trees = trees
        self._fallback = fallback
        self._options = {"board": asdict(board), "fallback": fallback, "io_delay": io_delay}
        self._runners: list[LavaRunner] = []

    def start(self, stage: SpikingStage, samples: int, python: str | None) -> AbstractContextManager[Runner]:
        lanes = lower(stage, self._fallback).lanes
        width = lanes * even_share(math.ceil(samples / lanes), max(self._trees // lanes, 1))
        driver = "spikeloom.loihi_runtime.driver:LoihiDriver"
        self._runners.append(LavaRunner(stage, driver, samples, width, python, **self._options))
        return self._runners[-1].running()

    def measurements(self, samples: int) -> dict[str, Any]:
        """The probes' readings per node. Energy is the whole board's power times the time, waits included."""
        readings = [runner.measured for runner in self._runners]
        figures = {
            "seconds_per_node": sum(r["seconds"] for r in readings),
            "total_joules_per_node": sum(r["total_watts"] * r["seconds"] for r in readings),
            "dynamic_joules_per_node": sum((r["total_watts"] - r["static_watts"]) * r["seconds"] for r in readings),
            "synaptic_ops_per_node": sum(r["synaptic_ops"] for r in readings),
            "neuron_updates_per_node": sum(r["neuron_updates"] for r in readings),
        }
        # A short run can end before the power probe's first sample.
        per_node = {name: total / samples if math.isfinite(total) else None for name, total in figures.items()}
        return per_node | {"ticks": sum(r["ticks"] for r in readings)}
