"""The integer network: stages that read and write named signals, each `[steps, batch, slots, channels]`.

Back ends run the spiking stages. The other stages run on the host, the same way for every back end.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import CURRENT_MAX, EXPONENT_MAX, EXPONENT_MIN, freeze, require_range
from spikeloom.conversion.graph_stages import FEATURES, Aggregate, Encode, Project
from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.ranges import potential_limit

# With any inputs at all, a current then fits int32, so every back end counts the same violations.
WORST_CURRENT = 2**30


class RangeError(ValueError):
    """A value cannot be held in its number format. A smaller unit may mend it."""

    def __init__(self, population: "Population", problem: str) -> None:
        super().__init__(f"{population.name}: {problem}")
        self.layer = population.layer


@dataclass(frozen=True)
class Input:
    """A signal from the host: integers up to `peak` in size if graded, else spikes."""

    name: str
    slots: int
    channels: int
    peak: int
    graded: bool = True


@dataclass(frozen=True, eq=False)
class Projection:
    """Adds `floor(weights · x · 2^exponent)` to a slot's current. `weights` is int8 `[out, in]`.

    If the source has k times the slots of its target, x is the sum of k slots in a row.
    """

    source: str
    weights: Array
    exponent: int

    def __post_init__(self) -> None:
        freeze(self.weights, np.int8, 2, f"weights from {self.source}")
        require_range(f"the exponent of weights from {self.source}", self.exponent, EXPONENT_MIN, EXPONENT_MAX)


@dataclass(frozen=True, eq=False)
class Population:
    """`slots × channels` neurons; slots share weights and bias. `unit` is the integer that stands for 1.0.

    A gate is an OR over neighbours' spikes, not one of the model's neurons.
    """

    name: str
    layer: int
    slots: int
    neuron: Neuron
    bias: Array
    projections: tuple[Projection, ...]
    unit: int
    is_gate: bool = False

    def __post_init__(self) -> None:
        freeze(self.bias, np.int32, 1, f"the bias of {self.name}")

    @property
    def channels(self) -> int:
        return len(self.bias)


@dataclass(frozen=True, eq=False)
class SpikingStage:
    """Populations in the order in which they feed each other. Each starts every sample at rest."""

    steps: int
    inputs: tuple[Input, ...]
    populations: tuple[Population, ...]

    def __post_init__(self) -> None:
        if len(self.signals) != len(self.inputs) + len(self.populations):
            raise ValueError("two signals share a name")
        earlier = {signal.name for signal in self.inputs}
        for population in self.populations:
            self._check_wiring(population, earlier)
            self._check_ranges(population)
            earlier.add(population.name)

    @cached_property
    def signals(self) -> dict[str, Input | Population]:
        signals: tuple[Input | Population, ...] = (*self.inputs, *self.populations)
        return {signal.name: signal for signal in signals}

    def fan_in(self, population: Population, projection: Projection) -> int:
        return self.signals[projection.source].slots // population.slots

    def is_graded(self, name: str) -> bool:
        signal = self.signals[name]
        return isinstance(signal, Input) and signal.graded

    def peak(self, population: Population, projection: Projection) -> int:
        """A bound on `|x|`."""
        source = self.signals[projection.source]
        return (source.peak if isinstance(source, Input) else 1) * self.fan_in(population, projection)

    def largest_sum(self, population: Population, projection: Projection) -> int:
        """A bound on `|weights · x|` over all inputs."""
        return self.peak(population, projection) * int(np.abs(projection.weights.astype(np.int32)).sum(1).max())

    def limit(self, population: Population) -> int:
        """The largest potential that the chip holds; beyond it, a step counts as a range violation."""
        return potential_limit(population.neuron, self.steps)

    def _check_wiring(self, population: Population, earlier: set[str]) -> None:
        if not population.projections:
            raise ValueError(f"{population.name} has no input")
        for projection in population.projections:
            if projection.source not in earlier:
                raise ValueError(f"{population.name} reads {projection.source}, which does not come before it")
            source = self.signals[projection.source]
            is_pooled = source.slots != population.slots
            if (
                projection.weights.shape != (population.channels, source.channels)
                or source.slots % population.slots
                or (is_pooled and self.is_graded(source.name))
            ):
                raise ValueError(f"the shape of {source.name} does not fit {population.name}")

    def _check_ranges(self, population: Population) -> None:
        limit, bias = self.limit(population), int(np.abs(population.bias.astype(np.int64)).max())
        if limit <= 0:
            raise RangeError(population, f"the threshold can outgrow the 16-bit limit {CURRENT_MAX:,}")
        if bias > limit:
            raise RangeError(population, f"the bias reaches {bias:,}, above the limit {limit:,}")
        worst = sum(self.largest_sum(population, p) << max(p.exponent, 0) for p in population.projections)
        if worst > WORST_CURRENT:
            raise RangeError(population, f"the current could reach {worst:,}, above {WORST_CURRENT:,}")


@dataclass(frozen=True)
class TreeGather:
    """Samples each node's tree. For each hop, gives its slots' features and their children's sum or max.

    With an `input_threshold`, it gives the features' on and off spikes instead, and leaves their sum to the synapses.
    """

    steps: int
    fanouts: tuple[int, ...]
    history_share: float
    walk: bool
    seed: int
    takes_max: bool
    input_threshold: int = field(default=0, metadata={"optional": True})

    @property
    def pools(self) -> bool:
        """Whether the host makes one signal of a slot's children."""
        return self.takes_max or not self.input_threshold

    def signal_names(self, hop: int) -> tuple[str, str]:
        """Those of a hop's slots and of their children."""
        return f"features.hop{hop}", f"neighbours.hop{hop}" if self.pools else f"features.hop{hop + 1}"


