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
from spikeloom.conversion.serialization import DESCRIPTIVE, stored
from spikeloom.conversion.stages.gather import Gather
from spikeloom.conversion.stages.readout import Readout, ReadoutTime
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
    numbers, which is applied once they are rounded. A convolution has `peaks`: for each row, the largest size in its
    kernel. They make the matrix round as the kernel does, even if that weight meets nothing but padding.
    """

    parts: tuple[Part, ...]
    weights: Any
    scale: float
    before: Any = field(default=None, metadata={"optional": True})
    after: Any = field(default=None, metadata={"optional": True})
    peaks: Any = field(default=None, metadata={"optional": True})

    @property
    def is_plain(self) -> bool:
        return isinstance(self.weights, np.ndarray) and self.before is None and self.after is None

    def quantize(self, gain: Array | float, bits: int, graded: Collection[str]) -> list[Projection]:
        """Return integer projections for each part. `graded` names the signals that are values, not spikes."""
        mantissas, exponent = self._rounded(gain, bits, graded)
        if self.is_plain:
            return [Projection(part.source, mantissas[:, part.columns].copy(), exponent, bits) for part in self.parts]
        left = scipy.sparse.csr_matrix(self.shaped(mantissas)).astype(np.int32)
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
        return float(np.square(self.errors(gain, bits, graded) / (np.mean(gain) * self.scale)).sum())

    def errors(self, gain: Array | float, bits: int, graded: Collection[str]) -> Array:
        """Return what rounding takes off each of the `scaled` weights."""
        mantissas, exponent = self._rounded(gain, bits, graded)
        errors: Array = self.scaled(gain) - mantissas * 2.0**exponent
        return errors

    def times(self, factors: Array) -> "FloatProjection":
        """Multiply each row of the weights by its factor."""
        if isinstance(self.weights, np.ndarray):
            return replace(self, weights=self.weights * factors[:, None])
        weights = self.shaped(self.weights.data * np.repeat(factors, np.diff(self.weights.indptr)))
        return replace(self, weights=weights, peaks=None if self.peaks is None else self.peaks * np.abs(factors))

    def row_factors(self, gain: Array | float) -> Array:
        """Return what puts each row of the weights on its neurons' scale, or 0 if the pooling `after` drops the row."""
        if self.after is None:
            return np.broadcast_to(gain * self.scale, self.weights.shape[:1])
        neurons, rows = self.after.nonzero()
        factors = np.zeros(self.weights.shape[0])
        factors[rows] = np.broadcast_to(gain * self.scale, self.after.shape[:1])[neurons]
        return factors

    def scaled(self, gain: Array | float) -> Array:
        """Return the weights on their neurons' scale. Of a sparse matrix, they are its entries."""
        factors = self.row_factors(gain)
        if isinstance(self.weights, np.ndarray):
            return np.asarray(self.weights.astype(np.float64) * factors[:, None])
        entries: Array = self.weights.data.astype(np.float64) * np.repeat(factors, np.diff(self.weights.indptr))
        return entries

    def _rounded(self, gain: Array | float, bits: int, graded: Collection[str]) -> tuple[Array, int]:
        scaled, is_graded = self.scaled(gain), self.parts[0].source in graded
        if self.peaks is None:
            return round_weights(scaled, bits, is_graded)
        mantissas, exponent = round_weights(np.r_[scaled, self.peaks * self.row_factors(gain)], bits, is_graded)
        return mantissas[: len(scaled)], exponent

    def shaped(self, values: Array) -> Any:
        """Return a value for each of the `scaled` weights as a matrix like the weights, dense or sparse."""
        if isinstance(self.weights, np.ndarray):
            return values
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
    shape: tuple[int, ...] = field(default=(), metadata=DESCRIPTIVE)  # the model's own, where it has several axes

    @property
    def sources(self) -> set[str]:
        return {part.source for projection in self.projections for part in projection.parts}

    @property
    def is_plain(self) -> bool:
        return all(projection.is_plain for projection in self.projections)

    def best_unit(self, graded: Collection[str], units: Iterable[int] = _UNITS_TRIED) -> int:
        """Return the scale at which the weights have the least clipping and rounding error. The first wins a tie."""

        def error(unit: int) -> float:
            gain = self.neuron.input_gain(unit)
            of_weights = sum(own.narrowing_error(gain, self.weight_bits, graded) for own in self.projections)
            return of_weights + (self.neuron.resting_error(unit) if isinstance(self.neuron, FloatTraceNeuron) else 0)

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
@dataclass(frozen=True, eq=False)
class Gate:
    """OR gates: neurons that fire whenever an input does. They take a maximum of spikes, or concatenate signals.

    Each reads one channel, or the channels in its row of a sparse matrix of `windows`.
    """

    name: str
    layer: int
    slots: int
    parts: tuple[Part, ...]
    has_traces: bool = field(default=False, metadata={"optional": True})
    windows: Any = field(default=None, metadata={"optional": True})

    @property
    def is_plain(self) -> bool:
        return self.windows is None

    def with_traces(self) -> "Gate":
        return replace(self, has_traces=True)

    @property
    def sources(self) -> set[str]:
        return {part.source for part in self.parts}

    def quantize(self, unit: int, steps: int, graded: Collection[str]) -> Population:
        width = max(part.columns.stop for part in self.parts)
        weights = (scipy.sparse.identity(width, format="csr") if self.is_plain else self.windows).astype(np.int8)
        channels = weights.shape[0]
        weights = weights if self.has_traces else weights.toarray()
        projections = tuple(Projection(part.source, weights[:, part.columns].copy(), 0) for part in self.parts)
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
    readout_time: ReadoutTime = field(default="fixed", metadata=DESCRIPTIVE)
    readout_leak: Array | None = field(default=None, metadata={"optional": True})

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
        rounded = quantize_readout(self.readout_weights, self.readout_bias)
        return self.gather, neurons, Readout(self.readout_source, *rounded, self.readout_time, self.readout_leak)
