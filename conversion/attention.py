"""A spiking attention layer with float weights, and its quantization."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy  # which loads a subpackage only when it is used

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import FloatPart
from spikeloom.conversion.formats import (
    SINGLE_SIGN_WEIGHT_MAX,
    WEIGHT_BITS,
    WEIGHT_MAX,
    as_mantissa,
    largest_weight,
    quantize_weights,
)
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.aggregation import Aggregate
from spikeloom.conversion.stages.projection import MAX_SHIFT, MULTIPLIER_BITS, Project
from spikeloom.conversion.stages.rate_code import Encode
from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stages.stage import FEATURES, Stage
from spikeloom.conversion.stock_neuron import DECAY_ONE, MIN_DECAY, StockNeuron

VALUE_UNIT = 1 << 14
# Each row of features has length 1, so projected values are small. One that reaches this fires at every step.
FULL_VALUE = 1 / 4
FULL = round(FULL_VALUE * VALUE_UNIT)
# No input can take a potential or a threshold beyond these, which the chip's limit exceeds.
_MAX_POTENTIAL, _MAX_THRESHOLD = 12_000, 4_096
_UNCUT_SHARE = 0.95


def encoder(layer: int, steps: int, seed: int) -> Encode:
    """Return the rate encoder that turns a layer's projected values into spikes."""
    return Encode(f"layer{layer}.encoded", f"layer{layer}.values", steps, FULL, seed)


def narrow_theta(theta: Array, mu: float, bits: int) -> tuple[Array, int]:
    """Quantize `theta` to so few `bits`. Return the integer weights and the threshold on their scale."""
    bound = largest_weight(bits)
    largest = max(float(np.quantile(np.abs(theta), _UNCUT_SHARE)), 1e-9)
    threshold = int(np.clip(round(bound * mu / largest), 1, SINGLE_SIGN_WEIGHT_MAX))
    return np.clip(np.rint(theta * (threshold / mu)), -bound, bound), threshold


@stored("float_attention")
@dataclass(frozen=True, eq=False)
class FloatAttention(FloatPart):
    """One GSAT layer in float.

    `weights` is `[in, heads · width]` and acts on the signal `source`. `theta` is `[heads, width, 2]`.
    """

    layer: int
    source: str
    weights: Array
    theta: Array
    bias: Array
    mu: float
    steps: int
    seed: int
    is_hidden: bool
    weight_bits: int = field(default=WEIGHT_BITS, metadata={"optional": True})

    @property
    def name(self) -> str:
        return f"layer{self.layer}.out"

    def quantize(self, units: Sequence[int]) -> tuple[Stage, ...]:
        return self.stages(self.population())

    def stages(self, population: Population) -> tuple[Stage, ...]:
        """Return the layer's stages around its attention neurons."""
        encode = self._encoder
        spikes = Input(encode.name, slots=1, channels=self.weights.shape[1], peak=1, graded=False)
        heads = len(self.theta)
        unit = VALUE_UNIT if self.is_hidden else VALUE_UNIT * heads  # a sum of heads stands for their mean
        bias = np.rint(self.bias.astype(np.float64) * unit).astype(np.int64)
        return (
            self._project(encode.source),
            encode,
            SpikingStage(self.steps, (spikes,), (population,)),
            Aggregate(self.name, encode.source, population.name, heads, bias, self.is_hidden, 1 / unit),
        )

    @property
    def _encoder(self) -> Encode:
        return encoder(self.layer, self.steps, self.seed)

    def _project(self, name: str) -> Project:
        """Quantize the projection, with a scale for each output channel."""
        scales = np.maximum(np.abs(self.weights).max(0).astype(np.float64), 1e-9) / WEIGHT_MAX
        mantissas = np.rint(self.weights / scales).astype(np.int8)
        factors = scales * VALUE_UNIT if self.source == FEATURES else scales
        shift = int(np.clip(MULTIPLIER_BITS - math.ceil(math.log2(factors.max())), 0, MAX_SHIFT))
        multipliers = np.rint(factors * 2.0**shift).astype(np.int64)
        return Project(name, self.source, mantissas, multipliers, shift)

    def scaled_theta(self) -> tuple[Array, int, float]:
        """Return `theta` in fixed point, the integer threshold, and the scale."""
        if self.weight_bits < WEIGHT_BITS:
            mantissas, threshold = narrow_theta(self.theta, self.mu, self.weight_bits)
            return mantissas, threshold, threshold / self.mu
        theta = self.theta.astype(np.float64)
        largest_sum = self.steps * float(np.abs(theta).sum(1).max())
        unit = min(_MAX_POTENTIAL / max(largest_sum, 1e-9), _MAX_THRESHOLD / self.mu)
        mantissa, exponent = as_mantissa(max(int(self.mu * unit), 1))  # the reset is a weight
        threshold = mantissa << exponent
        unit = min(threshold / self.mu, unit * 1.01)
        return theta * unit, threshold, unit

    def population(self, min_exponent: int = 0) -> Population:
        """Return the attention neurons. They integrate in the LIF's current, which a spike does not clear."""
        theta, threshold, unit = self.scaled_theta()
        weights = scipy.linalg.block_diag(*theta).T
        return Population(
            name=f"layer{self.layer}.attention",
            layer=self.layer,
            slots=1,
            neuron=StockNeuron(MIN_DECAY, threshold, taps=(threshold,), current_kept=DECAY_ONE - 1),
            bias=np.zeros(2 * len(theta), np.int32),
            projections=(Projection(self._encoder.name, *quantize_weights(weights, min_exponent), self.weight_bits),),
            unit=max(round(unit), 1),
        )
