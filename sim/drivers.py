"""Drivers that run a stage's Lava graph inside the worker process, `width` samples at a time."""

import math
import resource
from collections.abc import Mapping
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import BackendError
from spikeloom.conversion.lava.batched import build_batched
from spikeloom.conversion.lava.graph import ProcessGraph
from spikeloom.conversion.lava.stock import build_stock, build_synapses
from spikeloom.conversion.lava.streaming import GraphFeed
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.wiring.lowering import lower

_DESCRIPTORS_PER_PROCESS, _SPARE_DESCRIPTORS = 18, 64


class Driver:
    """Runs `graph` for so many `ticks` (Lava time steps) for each batch of `width` samples."""

    def __init__(self, graph: ProcessGraph, ticks: int, samples: int, width: int) -> None:
        self.graph, self.ticks, self.width = graph, ticks * math.ceil(samples / width), width
        self.stream = GraphFeed(graph)

    def start(self) -> None:
        from lava.magma.core.run_configs import Loihi2SimCfg  # after spikeloom.conversion.lava

        reserve_descriptors(self.stream.process_count)
        configuration = Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=self.stream.models)
        self.stream.start(self.stream.compile(configuration), self.ticks)

    def run(self, inputs: Mapping[str, Array], samples: int) -> dict[str, Array]:
        raise NotImplementedError


class BatchedDriver(Driver):
    def __init__(self, stage: SpikingStage, samples: int, width: int) -> None:
        super().__init__(build_batched(stage, width), stage.steps, samples, width)
        self._stage = stage

    def run(self, inputs: Mapping[str, Array], samples: int) -> dict[str, Array]:
        steps, padding = self._stage.steps, ((0, 0), (0, self.width - samples), (0, 0), (0, 0))
        whole = inputs if samples == self.width else {name: np.pad(x, padding) for name, x in inputs.items()}
        spikes = self.stream.exchange({name: x.reshape(steps, -1) for name, x in whole.items()})
        return {
            p.name: spikes[p.name].reshape(steps, self.width, p.slots, p.channels)[:, :samples]
            for p in self._stage.populations
        }


class StockDriver(Driver):
    """Runs so many `copies` of the chip's graph, and reads every population."""

    def __init__(self, stage: SpikingStage, samples: int, width: int, copies: int) -> None:
        self._circuit = lower(stage)
        self._copies = copies
        self._ticks_at_once = self._circuit.ticks(width, copies)
        graph = build_stock(self._circuit.wiring.side_by_side(copies), {place.part for place in self._circuit.outputs})
        super().__init__(graph, self._ticks_at_once, samples, width)

    def run(self, inputs: Mapping[str, Array], samples: int) -> dict[str, Array]:
        fed = self._circuit.feed(inputs, self._copies, self._ticks_at_once)
        return self._circuit.collect(self.stream.exchange(fed), samples)


def multiply_on_synapses(weights: Any, values: Array) -> tuple[Array, GraphFeed]:
    """Compute `weights @ values` in Lava's Sparse, a column a tick. Also return the stream, which must be stopped."""
    driver = Driver(build_synapses(weights), values.shape[1] + 1, 1, 1)
    driver.start()
    return driver.stream.exchange({"values": np.pad(values.T, ((0, 1), (0, 0)))})["sums"][1:].T, driver.stream


def reserve_descriptors(processes: int) -> None:
    """Raise the limit on file descriptors for so many Lava processes. Lava hangs if it runs out of them."""
    needed = _DESCRIPTORS_PER_PROCESS * processes + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise BackendError(
            f"{processes} Lava processes need about {needed:,} file descriptors, and the hard limit is {hard:,}; "
            f"raise it, as with `ulimit -n {needed}` in a new shell"
        )
    if soft != resource.RLIM_INFINITY and soft < 2 * needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * needed if hard < 0 else min(2 * needed, hard), hard))
