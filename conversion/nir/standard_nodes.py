"""The single nodes of the standard form of a NIR export, from a model's layers and their integer constants."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import SpikingLayer
from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.nir.exporters import SNNTORCH_DT
from spikeloom.conversion.nir.paths import Conv, Pool, Shape
from spikeloom.conversion.proxies import Branch
from spikeloom.conversion.quantizer import FloatPopulation, FloatProjection
from spikeloom.conversion.stages.spiking import Population
from spikeloom.conversion.stock_neuron import DECAY_ONE, MIN_DECAY, StockNeuron
from spikeloom.conversion.trace_neuron import TraceNeuron
from spikeloom.conversion.windows import convolution_matrix


def real(values: Array) -> Array:
    return np.array(values, np.float32)


def rounded_weights(
    layer: SpikingLayer, population: FloatPopulation, gain: Array | float, graded: Collection[str]
) -> Iterator[Any]:
    """Yield each branch's matrix as it was rounded, in the model's units, with any outliers that were split off."""
    left = list(population.projections)
    for number, branch in enumerate(layer.branches, 1):
        alike = [projection for projection in left if _is_alike(projection, branch.hops[0])]
        later = sum(_is_alike(other.hops[0], branch.hops[0]) for other in layer.branches[number:])
        own = alike[: len(alike) - later]
        left = [projection for projection in left if projection not in own]
        yield sum(_rounded(projection, gain, population.weight_bits, graded) for projection in own)


def rounded_kernel(
    nir: Any, branch: Branch, matrix: Any, shape: Shape, first: int, gains: Array, bias: Array
) -> tuple[Any, Shape]:
    """Return the convolution of a source of this `shape`, whose values are the matrix's columns from `first` on."""
    layer = branch.owner
    if len(shape) != layer.weight.ndim - 1 or (layer.groups > 1 and shape[0] != layer.in_channels):
        raise InputError(f"{layer} reads reshaped or joined images, which NIR cannot give it; let it read one layer")
    sizes = layer.out_channels, shape[0] // layer.groups, *layer.kernel_size
    numbers = np.arange(1, math.prod(sizes) + 1).reshape(sizes)
    conv = Conv(numbers, bias, shape, layer.stride, layer.padding, layer.dilation, layer.groups)
    places = convolution_matrix(numbers, shape, conv.axes, layer.groups).tocoo()
    entries = np.asarray(matrix[places.row, places.col + first]).ravel()
    kernel = np.zeros(numbers.size)
    kernel[places.data[entries != 0] - 1] = entries[entries != 0]  # a pooling may drop a row, which is then zero
    weights = real((kernel.reshape(sizes).T * gains).T)
    geometry: list[Any] = [shape[1:], weights, *conv[3:6]]
    if len(shape) == 2:
        geometry = [value[0] if isinstance(value, tuple) else value for value in geometry]
    kind = nir.Conv1d if len(shape) == 2 else nir.Conv2d
    return kind(*geometry, layer.groups, real(bias * branch.divisor / branch.summed)), conv.shape


def pool_node(nir: Any, layer: Any, shape: Shape) -> tuple[Any, Shape]:
    if layer.dimensions != 2 or len(shape) != 3 or layer.ceil_mode or layer.divisor_override not in (None, 1):
        raise InputError(
            f"NIR has no node for {layer}; AvgPool2d and SumPool2d export, with no ceil_mode or divisor_override, "
            "and so does a convolution with a stride"
        )
    sizes = [np.resize(size, 2) for size in (layer.kernel_size, layer.stride, layer.padding)]
    pool = Pool(layer.divisor_override is None, shape, *(tuple(size.tolist()) for size in sizes))
    return (nir.AvgPool2d if pool.is_mean else nir.SumPool2d)(*sizes), pool.as_conv().shape


def neuron_node(
    nir: Any, neuron: FloatTraceNeuron, integer: Population, threshold: float, gains: Array, shape: Shape
) -> Any:
    """Return neurons in whose integer form `threshold` stands for 1, and that multiply their input by `gains`."""

    def each(values: Any) -> Array:
        return real(np.broadcast_to(values, gains.shape).reshape(shape))

    own = integer.neuron
    assert isinstance(own, StockNeuron | TraceNeuron)
    current, potential = own.current_kept, np.where(own.potential_kept > MIN_DECAY, own.potential_kept, 0)
    helped = DECAY_ONE - own.synapse_loss if isinstance(own, TraceNeuron) else 0
    leak, synapse = (potential, np.maximum(current, helped)) if neuron.reset == "zero" else (current, helped)
    with np.errstate(divide="ignore"):
        tau, tau_syn = (np.divide(DECAY_ONE, DECAY_ONE - kept) for kept in (leak, synapse))
    floor = {} if neuron.floor is None else {"floor": each(neuron.floor / (neuron.threshold - neuron.rest))}
    shared = {
        "v_threshold": each((round(threshold) + neuron.strict - 1) / threshold),  # NIR fires above it
        "v_reset": each(0),
        "metadata": {"reset": neuron.reset} | floor,
    }
    if (neuron.leak == 1).all() and not np.any(synapse) and neuron.resting is None:
        return nir.IF(r=each(gains), **shared)
    resting = 0 if neuron.resting is None else neuron.resting / (neuron.threshold - neuron.rest)
    shared |= {"r": each(tau * gains), "v_leak": each(resting)}
    if not np.any(synapse):
        return nir.LIF(tau=each(tau * SNNTORCH_DT), **shared)
    return nir.CubaLIF(
        tau_syn=each(tau_syn * SNNTORCH_DT), tau_mem=each(tau * SNNTORCH_DT), w_in=each(tau_syn), **shared
    )


def _is_alike(first: FloatProjection, second: FloatProjection) -> bool:
    return first.parts == second.parts and first.weights.shape == second.weights.shape


def _rounded(projection: FloatProjection, gain: Array | float, bits: int, graded: Collection[str]) -> Any:
    whole = projection.shaped(projection.scaled(gain) - projection.errors(gain, bits, graded))
    factors = projection.row_factors(gain)
    return scipy.sparse.diags(np.divide(1, factors, out=np.zeros(len(factors)), where=factors != 0)) @ whole
