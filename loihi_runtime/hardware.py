"""Loihi 2 as a back end, under the same supervisor as the CPU runs."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.conversion.lowering import lower
from spikeloom.conversion.network import Network, SpikingStage
from spikeloom.sim.backends import even_share, supervised
from spikeloom.sim.lava_backend import LavaBackend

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


def open_chip(
    network: Network,
    samples: int,
    trees: int,
    board: Board,
    python: str | None = None,
    fallback: bool = False,
    io_delay: int = 0,
) -> AbstractContextManager[dict[SpikingStage, LavaBackend]]:
    """Stream `samples` samples through the chip, up to `trees` at a time."""

    def create(stage: SpikingStage) -> LavaBackend:
        lanes = lower(stage, fallback).lanes
        width = lanes * even_share(math.ceil(samples / lanes), max(trees // lanes, 1))
        options = {"board": asdict(board), "fallback": fallback, "io_delay": io_delay}
        return LavaBackend(stage, "spikeloom.loihi_runtime.driver:LoihiDriver", samples, width, python, **options)

    return supervised(network, create)


def measurements(backends: Iterable[LavaBackend], samples: int) -> dict[str, Any]:
    """The probes' readings per node. Energy is the whole board's power times the time, waits included."""
    readings = [backend.measured for backend in backends]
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
