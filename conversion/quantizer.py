"""Spiking layers with float weights, and their quantization into the integer network."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import FloatPart
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.formats import WEIGHT_BITS, WEIGHT_MAX, largest_weight, quantize_narrow, quantize_weights
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.gather import Gather
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stages.stage import Stage
from spikeloom.conversion.stock_neuron import MEMORYLESS_THRESHOLD, MIN_DECAY, StockNeuron
from spikeloom.conversion.trace_neuron import TraceNeuron

_INT32_MAX = 2**31 - 1
_UNITS_TRIED = [1 << power for power in range(12, 1, -1)]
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


def quantize_bias(bias: Array, gain: Array | float) -> Array:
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
    """Float synapses: `weights · scale`, `[out, in]`, applied to the integer signals in `parts`.

    The weights are a dense array or a CSR matrix. A pooling `before` or `after` them is a CSR matrix of whole
    numbers, which is applied once they are rounded.
    """

    parts: tuple[Part, ...]
    weights: Any
    scale: float
    before: Any = field(default=None, metadata={"optional": True})
    after: Any = field(default=None, metadata={"optional": True})

    @property
    def is_plain(self) -> bool:
        return isinstance(self.weights, np.ndarray) and self.before is None and self.after is None

    def quantize(self, gain: Array | float, bits: int, graded: Collection[str]) -> list[Projection]:
        """Return integer projections for each part. `graded` names the signals that are values, not spikes."""
        mantissas, exponent = round_weights(self.scaled(gain), bits, self.parts[0].source in graded)
        if self.is_plain:
            return [Projection(part.source, mantissas[:, part.columns].copy(), exponent, bits) for part in self.parts]
        left = self._matrix(mantissas).astype(np.int32)
        left = left if self.before is None else left @ self.before.astype(np.int32)
        left = scipy.sparse.csr_matrix(left if self.after is None else self.after.astype(np.int32) @ left)
        projections: list[Projection] = []
        while left.nnz or not projections:  # pools that overlap add up weights, which may then need two synapses
            taken = left.copy()
            taken.data = left.data.clip(-largest_weight(bits), largest_weight(bits))
            left -= taken
            taken.eliminate_zeros()
            projections += [
                Projection(p.source, taken[:, p.columns].astype(np.int8), exponent, bits) for p in self.parts
            ]
        return projections

    def narrowing_error(self, gain: Array | float, bits: int, graded: Collection[str]) -> float:
        """Return the squared error of quantizing to so many bits, in the float model's numbers."""
        scaled = self.scaled(gain)
        mantissas, exponent = round_weights(scaled, bits, self.parts[0].source in graded)
        return float(np.square((scaled - mantissas * 2.0**exponent) / (np.mean(gain) * self.scale)).sum())

    def scaled(self, gain: Array | float) -> Array:
        """Return the weights on their neurons' scale. Of a sparse matrix, they are its entries."""
        factors = np.broadcast_to(gain * self.scale, (self.weights if self.after is None else self.after).shape[:1])
        if self.after is not None:
            factors = self.after.T.multiply(factors).max(1).toarray().ravel() / self.after.data.max()
        if isinstance(self.weights, np.ndarray):
            return np.asarray(self.weights.astype(np.float64) * factors[:, None])
        entries: Array = self.weights.data.astype(np.float64) * np.repeat(factors, np.diff(self.weights.indptr))
        return entries

    def _matrix(self, values: Array) -> scipy.sparse.csr_matrix:
        if isinstance(self.weights, np.ndarray):
            return scipy.sparse.csr_matrix(values)
        return scipy.sparse.csr_matrix((values, self.weights.indices, self.weights.indptr), self.weights.shape)


@stored("float_population")
@dataclass(frozen=True, eq=False)
class FloatPopulation:
    """The float neurons of one layer at one hop. Each of the `biases` is rounded on its own, as in training."""

    name: str
    layer: int
    slots: int
    neuron: FloatNeuron | FloatTraceNeuron
    biases: tuple[Array, ...]
    projections: tuple[FloatProjection, ...]
    weight_bits: int = field(default=WEIGHT_BITS, metadata={"optional": True})

    @property
    def sources(self) -> set[str]:
        return {part.source for projection in self.projections for part in projection.parts}

    def best_unit(self, graded: Collection[str], units: Iterable[int] = _UNITS_TRIED) -> int:
        """Return the scale at which the weights have the least clipping and rounding error. The first wins a tie."""

        def error(unit: int) -> float:
            gain = self.neuron.input_gain(unit)
            return sum(projection.narrowing_error(gain, self.weight_bits, graded) for projection in self.projections)

        return min(units, key=error)

    def with_traces(self) -> "FloatPopulation":
        if isinstance(self.neuron, FloatTraceNeuron):
            return self
        return replace(self, neuron=FloatTraceNeuron.like(self.neuron, len(self.biases[0])))

    def quantize(self, unit: int, steps: int, graded: Collection[str]) -> Population:
        gain = self.neuron.input_gain(unit)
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
    has_traces: bool = field(default=False, metadata={"optional": True})

    def with_traces(self) -> "Gate":
        return replace(self, has_traces=True)

    @property
    def sources(self) -> set[str]:
        return {part.source for part in self.parts}

    def quantize(self, unit: int, steps: int, graded: Collection[str]) -> Population:
        channels = max(part.columns.stop for part in self.parts)
        identity = np.eye(channels, dtype=np.int8)
        projections = tuple(Projection(part.source, identity[:, part.columns].copy(), 0) for part in self.parts)
        bias = np.zeros(channels, np.int32)
        neuron = TraceNeuron.plain(channels, threshold=1) if self.has_traces else _GATE
        return Population(self.name, self.layer, self.slots, neuron, bias, projections, unit=1, is_gate=True)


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
    def has_traces(self) -> bool:
        return any(isinstance(p, FloatPopulation) and isinstance(p.neuron, FloatTraceNeuron) for p in self.populations)

    @property
    def graded(self) -> set[str]:
        return {signal.name for signal in self.inputs if signal.graded}

    def with_traces(self) -> "FloatChain":
        return replace(self, populations=tuple(population.with_traces() for population in self.populations))

    def quantize(self, units: Sequence[int]) -> tuple[Stage, ...]:
        steps = self.gather.steps
        return self.stages(tuple(real.quantize(units[real.layer - 1], steps, self.graded) for real in self.populations))

    def stages(self, populations: tuple[Population, ...]) -> tuple[Stage, ...]:
        """Return the chain's stages around its quantized `populations`."""
        neurons = SpikingStage(self.gather.steps, self.inputs, populations)
        readout = Readout(self.readout_source, *quantize_readout(self.readout_weights, self.readout_bias))
        return self.gather, neurons, readout
