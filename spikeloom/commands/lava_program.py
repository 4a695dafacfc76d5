"""A run's network as Lava processes, for use inside a user's own Lava program."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.commands.new_samples import sequence_engine
from spikeloom.conversion.lava.stock import build_stock
from spikeloom.conversion.network import Chain
from spikeloom.conversion.wiring.circuit import Circuit
from spikeloom.graphs.samples import as_numbers
from spikeloom.runs.folder import Run
from spikeloom.sim.sequences import Answer, SequenceEngine


class _Processes:
    """The Lava processes that a chip would run.

    Attributes:
        processes: Every Lava process, by name.
        inputs: For each of the network's inputs, the in-ports that must all receive it, as integers.
        outputs: For each group of the model's neurons, the out-port of its spikes.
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

    @cached_property
    def _engine(self) -> SequenceEngine:
        return sequence_engine(self._run, self._run.network)

    def _signals(self, values: Array) -> dict[str, Array]:
        signals, clipped = self._engine.encode(values)
        self._engine.warn_of(clipped)
        return signals

    def _checked(self, outputs: Mapping[str, Array], names: list[str], ticks: int | None = None) -> dict[str, Array]:
        """Return the named outputs, if each is `[ticks, values]`. By default the first decides the ticks."""
        sent = {}
        for name in names:
            if name not in outputs:
                raise InputError(f"the output {name} is missing; record each of the graph's `outputs`")
            sent[name] = as_numbers(outputs[name], name)
            ticks = len(np.atleast_1d(sent[name])) if ticks is None else ticks
            if sent[name].shape != (wanted := (ticks, *self.outputs[name].shape)):
                raise InputError(f"{name} must be [ticks, values] = {list(wanted)}, not {list(sent[name].shape)}")
        return sent


class LavaGraph(_Processes):
    """The network as Lava processes that take a batch in each cycle, with methods to encode input and decode output.

    Attributes:
        cycle: The time steps that one batch of nodes takes. Batches may follow each other without a pause.
        nodes_per_cycle: The most nodes in a batch.
    """

    def __init__(self, run: Run, chain: Chain, circuit: Circuit, copies: int) -> None:
        super().__init__(run, chain, circuit, copies)
        self.cycle = circuit.cycle
        self.nodes_per_cycle = copies

    def encode(self, nodes: Any) -> dict[str, Array]:
        """Return what to send to each input in one cycle, as int32 `[cycle, values]`.

        Args:
            nodes: Ids in the run's data or, for a run on sequences, new samples `[steps, batch, ...]`.
        """
        if len(nodes) and np.ndim(next(iter(nodes))):
            values = self._engine.checked(nodes)
            self._require_batch(values.shape[1])
            if len(values) != (steps := self._chain.neurons.steps):
                raise InputError(f"a cycle takes {steps:,} steps, not {len(values):,}; free_running=True takes any")
            signals = self._signals(values)
        else:
            self._require_batch(len(nodes))
            graph = self._run.data
            signals = self._chain.gather.signals(graph.whole, graph.positions(nodes), self._chain.neurons.signals)
        return self._circuit.feed(signals, self._copies, self.cycle)

    def logits(self, outputs: Mapping[str, Array], nodes: int) -> Array:
        """Return the real logits of the first `nodes` nodes, from every output's `[cycle, values]` of one cycle."""
        self._require_batch(nodes)
        readout = self._chain.readout
        names = [place.part for place in self._circuit.outputs if place.signal == readout.source]
        sent = self._checked({name: values[: self.cycle] for name, values in outputs.items()}, names, self.cycle)
        logits: Array = readout.read(self._circuit.collect(sent, nodes)[readout.source]) * readout.scale
        return logits

    def decode(self, outputs: Mapping[str, Array], nodes: int) -> list[Any]:
        """Return the answers that these `logits` give: classes, or a regression's values."""
        return list(self._run.task.predictions(self.logits(outputs, nodes), self._run.data.classes)[0])

    def _require_batch(self, nodes: int) -> None:
        if not 1 <= nodes <= self.nodes_per_cycle:
            raise InputError(f"a cycle takes 1 to {self.nodes_per_cycle} nodes, not {nodes}")


class FreeLavaGraph(_Processes):
    """A sequence network as Lava processes that take a step at every tick from the first, and are never reset.

    Like the processes, `encode` and `decode` each go on where their last call ended.

    Attributes:
        latency: The ticks from a step's input until its last spikes.
    """

    def __init__(self, run: Run, chain: Chain, circuit: Circuit, copies: int) -> None:
        super().__init__(run, chain, circuit, copies)
        self._engine.check_length(chain.neurons.steps, 1)
        self.latency = max(place.tick for place in circuit.outputs)
        self._unsent = {
            port.name: np.zeros((self.latency, copies * port.size), np.int32) for port in circuit.wiring.ports
        }
        self._unread = {name: np.zeros((0, *port.shape), np.uint8) for name, port in self.outputs.items()}
        self._readout = chain.readout.initial_state(copies)

    def encode(self, samples: Any) -> dict[str, Array]:
        """Return what to send to each input for the next steps `[steps, copies, ...]`, as int32 `[steps, values]`."""
        values = self._engine.checked(samples)
        steps, batch = values.shape[:2]
        if batch != self._copies:
            raise InputError(f"the graph runs a batch of {self._copies:,}, not {batch:,}; build it with copies={batch}")
        fed = self._circuit.feed(self._signals(values), batch, steps + self.latency)
        for name, ticks in fed.items():  # a later layer that reads the input gets it later
            ticks[: self.latency] += self._unsent[name]
            self._unsent[name] = ticks[steps:].copy()
        return {name: ticks[:steps] for name, ticks in fed.items()}

    def decode(self, outputs: Mapping[str, Array]) -> Answer:
        """Take every output's next `[ticks, values]`, and answer the steps whose last spikes have now come out."""
        new = self._checked(outputs, list(self.outputs))
        sent = {name: np.concatenate([self._unread[name], ticks != 0]) for name, ticks in new.items()}
        steps = max(len(next(iter(sent.values()))) - self.latency, 0)
        self._unread = {name: ticks[steps:].copy() for name, ticks in sent.items()}
        answer, self._readout = self._engine.answer(self._circuit.collect(sent, self._copies, steps), self._readout)
        return answer
