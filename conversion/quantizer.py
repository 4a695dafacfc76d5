"""Spiking layers with float weights, and their quantization into the integer network."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import FloatPart
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.formats import WEIGHT_BITS, WEIGHT_MAX, quantize_narrow, quantize_weights
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.gather import Gather
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stages.stage import Stage
from spikeloom.conversion.stock_neuron import MEMORYLESS_THRESHOLD, MIN_DECAY, StockNeuron

_INT32_MAX = 2**31 - 1
_UNITS_TRIED = [1 << power for power in range(2, 13)]
_GATE = StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD, schedule=(1 - MEMORYLESS_THRESHOLD,))


@stored("part")
@dataclass(frozen=True)
class Part:
    """The place of the signal `source` in a concatenation, from the channel `first` on. Overlapping parts add up."""

    source: str
    first: int
    channels: int

    @property
    def columns(self) -> slice:
        return slice(self.first, self.first + self.channels)


def round_weights(scaled: Array, bits: int, is_graded: bool) -> tuple[Array, int]:
    """Return the mantissas and the exponent of weights that are already on their neurons' scale."""
    if bits < WEIGHT_BITS:
        return quantize_narrow(scaled, bits, is_graded)
    return quantize_weights(scaled)


def quantize_bias(bias: Array, gain: float) -> Array:
    rounded: Array = np.rint(bias.astype(np.float64) * gain)
    return rounded


def quantize_readout(weights: Array, bias: Array) -> tuple[Array, Array, float]:
    """Return int8 weights, an int64 bias, and the real number that 1 stands for in both."""
    scale = float(np.abs(weights).max()) / WEIGHT_MAX or 1.0
    mantissas = np.rint(weights.astype(np.float64) / scale).astype(np.int8)
    return mantissas, np.rint(bias / scale).astype(np.int64), scale


@stored("float_projection")
@dataclass(frozen=True, eq=False)
class FloatProjection:
    """Float synapses: `weights · scale`, `[out, in]`, applied to the integer signals in `parts`."""

    parts: tuple[Part, ...]
    weights: Array
    scale: float

    def quantize(self, gain: float, bits: int, graded: Collection[str]) -> list[Projection]:
        """Return an integer projection for each part. `graded` names the signals that are values, not spikes."""
        mantissas, exponent = round_weights(self.scaled(gain), bits, self.parts[0].source in graded)
        return [Projection(part.source, mantissas[:, part.columns].copy(), exponent, bits) for part in self.parts]

    def narrowing_error(self, gain: float, bits: int, graded: Collection[str]) -> float:
        """Return the squared error of quantizing to so few bits, in the float model's numbers."""
        scaled = self.scaled(gain)
        mantissas, exponent = quantize_narrow(scaled, bits, self.parts[0].source in graded)
        return float(np.square((scaled - mantissas * 2.0**exponent) / (gain * self.scale)).sum())

    def scaled(self, gain: float) -> Array:
        return self.weights.astype(np.float64) * (gain * self.scale)


@stored("float_population")
@dataclass(frozen=True, eq=False)
class FloatPopulation:
    """The float neurons of one layer at one hop. Each of the `biases` is rounded on its own, as in training."""

    name: str
    layer: int
    slots: int
    neuron: FloatNeuron
    biases: tuple[Array, ...]
    projections: tuple[FloatProjection, ...]
    weight_bits: int = field(default=WEIGHT_BITS, metadata={"optional": True})

    @property
    def sources(self) -> set[str]:
        return {part.source for projection in self.projections for part in projection.parts}

    def best_unit(self, graded: Collection[str]) -> int:
        """Return the scale at which weights of fewer than 8 bits have the least clipping and rounding error."""

        def error(unit: int) -> float:
            return sum(p.narrowing_error(self.neuron.drive * unit, self.weight_bits, graded) for p in self.projections)

        return min(reversed(_UNITS_TRIED), key=error)

    def quantize(self, unit: int, steps: int, graded: Collection[str]) -> Population:
        gain = self.neuron.drive * unit
        projections = tuple(
            rounded for real in self.projections for rounded in real.quantize(gain, self.weight_bits, graded)
        )
        neuron = self.neuron.as_stock(unit, steps)
        total = np.sum([quantize_bias(bias, gain) for bias in self.biases], 0)
        bias = np.clip(total, -_INT32_MAX, _INT32_MAX).astype(np.int32)
        return Population(self.name, self.layer, self.slots, neuron, bias, projections, unit)


@stored("gate")
@dataclass(frozen=True)
class Gate:
    """OR gates: neurons that fire whenever an input does. They take a maximum of spikes, or concatenate signals."""

    name: str
    layer: int
    slots: int
    parts: tuple[Part, ...]

    @property
    def sources(self) -> set[str]:
        return {part.source for part in self.parts}

    def quantize(self, unit: int, steps: int, graded: Collection[str]) -> Population:
        channels = max(part.columns.stop for part in self.parts)
        identity = np.eye(channels, dtype=np.int8)
        projections = tuple(Projection(part.source, identity[:, part.columns].copy(), 0) for part in self.parts)
        bias = np.zeros(channels, np.int32)
        return Population(self.name, self.layer, self.slots, _GATE, bias, projections, unit=1, is_gate=True)


@stored("float_chain")
@dataclass(frozen=True, eq=False)
class FloatChain(FloatPart):
    """A whole `Chain` in float: the host's input stage, the populations, and the readout.

    `readout_weights` is `[steps or 1, channels, outputs]`.
    """

    gather: Gather
    inputs: tuple[Input, ...]
    populations: tuple[FloatPopulation | Gate, ...]
    readout_source: str
    readout_weights: Array
    readout_bias: Array

    @property
    def layers_reading_values(self) -> set[int]:
        return {population.layer for population in self.populations if population.sources & self.graded}

    @property
    def units_for_narrow_weights(self) -> dict[int, int]:
        """The best scale for each layer with fewer than 8 bits. Its hops share their weights, so the root's decide."""
        roots = {p.layer: p for p in reversed(self.populations) if isinstance(p, FloatPopulation)}
        return {layer: root.best_unit(self.graded) for layer, root in roots.items() if root.weight_bits < WEIGHT_BITS}

    @property
    def graded(self) -> set[str]:
        return {signal.name for signal in self.inputs if signal.graded}

    def quantize(self, units: Sequence[int]) -> tuple[Stage, ...]:
        steps = self.gather.steps
        return self.stages(tuple(real.quantize(units[real.layer - 1], steps, self.graded) for real in self.populations))

    def stages(self, populations: tuple[Population, ...]) -> tuple[Stage, ...]:
        """Return the chain's stages around its quantized `populations`."""
        neurons = SpikingStage(self.gather.steps, self.inputs, populations)
        readout = Readout(self.readout_source, *quantize_readout(self.readout_weights, self.readout_bias))
        return self.gather, neurons, readout
