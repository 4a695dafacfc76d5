"""A run's network inside a user's own Lava program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.circuit import Circuit
from spikeloom.conversion.lava.stock import build_stock
from spikeloom.conversion.network import Readout
from spikeloom.runs.folder import Run
from spikeloom.sim import host
from spikeloom.sim.executor import execute


class LavaGraph:
    """Attributes:
    processes: Every Lava process, by name.
    inputs: For each signal, the in-ports that must all receive it, as integers.
    outputs: For each population, the out-port of its spikes.
    cycle: The time steps that one group of nodes takes. Cycles may follow each other without a pause.
    nodes_per_cycle: The most nodes in a group.
    """

    def __init__(self, run: Run, circuit: Circuit, copies: int) -> None:
        self._run, self._circuit, self._copies = run, circuit, copies
        graph = build_stock(circuit, copies)
        self.processes: dict[str, Any] = graph.processes
        self.inputs: dict[str, list[Any]] = graph.inputs
        self.outputs: dict[str, Any] = graph.outputs
        self.cycle, self.nodes_per_cycle = circuit.cycle, copies * circuit.lanes
        self._positions = {name: place for place, name in enumerate(run.data.source.graph.ids)}

    def encode(self, nodes: Sequence[str]) -> dict[str, Array]:
        """For each input, what to send in one cycle for these node ids: int32 `[cycle, values]`."""
        if not 1 <= len(nodes) <= self.nodes_per_cycle:
            raise InputError(f"a cycle takes 1 to {self.nodes_per_cycle} nodes, not {len(nodes)}")
        if unknown := [node for node in nodes if str(node) not in self._positions]:
            raise InputError(f"the run has no node {unknown[0]!r}")
        positions = np.array([self._positions[str(node)] for node in nodes])
        batches = list(execute(self._run.network, self._run.data.source, positions))
        signals = {s.name: np.concatenate([b.signals[s.name] for b in batches], 1) for s in self._circuit.stage.inputs}
        return self._circuit.feed(signals, self._copies)

    def decode(self, outputs: Mapping[str, Array], nodes: int) -> list[str]:
        """The classes of the first `nodes` nodes, from what every output sent in one cycle, `[cycle, values]`."""
        readout = self._run.network.readout
        assert isinstance(readout, Readout)
        logits = host.read_out(readout, self._circuit.collect(outputs, nodes)[readout.source])
        return [self._run.manifest["classes"][label] for label in logits.argmax(1)]
