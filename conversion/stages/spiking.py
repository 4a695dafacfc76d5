"""The stage that a back end runs: populations of neurons, and the projections that feed them.

Every signal is `[steps, batch, slots, channels]`. A slot is a position in a sampled tree; other samples have one.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import CURRENT_MAX, EXPONENT_MAX, WEIGHT_BITS, freeze, largest_weight, require_range
from spikeloom.conversion.neuron import IntegerNeuron
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.stage import Batch, Shape, Stage
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.conversion.trace_neuron import TraceNeuron

# With any inputs at all, a current then fits int32, so every back end counts the same violations.
WORST_CURRENT = 2**30
_MAX_UNROLLED_STEPS = 2  # a second tap would need relays


class RangeError(ValueError):
    """A value does not fit its number format. A scale that is `excess` times smaller may mend it."""

    def __init__(self, population: "Population", problem: str, excess: float = 2) -> None:
        super().__init__(f"{population.name}: {problem}")
        self.layer = population.layer
        self.excess = excess


@stored("input")
@dataclass(frozen=True)
class Input:
    """A signal from the host: integers up to `peak` in size if graded, else spikes."""

    name: str
    slots: int
    channels: int
    peak: int
    graded: bool = True


@stored("projection")
@dataclass(frozen=True, eq=False)
class Projection:
    """Adds `floor(weights · x · 2^exponent)` to a slot's current. `weights` is int8 `[out, in]`.

    They are a dense array, or a CSR matrix. If the source is the population itself, x is its last step's spikes.
    If the source has k times the slots of its target, x is the sum of k slots in a row.
    The chip holds each weight in so many `bits`, its sign included.
    """

    source: str
    weights: Any
    exponent: int
    bits: int = field(default=WEIGHT_BITS, metadata={"optional": True})

    def __post_init__(self) -> None:
        freeze(self.weights, np.int8, 2, f"weights from {self.source}")
        require_range(f"the bits of weights from {self.source}", self.bits, 2, WEIGHT_BITS)
        if self.bits < WEIGHT_BITS:
            require_range(f"the largest weight from {self.source}", self.largest, 0, largest_weight(self.bits))

    @property
    def largest(self) -> int:
        return int(abs(self.weights.astype(np.int16)).max())

    @property
    def fan_out(self) -> Array:
        """The number of synapses that each of the source's channels has."""
        return np.asarray((self.weights != 0).sum(0)).ravel()


@stored("population")
@dataclass(frozen=True, eq=False)
class Population:
    """`slots × channels` neurons of one layer. All slots share the weights and the bias.

    Attributes:
        unit: The fixed-point scale: the integer that stands for 1.0.
        is_gate: They are OR gates, which pass on any spike, and not neurons of the model.
        removed: The model's channels that were left out because nothing reads them.
    """

    name: str
    layer: int
    slots: int
    neuron: IntegerNeuron
    bias: Array
    projections: tuple[Projection, ...]
    unit: int
    is_gate: bool = False
    removed: tuple[int, ...] = field(default=(), metadata={"optional": True})

    def __post_init__(self) -> None:
        freeze(self.bias, np.int32, 1, f"the bias of {self.name}")

    @property
    def channels(self) -> int:
        return len(self.bias)

    @property
    def forward_projections(self) -> tuple[Projection, ...]:
        return tuple(projection for projection in self.projections if projection.source != self.name)

    @property
    def largest_bias(self) -> int:
        return int(np.abs(self.bias.astype(np.int64)).max())


