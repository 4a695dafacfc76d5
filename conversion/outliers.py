"""Outlier handling for post-training quantization, so that a few huge weights do not set the scale of all."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import FloatPart
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation, FloatProjection, Gate

# Beyond this many times the median size, a value leaves the median one fewer than three bits.
OUTLIER_RATIO = 16
CEILINGS = np.inf, 1_024, 128, OUTLIER_RATIO


def typical_size(values: Array) -> float:
    """Return the median magnitude of the non-zero values."""
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0.0


def clip_outliers(part: FloatPart, ceiling: float) -> FloatPart:
    """Split outlying weights into projections of their own, and clip at `ceiling` times the median magnitude.

    Splitting gives outliers their own exponent. Clipping is needed too, because they still drive large potentials and
    a readout has only one scale. It changes the model, so measure the result.
    """
    if not isinstance(part, FloatChain):
        return part
    populations = tuple(_clip_population(population, ceiling) for population in part.populations)
    return replace(part, populations=populations, readout_weights=_clip(part.readout_weights, ceiling))


def _clip_population(population: FloatPopulation | Gate, ceiling: float) -> FloatPopulation | Gate:
    if isinstance(population, Gate):
        return population
    projections = tuple(piece for projection in population.projections for piece in _split(projection, ceiling))
    firing_current = float(np.max(population.neuron.threshold / population.neuron.drive))
    biases = tuple(_clip(bias, ceiling, firing_current) for bias in population.biases)
    return replace(population, projections=projections, biases=biases)


def _split(projection: FloatProjection, ceiling: float) -> list[FloatProjection]:
    if not isinstance(projection.weights, np.ndarray):
        return [projection]
    weights = _clip(projection.weights, ceiling)
    is_outlier = np.abs(weights) > OUTLIER_RATIO * typical_size(weights)
    if not is_outlier.any():
        return [replace(projection, weights=weights)]
    return [replace(projection, weights=weights * is_kept) for is_kept in (~is_outlier, is_outlier)]


def _clip(values: Array, ceiling: float, min_typical: float = 0.0) -> Array:
    typical = max(typical_size(values), min_typical)
    if not typical:
        return values
    return values.clip(-ceiling * typical, ceiling * typical)