@dataclass(frozen=True, eq=False)
class Readout:
    """`logits = bias + Σ spikes[step] · weights[step]`, with int8 weights `[steps or 1, channels, classes]`.

    The largest logit wins, and the first class on a tie. `scale` turns logits into real ones.
    """

    source: str
    weights: Array
    bias: Array
    scale: float

    def __post_init__(self) -> None:
        freeze(self.weights, np.int8, 3, "the readout's weights")
        freeze(self.bias, np.int64, 1, "the readout's bias")


Stage = TreeGather | SpikingStage | Readout | Project | Encode | Aggregate


@dataclass(frozen=True, eq=False)
class Network:
    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        readout = self.stages[-1]
        if isinstance(readout, Aggregate) and not readout.is_hidden:
            self._check_graph_stages()
            return
        if not isinstance(readout, Readout):
            raise ValueError("the last stage must give logits")
        shapes = {p.name: (stage.steps, p.slots, p.channels) for stage, p in self.populations()}
        steps, slots, channels = shapes.get(readout.source, (0, 0, 0))
        fitting = {(count, channels, len(readout.bias)) for count in (1, steps)}
        if slots != 1 or readout.weights.shape not in fitting:
            raise ValueError(f"the readout's shape does not fit {readout.source}")

    @property
    def spiking_stages(self) -> tuple[SpikingStage, ...]:
        return tuple(stage for stage in self.stages if isinstance(stage, SpikingStage))

    @property
    def readout(self) -> Readout | Aggregate:
        """The stage that gives the logits."""
        readout = self.stages[-1]
        assert isinstance(readout, Readout | Aggregate)
        return readout

    @property
    def reads_whole_graph(self) -> bool:
        """If so, it runs on all nodes at once. Otherwise each node is a sample of its own."""
        return isinstance(self.readout, Aggregate)

    @property
    def sample_name(self) -> str:
        return "node" if self.reads_whole_graph else "tree"

    def populations(self) -> Iterator[tuple[SpikingStage, Population]]:
        return ((stage, population) for stage in self.spiking_stages for population in stage.populations)

    def _check_graph_stages(self) -> None:
        """Kernels check no bounds, so every width must agree."""
        widths: dict[str, int] = {}
        for stage in self.stages:
            if isinstance(stage, Project):
                inputs, widths[stage.name] = stage.weights.shape
                fits = stage.source == FEATURES or widths[stage.source] == inputs
            elif isinstance(stage, Encode):
                widths[stage.name], fits = widths[stage.source], stage.full > 0
            elif isinstance(stage, SpikingStage):
                widths |= {population.name: population.channels for population in stage.populations}
                fits = all((s.slots, s.channels) == (1, widths[s.name]) for s in stage.inputs)
            elif isinstance(stage, Aggregate):
                widths[stage.name] = len(stage.bias)
                joined = len(stage.bias) * (1 if stage.is_hidden else stage.heads)
                fits = (widths[stage.source], widths[stage.spikes]) == (joined, 2 * stage.heads)
            else:
                fits = False
            if not fits:
                raise ValueError(f"a {type(stage).__name__} stage does not fit those before it")
