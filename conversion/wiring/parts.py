"""Groups of Lava's neurons, and the links between them. Every link delays by one tick, a Lava time step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import EXPONENT_MAX, WEIGHT_BITS, WEIGHT_MAX
from spikeloom.conversion.stock_neuron import DECAY_ONE, MEMORYLESS_THRESHOLD, MIN_DECAY

INPUT, CLOCK = "input", "clock"


class Dynamics(NamedTuple):
    """A Lava process and its parameters. A LIFReset starts afresh at `first_tick` of each cycle."""

    process: Literal["LIF", "LIFReset", "GradedVec", "GradedReluVec"]
    du: int = 0
    dv: int = 0
    vth: int = 0
    first_tick: int = 0

    @property
    def is_graded(self) -> bool:
        return self.process.startswith("Graded")


# It fires at each tick at which its input and bias reach MEMORYLESS_THRESHOLD. Lava adds 1 to du.
COMPARATOR = Dynamics("LIF", du=DECAY_ONE - 1, dv=DECAY_ONE - MIN_DECAY, vth=MEMORYLESS_THRESHOLD - 1)
VALUE = Dynamics("GradedVec")
RECTIFIER = Dynamics("GradedReluVec")  # it sends its input if that is positive, so one pulse can clear it


@dataclass(frozen=True, eq=False)
class Group:
    """Neurons with equal dynamics, each with a `bias`. `helpers` counts the clock and relay neurons among them.

    Attributes:
        owner: The population that it is or serves, if there is only one.
        channels: Its neurons are so many channels, slot after slot.
        copies: They are so many like sets, one after another.
        sends: How often each neuron sends in a sample, if that does not follow its owner's spikes.
    """

    name: str
    dynamics: Dynamics
    bias: Array
    helpers: int
    owner: str = ""
    channels: int = 1
    copies: int = 1
    sends: int | None = None

    @property
    def size(self) -> int:
        return len(self.bias)


class Port(NamedTuple):
    """An input at which the host sends `size` values, or spikes, at each tick."""

    name: str
    size: int
    is_graded: bool


@dataclass(frozen=True, eq=False)
class Link:
    """Sparse synapses that add `weights · source · 2^exponent` to the target.

    The weights are in the chip's own format, of which it holds only the highest `bits`.
    """

    source: str
    target: str
    weights: scipy.sparse.csr_matrix
    exponent: int
    is_projection: bool = False
    bits: int = WEIGHT_BITS

    @property
    def is_whole(self) -> bool:
        """Whether it has 8 bits and rounds nothing, so that its weights may be added to another's."""
        return self.bits == WEIGHT_BITS and self.exponent >= -1


@dataclass(frozen=True, eq=False)
class Wiring:
    """A whole graph of ports, groups and links, whose timing repeats every `cycle` ticks."""

    ports: tuple[Port, ...]
    groups: tuple[Group, ...]
    links: tuple[Link, ...]
    cycle: int

    def group(self, name: str) -> Group:
        return next(group for group in self.groups if group.name == name)

    def is_graded(self, source: str) -> bool:
        ports = {port.name: port.is_graded for port in self.ports}
        return ports[source] if source in ports else self.group(source).dynamics.is_graded

    def side_by_side(self, copies: int) -> "Wiring":
        """Return independent copies in one wiring. Each port and group holds its copies one after another."""
        ports = tuple(port._replace(size=copies * port.size) for port in self.ports)
        groups = tuple(
            replace(g, bias=np.tile(g.bias, copies), helpers=copies * g.helpers, copies=copies) for g in self.groups
        )
        links = tuple(
            replace(link, weights=scipy.sparse.block_diag([link.weights] * copies, "csr")) for link in self.links
        )
        return Wiring(ports, groups, links, self.cycle)

    def split(self, name: str, pieces: Mapping[str, slice | Array]) -> "Wiring":
        """Return the wiring with a group split into the named `pieces`."""
        whole = self.group(name)
        groups = [group for group in self.groups if group is not whole]
        groups += [replace(whole, name=piece, bias=whole.bias[rows]) for piece, rows in pieces.items()]

        def pieces_of(end: str) -> Mapping[str, slice | Array]:
            return pieces if end == name else {end: slice(None)}

        links = []
        for link in self.links:
            for target, rows in pieces_of(link.target).items():
                for source, columns in pieces_of(link.source).items():
                    weights = link.weights[rows][:, columns]
                    if weights.nnz or link.source != link.target:
                        links.append(replace(link, source=source, target=target, weights=weights))
        return replace(self, groups=tuple(groups), links=tuple(links))


def whole_links(source: str, target: str, weights: scipy.sparse.spmatrix) -> Iterator[Link]:
    """Yield few links that add up to any integer `weights`. One with over 7 significant bits takes two synapses."""
    left = scipy.sparse.csr_matrix(weights, dtype=np.int64, copy=True)
    left.eliminate_zeros()
    while left.nnz:
        sizes = np.abs(left.data)
        exponent = 0
        while sizes.max() > WEIGHT_MAX << exponent and exponent < EXPONENT_MAX:
            exponent += 1
        is_taken = (sizes % (1 << exponent) == 0) | (2 * sizes > WEIGHT_MAX << exponent)
        mantissas = left.copy()
        mantissas.data = np.sign(left.data) * np.minimum(sizes >> exponent, WEIGHT_MAX) * is_taken
        left.data -= mantissas.data << exponent
        left.eliminate_zeros()
        mantissas.eliminate_zeros()
        yield Link(source, target, doubled(mantissas), exponent - 1)


def doubled(mantissas: scipy.sparse.spmatrix) -> scipy.sparse.csr_matrix:
    """Double the mantissas, as the chip holds only even weights of mixed sign. Lower the exponent by 1 to match."""
    return 2 * scipy.sparse.csr_matrix(mantissas, dtype=np.int32)


def ring(name: str, cycle: int) -> tuple[Group, list[Link]]:
    """Return a ring of clock neurons, whose neuron k fires at tick k of every cycle.

    Each fires the next. The first has a bias instead, and is held back by all but the last.
    """
    bias = np.zeros(cycle, np.int32)
    bias[0] = MEMORYLESS_THRESHOLD
    weights = MEMORYLESS_THRESHOLD * np.eye(cycle, k=-1, dtype=np.int32)
    weights[0, :-1] = -MEMORYLESS_THRESHOLD
    return Group(name, COMPARATOR, bias, helpers=cycle), list(whole_links(name, name, weights))


def padded(weights: Any, rows: int, columns: int) -> scipy.sparse.csr_matrix:
    """Return the weights with further empty rows and columns."""
    matrix = scipy.sparse.csr_matrix(weights, copy=True)
    matrix.resize(rows, columns)
    return matrix


def embedded(
    weights: scipy.sparse.spmatrix, rows: Array, columns: Array, shape: tuple[int, int]
) -> scipy.sparse.csr_matrix:
    """Place `weights` at these `rows` and `columns` of a larger matrix."""
    entries = weights.tocoo()
    return scipy.sparse.csr_matrix((entries.data, (rows[entries.row], columns[entries.col])), shape)
