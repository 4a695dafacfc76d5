"""The interface of a network's stages, and the batch and the runners that they work with."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.ranges import Extent

FEATURES, LOGITS = "features", "logits"


class SparseProduct(Protocol):
    """Computes `weights @ values` somewhere else than on the host, and counts the `synapses` that it has built."""

    synapses: int

    def __call__(self, weights: scipy.sparse.csr_matrix, values: Array) -> Array: ...


class Shape(NamedTuple):
    """A signal's size for one node. `channels` is None where the graph's features decide it."""

    channels: int | None
    steps: int = 1
    slots: int = 1


class Work(NamedTuple):
    """A row of the report: what was done, where, and how many operations of each kind it took."""

    title: str
    place: str
    amounts: Mapping[str, float]


@dataclass(frozen=True)
class Record:
    """The spikes and value ranges that a runner recorded for one batch.

    Attributes:
        spikes: For each population's name, uint8 `[steps, batch, slots, channels]`.
        extents: For each population's name, the range of its potentials. Empty if they cannot be seen.
        states: Each population's state after the last step, from `Runner.resume`.
        margins: From it too, how far each potential was above its threshold, in the shape of the spikes.
    """

    spikes: dict[str, Array]
    extents: dict[str, Extent] = field(default_factory=dict)
    states: dict[str, Any] = field(default_factory=dict)
    margins: dict[str, Array] = field(default_factory=dict)


class Runner(ABC):
    """Runs one spiking stage for a back end.

    Attributes:
        width: Every batch but the last is a multiple of this many samples.
        is_thread_safe: Several batches may run at once.
    """

    width = 1
    is_thread_safe = False

    @abstractmethod
    def run(self, inputs: Mapping[str, Array]) -> Record:
        """Run a batch. `inputs` has integers `[steps, batch, slots, channels]` under each input's name."""

    def resume(self, inputs: Mapping[str, Array], states: Mapping[str, Any]) -> Record:
        """Run any number of steps from an earlier record's `states`, or from rest if there are none."""
        raise NotImplementedError


@dataclass
class Batch:
    """A batch of samples on its way through a network.

    Attributes:
        source: What the host stages read: a `Source`, or `Queries`.
        nodes: Positions in `source.ids`.
        runners: What runs each spiking stage.
        sparse_product: If set, it takes the host's place in sums over edges.
        signals: What the stages have written so far, by name.
        extents: The range of each population's potentials, where the runner can see them.
    """

    source: Any
    nodes: Array
    runners: Mapping[Any, Runner] = field(default_factory=dict)
    sparse_product: SparseProduct | None = None
    signals: dict[str, Any] = field(default_factory=dict)
    extents: dict[str, Extent] = field(default_factory=dict)

    @property
    def logits(self) -> Array:
        """The last stage's result: int64 `[nodes, outputs]`."""
        logits: Array = self.signals[LOGITS]
        return logits


class Stage(ABC):
    """One stage of an integer network. It is immutable, and reads and writes a batch's signals by name.

    Attributes:
        reads_whole_graph: Its batch must hold every node, in order.
        sums_over_edges: It can hand its sums to a `SparseProduct`.
    """

    reads_whole_graph: ClassVar[bool] = False
    sums_over_edges: ClassVar[bool] = False

    @abstractmethod
    def check(self, shapes: dict[str, Shape]) -> None:
        """Raise ValueError unless it fits the signals in `shapes`, then add its own. Kernels check no bounds."""

    @abstractmethod
    def run(self, batch: Batch) -> None:
        """Add its signals to the batch."""

    def count(self, batch: Batch) -> list[Work]:
        """Count the host's operations on a batch that has run."""
        return []


class LastStage(Stage):
    """A stage that can write the logits. `scale` turns them into real numbers."""

    scale: float


def layer_title(signal: str, part: str) -> str:
    """Return a title for the report, such as `layer 1 projection` for the signal `layer1.values`."""
    number = signal.partition(".")[0].removeprefix("layer")
    return f"layer {number} {part}"
