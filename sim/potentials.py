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
    whole: Array = np.add(margins, neuron.strict, dtype=np.float32)  # a strict threshold is one higher in integers
    if not neuron.strict:
        whole[np.ceil(whole) == 0] = 0  # the chip fires within a unit of the threshold
    if removed := sorted(population.removed):
        whole = np.insert(whole, np.subtract(removed, np.arange(len(removed))), np.nan, -1)
    whole /= np.asarray(scales, np.float32)
    return whole
