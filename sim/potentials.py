"""Potentials and thresholds in the model's own units."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.quantizer import FloatPopulation
from spikeloom.conversion.stages.spiking import Population


def constants_of(real: FloatPopulation) -> FloatTraceNeuron:
    """Return the float constants of each of its neurons. Their `thresholds` follow from any spikes."""
    neuron = real.with_traces().neuron
    assert isinstance(neuron, FloatTraceNeuron)
    return neuron


def real_margins(population: Population, real: FloatPopulation, margins: Array) -> Array:
    """Turn a runner's margins into the model's. A neuron that was removed has none, and gets NaN."""
    neuron = constants_of(real)
    scales = population.unit if isinstance(real.neuron, FloatNeuron) else neuron.scales(population.unit)
    whole = np.full((*margins.shape[:-1], len(neuron.threshold)), np.nan, np.float32)
    kept = np.delete(np.arange(whole.shape[-1]), population.removed)
    whole[..., kept] = margins + neuron.strict  # a strict threshold is one higher in integers
    return np.asarray(whole / scales, np.float32)
