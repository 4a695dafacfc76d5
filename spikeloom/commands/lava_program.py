"""A run's network as Lava processes, for use inside a user's own Lava program."""

from collections.abc import Mapping, Sequence
from typing import Any

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.lava.stock import build_stock
from spikeloom.conversion.network import Chain
from spikeloom.conversion.wiring.circuit import Circuit
from spikeloom.runs.folder import Run


class LavaGraph:
    """The network as the Lava processes that a chip would run, with methods to encode input and decode output.

    Attributes:
        processes: Every Lava process, by name.
        inputs: For each of the network's inputs, the in-ports that must all receive it, as integers.
        outputs: For each population, the out-port of its spikes.
        cycle: The time steps that one batch of nodes takes. Batches may follow each other without a pause.
        nodes_per_cycle: The most nodes in a batch.
    """

    def __init__(self, run: Run, chain: Chain, circuit: Circuit, copies: int) -> None:
        self._run = run
        self._chain = chain
        self._circuit = circuit
        self._copies = copies
        graph = build_stock(circuit.wiring.side_by_side(copies), (place.part for place in circuit.outputs))
        self.processes: dict[str, Any] = graph.processes
        self.inputs: dict[str, list[Any]] = graph.inputs
        self.outputs: dict[str, Any] = graph.outputs
        self.cycle = circuit.cycle
        self.nodes_per_cycle = copies

    def encode(self, nodes: Sequence[str]) -> dict[str, Array]:
        """Return what to send to each input in one cycle for these node ids, as int32 `[cycle, values]`."""
        if not 1 <= len(nodes) <= self.nodes_per_cycle:
            raise InputError(f"a cycle takes 1 to {self.nodes_per_cycle} nodes, not {len(nodes)}")
        graph = self._run.data
        signals = self._chain.gather.signals(graph.whole, graph.positions(nodes), self._chain.neurons.signals)
        return self._circuit.feed(signals, self._copies, self.cycle)

    def decode(self, outputs: Mapping[str, Array], nodes: int) -> list[str]:
        """Return the classes of the first `nodes` nodes, from every output's `[cycle, values]` of one cycle."""
        readout = self._chain.readout
        logits = readout.read(self._circuit.collect(outputs, nodes)[readout.source])
        answers = self._run.task.predictions(logits * readout.scale, self._run.data.classes)[0]
        return list(answers)
