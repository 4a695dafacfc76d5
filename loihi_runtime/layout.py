"""The layout of one job on the chip: copies of a circuit, what is read from them, and the source of their input."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stock_neuron import MEMORYLESS_THRESHOLD
from spikeloom.conversion.wiring.circuit import Circuit
from spikeloom.conversion.wiring.lowering import lower
from spikeloom.conversion.wiring.parts import COMPARATOR, INPUT, VALUE, Group, Wiring, embedded, ring, whole_links

MONITOR = "monitor"
_REPLAY = "replay"


class Read(NamedTuple):
    """One output adapter, for the neurons from `first` to before `stop` in a group of all the copies."""

    group: str
    first: int
    stop: int

    @property
    def name(self) -> str:
        return f"{self.group} from {self.first}"

    @property
    def size(self) -> int:
        return self.stop - self.first


class Job(NamedTuple):
    """A run of so many `copies` of a stage's circuit, for so many `ticks` (Lava time steps).

    Attributes:
        is_monitored: The circuit is `monitored`.
        is_held: Its input is on the chip, as by `holding`.
    """

    copies: int
    ticks: int
    reads: Sequence[Read]
    is_monitored: bool = False
    is_held: bool = False

    def circuit(self, stage: SpikingStage) -> Circuit:
        circuit = lower(stage)
        return monitored(circuit) if self.is_monitored else circuit


def result_reads(circuit: Circuit, copies: int, outputs_per_adapter: int) -> list[Read]:
    """Return the fewest output adapters that cover the stage's output layer."""
    groups = dict.fromkeys(place.part for place in circuit.outputs if place.signal in circuit.stage.results)
    return [read for name in groups for read in reads_of(circuit.wiring.group(name), copies, outputs_per_adapter)]


def reads_of(group: Group, copies: int, outputs_per_adapter: int) -> list[Read]:
    size = copies * group.size
    bounds = np.linspace(0, size, math.ceil(size / outputs_per_adapter) + 1).round().astype(int).tolist()
    return [Read(group.name, first, stop) for first, stop in itertools.pairwise(bounds)]


def with_reads(wiring: Wiring, reads: Sequence[Read]) -> Wiring:
    """Split groups so that each read is a group of its own, since an adapter reads a whole one."""
    for name in dict.fromkeys(read.group for read in reads):
        wiring = wiring.split(name, {read.name: slice(read.first, read.stop) for read in reads if read.group == name})
    return wiring


def monitored(circuit: Circuit) -> Circuit:
    """Add a group that repeats every population's spikes a tick later. Any part of it can be read alone."""
    wiring = circuit.wiring
    size = sum(place.rows.size for place in circuit.outputs)
    outputs = []
    totals: dict[str, scipy.sparse.csr_matrix] = {}
    first = 0
    for place in circuit.outputs:
        rows = first + np.arange(place.rows.size)
        first += len(rows)
        repeat = MEMORYLESS_THRESHOLD * scipy.sparse.identity(len(rows), np.int64)
        shape = size, wiring.group(place.part).size
        totals[place.part] = embedded(repeat, rows, place.rows.ravel(), shape) + totals.get(place.part, 0)
        outputs.append(place._replace(part=MONITOR, rows=rows.reshape(place.rows.shape), tick=place.tick + 1))
    links = [link for source, weights in totals.items() for link in whole_links(source, MONITOR, weights)]
    monitor = Group(MONITOR, COMPARATOR, np.zeros(size, np.int32), helpers=size)
    wiring = replace(wiring, groups=(*wiring.groups, monitor), links=(*wiring.links, *links))
    return replace(circuit, wiring=wiring, outputs=tuple(outputs))


def holding(circuit: Circuit, inputs: Mapping[str, Array], copies: int) -> Wiring:
    """Return copies whose input is held on the chip: neurons replay the first samples in every cycle."""
    wiring = circuit.wiring.side_by_side(copies)
    (port,) = wiring.ports
    first = {name: values[:, :copies] for name, values in inputs.items()}
    fed = circuit.feed(first, copies, circuit.ticks(1, copies))[INPUT]
    each_cycle = fed.reshape(-1, wiring.cycle, port.size).sum(0)
    weights = np.roll(each_cycle, -1, 0).T  # the ring's spike takes a tick to arrive
    if not port.is_graded:
        weights = MEMORYLESS_THRESHOLD * weights
    senders = Group(INPUT, VALUE if port.is_graded else COMPARATOR, np.zeros(port.size, np.int32), helpers=port.size)
    clock, links = ring(_REPLAY, wiring.cycle)
    links += whole_links(_REPLAY, INPUT, weights)
    return Wiring((), (*wiring.groups, clock, senders), (*wiring.links, *links), wiring.cycle)