@stored("spiking_stage")
@dataclass(frozen=True, eq=False)
class SpikingStage(Stage):
    """A spiking network, whose populations read earlier ones and may read themselves. Every sample starts at rest."""

    steps: int
    inputs: tuple[Input, ...]
    populations: tuple[Population, ...]

    def __post_init__(self) -> None:
        if len(self.signals) != len(self.inputs) + len(self.populations):
            raise ValueError("two signals share a name")
        if len({isinstance(population.neuron, TraceNeuron) for population in self.populations}) > 1:
            raise ValueError("only some of its neurons have traces")
        earlier = {signal.name for signal in self.inputs}
        for population in self.populations:
            self._check_wiring(population, earlier)
            self._check_ranges(population)
            earlier.add(population.name)

    def check(self, shapes: dict[str, Shape]) -> None:
        is_first = not shapes  # then its caller feeds it
        for signal in self.inputs:
            fitting = [Shape(channels, self.steps, signal.slots) for channels in (signal.channels, None)]
            if not is_first and shapes.get(signal.name) not in fitting:
                raise ValueError(f"no stage gives {signal.name} in the shape that the neurons read")
        for population in self.populations:
            shapes[population.name] = Shape(population.channels, self.steps, population.slots)

    def run(self, batch: Batch) -> None:
        record = batch.runners[self].run(batch.signals)
        batch.signals |= record.spikes
        batch.extents |= record.extents

    @cached_property
    def signals(self) -> dict[str, Input | Population]:
        signals: tuple[Input | Population, ...] = (*self.inputs, *self.populations)
        return {signal.name: signal for signal in signals}

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The populations that no other reads, which are all that the host needs."""
        read = {projection.source for population in self.populations for projection in population.forward_projections}
        return tuple(population.name for population in self.populations if population.name not in read)

    @property
    def is_stock(self) -> bool:
        """Whether all its neurons are `StockNeuron`s, as those of trees and streams are."""
        return all(isinstance(population.neuron, StockNeuron) for population in self.populations)

    @property
    def has_traces(self) -> bool:
        return isinstance(self.populations[0].neuron, TraceNeuron)

    @property
    def chip_refusal(self) -> str | None:
        """Why it has no graph for the chip, or None if it has one."""
        return next(filter(None, (population.neuron.chip_refusal for population in self.populations)), None)

    @cached_property
    def is_unrolled(self) -> bool:
        """Whether the chip has separate neurons for each step, and so takes a new sample at every Lava time step.

        Such neurons must be stateless, which leaves too small a range for graded input.
        """
        if not self.is_stock or self.steps > _MAX_UNROLLED_STEPS or any(s.graded for s in self.inputs):
            return False
        return not any(population.neuron.has_memory for population in self.populations)

    def fan_in(self, population: Population, projection: Projection) -> int:
        return self.signals[projection.source].slots // population.slots

    def is_graded(self, name: str) -> bool:
        signal = self.signals[name]
        return isinstance(signal, Input) and signal.graded

    def peak(self, population: Population, projection: Projection) -> int:
        """Return a bound on `|x|`, the projection's pooled input."""
        source = self.signals[projection.source]
        return (source.peak if isinstance(source, Input) else 1) * self.fan_in(population, projection)

    def largest_sum(self, population: Population, projection: Projection) -> int:
        """Return a bound on `|weights · x|` over all inputs."""
        return self.peak(population, projection) * int(abs(projection.weights.astype(np.int32)).sum(1).max())

    def limit(self, population: Population) -> int:
        """Return the largest value that the chip holds for a population. Beyond it, a step is a range violation."""
        neuron = population.neuron
        if self.is_unrolled and isinstance(neuron, StockNeuron):
            return neuron.stateless_limit
        return neuron.limit(self.steps, population.largest_bias)

    def _check_wiring(self, population: Population, earlier: set[str]) -> None:
        neuron = population.neuron
        if not population.forward_projections:
            raise ValueError(f"{population.name} has no input")
        if isinstance(neuron, TraceNeuron) and neuron.channels != population.channels:
            raise ValueError(f"{population.name} has constants for {neuron.channels:,} channels")
        for projection in population.projections:
            what = f"the exponent of weights from {projection.source}"
            require_range(what, projection.exponent, population.neuron.min_exponent, EXPONENT_MAX)
            is_sparse = scipy.sparse.issparse(projection.weights)
            if is_sparse and (projection.source == population.name or not self.has_traces):
                raise ValueError(f"the weights from {projection.source} to {population.name} must be dense")
            if projection.source not in earlier and not (projection.source == population.name and self.has_traces):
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
        limit = self.limit(population)
        bias = population.largest_bias
        if limit <= 0:
            raise RangeError(population, f"the threshold can outgrow the 16-bit limit {CURRENT_MAX:,}")
        if bias > limit:
            neuron = np.abs(population.bias).argmax()
            raise RangeError(population, f"the bias reaches {bias:,} in neuron {neuron}, above the limit {limit:,}")
        worst = sum(self.largest_sum(population, p) << max(p.exponent, 0) for p in population.projections)
        if worst > WORST_CURRENT:
            raise RangeError(population, f"the current could reach {worst:,}, above {WORST_CURRENT:,}")
