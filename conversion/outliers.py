"""Keeping a few huge weights from deciding the scale of all the others, in a model that was not trained quantized."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import FloatPart
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation, FloatProjection, Gate

# Beyond this many times the median size, a value leaves the median one fewer than three bits.
OUTLIER_RATIO = 16
CEILINGS = np.inf, 1_024, 128, OUTLIER_RATIO


def typical_size(values: Array) -> float:
    """The median size of those that are not zero."""
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0.0


def tamed(part: FloatPart, ceiling: float) -> FloatPart:
    """Outlying weights get a projection of their own, and so a scale of their own.

    They still drive potentials that force a coarse unit, and a readout has only one scale. So every weight and
    bias is also cut off at `ceiling` times the typical one. That changes the model, so measure the result.
    """
    if not isinstance(part, FloatChain):
        return part
    populations = tuple(_tamed_population(population, ceiling) for population in part.populations)
    return replace(part, populations=populations, readout_weights=_cut_off(part.readout_weights, ceiling))


def _tamed_population(population: FloatPopulation | Gate, ceiling: float) -> FloatPopulation | Gate:
    if isinstance(population, Gate):
        return population
    projections = tuple(piece for projection in population.projections for piece in _split(projection, ceiling))
    firing_current = population.neuron.threshold / population.neuron.drive
    biases = tuple(_cut_off(bias, ceiling, firing_current) for bias in population.biases)
    return replace(population, projections=projections, biases=biases)


def _split(projection: FloatProjection, ceiling: float) -> list[FloatProjection]:
    weights = _cut_off(projection.weights, ceiling)
    is_outlier = np.abs(weights) > OUTLIER_RATIO * typical_size(weights)
    if not is_outlier.any():
        return [replace(projection, weights=weights)]
    return [replace(projection, weights=weights * is_kept) for is_kept in (~is_outlier, is_outlier)]


def _cut_off(values: Array, ceiling: float, least_typical: float = 0.0) -> Array:
    typical = max(typical_size(values), least_typical)
    if not typical:
        return values
    return values.clip(-ceiling * typical, ceiling * typical)
