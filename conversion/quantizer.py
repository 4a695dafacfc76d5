"""Spiking layers with real-valued weights, and how each part of them is rounded into the integer network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.arithmetic import Arithmetic
from spikeloom.conversion.checkpoint import FloatPart
from spikeloom.conversion.encoding import stored
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.formats import EXPONENT_MIN, ONE, WEIGHT_MAX, quantize_weights
from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.stages.gather import Gather
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stages.stage import Stage
from spikeloom.conversion.stock_neuron import LEAST_KEPT, MEMORYLESS_THRESHOLD, StockNeuron

_INT32_MAX = 2**31 - 1
_GATE = Neuron(leak=0, threshold=1, decay=ONE, gain=0)
_STOCK_GATE = StockNeuron(LEAST_KEPT, MEMORYLESS_THRESHOLD, schedule=(1 - MEMORYLESS_THRESHOLD,))


@stored("part")
@dataclass(frozen=True)
class Part:
    """The signal `source`, as the channels from `first` on of something wider. Parts that overlap add up."""

    source: str
    first: int
    channels: int

    @property
    def columns(self) -> slice:
        return slice(self.first, self.first + self.channels)


def least_exponent(parts: Sequence[Part], arithmetic: Arithmetic) -> int:
    """Below 0, a projection rounds its own sum. Several parts act as one input only if none does."""
    return EXPONENT_MIN if arithmetic == "simulator" and len(parts) == 1 else 0


def quantize_bias(bias: Array, gain: float) -> Array:
    rounded: Array = np.rint(bias.astype(np.float64) * gain)
    return rounded


def quantize_readout(weights: Array, bias: Array) -> tuple[Array, Array, float]:
    """int8 weights, an int64 bias, and the real number that 1 stands for in both."""
    scale = float(np.abs(weights).max()) / WEIGHT_MAX or 1.0
    mantissas = np.rint(weights.astype(np.float64) / scale).astype(np.int8)
    return mantissas, np.rint(bias / scale).astype(np.int64), scale


@stored("float_projection")
@dataclass(frozen=True, eq=False)
class FloatProjection:
    """`weights`, `[out, in]`, times `scale` act on the integers of the `parts`."""

    parts: tuple[Part, ...]
    weights: Array
    scale: float

    def quantize(self, gain: float, arithmetic: Arithmetic) -> list[Projection]:
        scaled = self.weights.astype(np.float64) * (gain * self.scale)
        mantissas, exponent = quantize_weights(scaled, least_exponent(self.parts, arithmetic))
        return [Projection(part.source, mantissas[:, part.columns].copy(), exponent) for part in self.parts]


@stored("float_population")
@dataclass(frozen=True, eq=False)
class FloatPopulation:
    """Each of the `biases` is rounded on its own, as the layer that it comes from does in training."""

    name: str
    layer: int
    slots: int
    neuron: FloatNeuron
    biases: tuple[Array, ...]
    projections: tuple[FloatProjection, ...]

    @property
    def sources(self) -> set[str]:
        return {part.source for projection in self.projections for part in projection.parts}

    def quantize(self, unit: int, steps: int, arithmetic: Arithmetic) -> Population:
        gain = self.neuron.drive * unit
        projections = tuple(rounded for real in self.projections for rounded in real.quantize(gain, arithmetic))
        neuron = self.neuron.as_stock(unit, steps) if arithmetic == "chip" else self.neuron.quantize(unit)
        total = np.sum([quantize_bias(bias, gain) for bias in self.biases], 0)
        bias = np.clip(total, -_INT32_MAX, _INT32_MAX).astype(np.int32)
        return Population(self.name, self.layer, self.slots, neuron, bias, projections, unit)


@stored("gate")
@dataclass(frozen=True)
class Gate:
    """Neurons that fire whenever one of their inputs does. They take a maximum of spikes, or join signals."""

    name: str
    layer: int
    slots: int
    parts: tuple[Part, ...]

    @property
    def sources(self) -> set[str]:
        return {part.source for part in self.parts}

    def quantize(self, unit: int, steps: int, arithmetic: Arithmetic) -> Population:
        channels = max(part.columns.stop for part in self.parts)
        identity = np.eye(channels, dtype=np.int8)
        projections = tuple(Projection(part.source, identity[:, part.columns].copy(), 0) for part in self.parts)
        neuron = _STOCK_GATE if arithmetic == "chip" else _GATE
        bias = np.zeros(channels, np.int32)
        return Population(self.name, self.layer, self.slots, neuron, bias, projections, unit=1, is_gate=True)


@stored("float_chain")
@dataclass(frozen=True, eq=False)
class FloatChain(FloatPart):
    """Populations over what the host gathers, and a readout with the weights `[steps or 1, channels, outputs]`."""

    gather: Gather
    inputs: tuple[Input, ...]
    populations: tuple[FloatPopulation | Gate, ...]
    readout_source: str
    readout_weights: Array
    readout_bias: Array

    @property
    def layers_reading_values(self) -> set[int]:
        values = {signal.name for signal in self.inputs if signal.graded}
        return {population.layer for population in self.populations if population.sources & values}

    def quantize(self, units: Sequence[int], arithmetic: Arithmetic) -> tuple[Stage, ...]:
        steps = self.gather.steps
        populations = tuple(real.quantize(units[real.layer - 1], steps, arithmetic) for real in self.populations)
        neurons = SpikingStage(steps, self.inputs, populations)
        readout = Readout(self.readout_source, *quantize_readout(self.readout_weights, self.readout_bias))
        return self.gather, neurons, readout
