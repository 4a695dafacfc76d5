"""Spiking layers with real-valued weights, and how each part of them is rounded into the integer network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import FloatPart
from spikeloom.conversion.encoding import stored
from spikeloom.conversion.formats import EXPONENT_MIN, ONE, WEIGHT_MAX, as_mantissa, quantize_weights
from spikeloom.conversion.neuron import Neuron
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stages.stage import Stage
from spikeloom.conversion.stages.trees import TreeGather

_INT32_MAX = 2**31 - 1


@stored("float_neuron")
@dataclass(frozen=True)
class FloatNeuron:
    """The real-valued twin of `neuron.Neuron`. The current is scaled by `drive`, which is 1/tau."""

    leak: float
    drive: float
    threshold: float
    decay: float
    gain: float
    rest: float
    floor: float | None
    strict: bool

    def quantize(self, unit: int) -> Neuron:
        mantissa, exponent = as_mantissa(round(self.gain * unit))
        return Neuron(
            leak=round(self.leak * ONE),
            threshold=max(round(self.threshold * unit), 1),
            decay=round(self.decay * ONE),
            gain=mantissa << exponent,
            rest=round(self.rest * unit) - self.strict,
            floor=None if self.floor is None else round(self.floor * unit),
        )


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


def least_exponent(parts: Sequence[Part]) -> int:
    """Each projection rounds its own sum. Several parts act as one input only if none has anything to round."""
    return EXPONENT_MIN if len(parts) == 1 else 0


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

    def quantize(self, gain: float) -> list[Projection]:
        scaled = self.weights.astype(np.float64) * (gain * self.scale)
        mantissas, exponent = quantize_weights(scaled, least_exponent(self.parts))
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

    def quantize(self, unit: int) -> Population:
        gain = self.neuron.drive * unit
        projections = tuple(rounded for projection in self.projections for rounded in projection.quantize(gain))
        total = np.sum([quantize_bias(bias, gain) for bias in self.biases], 0)
        bias = np.clip(total, -_INT32_MAX, _INT32_MAX).astype(np.int32)
        return Population(self.name, self.layer, self.slots, self.neuron.quantize(unit), bias, projections, unit)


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

    def quantize(self, unit: int) -> Population:
        channels = max(part.columns.stop for part in self.parts)
        identity = np.eye(channels, dtype=np.int8)
        projections = tuple(Projection(part.source, identity[:, part.columns].copy(), 0) for part in self.parts)
        neuron = Neuron(leak=0, threshold=1, decay=ONE, gain=0)
        bias = np.zeros(channels, np.int32)
        return Population(self.name, self.layer, self.slots, neuron, bias, projections, unit=1, is_gate=True)


@stored("float_chain")
@dataclass(frozen=True, eq=False)
class FloatChain(FloatPart):
    """Populations over a sampled tree, and a readout with the weights `[steps or 1, channels, outputs]`."""

    gather: TreeGather
    inputs: tuple[Input, ...]
    populations: tuple[FloatPopulation | Gate, ...]
    readout_source: str
    readout_weights: Array
    readout_bias: Array

    def quantize(self, units: Sequence[int]) -> tuple[Stage, ...]:
        populations = tuple(population.quantize(units[population.layer - 1]) for population in self.populations)
        neurons = SpikingStage(self.gather.steps, self.inputs, populations)
        readout = Readout(self.readout_source, *quantize_readout(self.readout_weights, self.readout_bias))
        return self.gather, neurons, readout
