"""Calibrates single neurons by their spike counts, where the usual rounding leaves them far from the model's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation
from spikeloom.conversion.stages.spiking import RangeError
from spikeloom.training.tracing.comparing import Counts

# Each moves the bias by whole integer steps, and the reset's distance below the threshold by a share of itself.
_BIAS_TRIMS = (1, 0.0), (-1, 0.0)
_RESET_TRIMS = tuple((0, sign * share) for share in (0.02, 0.06, 0.15, 0.35) for sign in (1, -1))


def trim_neurons(checkpoint: Checkpoint, count: Callable[[Checkpoint], dict[int, Counts]]) -> Checkpoint:
    """Give each faulty neuron the trim that brings it closest. Neurons without traces stay as they are."""
    (chain,) = checkpoint.parts
    assert isinstance(chain, FloatChain)
    counts = count(checkpoint)
    for population in chain.populations:
        if not isinstance(population, FloatPopulation) or not isinstance(neuron := population.neuron, FloatTraceNeuron):
            continue
        is_faulty = counts[population.layer].is_faulty
        if population.slots > 1 or not is_faulty.any():
            continue
        has_fixed_reset = neuron.reset == "zero" and neuron.adapts and neuron.leak.any()
        errors = {(0, 0.0): _errors(counts[population.layer])}
        for trim in _BIAS_TRIMS + _RESET_TRIMS * bool(has_fixed_reset):
            try:
                found = count(_trimmed(checkpoint, population, np.outer(trim, is_faulty)))
            except RangeError:
                continue
            errors[trim] = _errors(found[population.layer])
        best = np.array(list(errors))[np.argmin(list(errors.values()), 0)]
        checkpoint = _trimmed(checkpoint, population, best.T * is_faulty)
        counts = count(checkpoint)
    return checkpoint


def _errors(counts: Counts) -> Array:
    return np.asarray(np.abs(counts.real - counts.integer).sum(0))


def _trimmed(checkpoint: Checkpoint, population: FloatPopulation, trims: Array) -> Checkpoint:
    (chain,), neuron = checkpoint.parts, population.neuron
    assert isinstance(chain, FloatChain)
    assert isinstance(neuron, FloatTraceNeuron)
    trimmed = replace(
        population,
        biases=(*population.biases, trims[0] / neuron.input_gain(checkpoint.units[population.layer - 1])),
        neuron=neuron.with_usual(neuron.usual + trims[1] * (neuron.usual - neuron.rest)),
    )
    populations = tuple(trimmed if p.name == population.name else p for p in chain.populations)
    return replace(checkpoint, parts=(replace(chain, populations=populations),))
