"""Calibration of neurons with traces: their usual thresholds, and scales as fine as their ranges allow."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.calibration import MARGIN, Measure
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.formats import WEIGHT_BITS
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation
from spikeloom.conversion.stages.spiking import RangeError
from spikeloom.conversion.trace_neuron import LIMIT, THRESHOLD_MAX
from spikeloom.training.tracing.observing import Observed

_FINEST_UNIT = 2**15  # a potential can then sink to four thresholds below rest
_FINEST_UNIT_WITH_NO_LEAK = 16_000  # what is left of a decayed trace then rounds to nothing, and does not pile up
_TRIAL_UNIT = 256
_DEEPEST = 512  # thresholds below rest; a potential that sinks further seldom comes back
_MARGIN_TO_TRAIN = 2 * MARGIN
_STEPS_TRIED = 32


def with_usual_thresholds(
    chain: FloatChain, layers: int, batches: Iterable[Sequence[Observed]]
) -> tuple[FloatChain, Array]:
    """Give each neuron its mean threshold at a spike. Also return how many thresholds deep each layer sinks."""
    neurons = {p.layer: p.neuron for p in _populations(chain) if isinstance(p.neuron, FloatTraceNeuron)}
    sums = {layer: np.zeros((2, len(neuron.threshold))) for layer, neuron in neurons.items()}
    depths = np.zeros(layers)
    for observed in batches:
        for layer, neuron in neurons.items():
            spikes, margins = observed[layer - 1]
            thresholds = neuron.thresholds(spikes)[0] if neuron.adapts else neuron.threshold.astype(np.float32)
            sums[layer] += (spikes * thresholds).sum((0, 1, 2)), spikes.sum((0, 1, 2))
            lowest = (margins + thresholds).min((0, 1, 2)) - neuron.rest
            depths[layer - 1] = max(depths[layer - 1], (-lowest / (neuron.threshold - neuron.rest)).max())
    usual = {
        layer: neuron.with_usual(
            np.divide(sums[layer][0], sums[layer][1], out=neuron.threshold.copy(), where=sums[layer][1] > 0)
        )
        for layer, neuron in neurons.items()
    }
    populations = (
        replace(p, neuron=usual[p.layer]) if isinstance(p, FloatPopulation) else p for p in chain.populations
    )
    return replace(chain, populations=tuple(populations)), depths


def finest_units(chain: FloatChain, depths: Array, measure: Measure, will_train: bool) -> tuple[int, ...]:
    """Return each layer's finest scale. Ranges grow with the scale, so a run at a coarse one shows them."""
    shares = _range_per_unit(chain, len(depths), measure)
    units = [1] * len(depths)
    for population in reversed(_populations(chain)):
        neuron, place = population.neuron, population.layer - 1
        assert isinstance(neuron, FloatTraceNeuron)
        depth = min(depths[place], _DEEPEST)
        if neuron.floor is not None:  # the LIF's own floor is then the model's, where the range allows
            depth = -neuron.floor / (neuron.threshold - neuron.rest).min()
        margin = _MARGIN_TO_TRAIN if will_train else MARGIN
        finest = _FINEST_UNIT_WITH_NO_LEAK if neuron.adapts and (neuron.leak == 1).any() else _FINEST_UNIT
        if neuron.reset != "zero":  # a spike takes a whole unit off, though calibration may have seen none
            shares[place] = max(shares[place], 1)
        unit = max(int(min(finest, (THRESHOLD_MAX + 1) / max(depth, 1), LIMIT / margin / shares[place])), 1)
        tried = np.unique(np.geomspace(unit, unit / 2, _STEPS_TRIED).astype(int).clip(1))[::-1].tolist()
        if population.weight_bits < WEIGHT_BITS:
            tried = [max(unit >> halvings, 1) for halvings in range(unit.bit_length())]
        units[place] = (
            unit if will_train and population.weight_bits == WEIGHT_BITS else population.best_unit(chain.graded, tried)
        )
    return tuple(units)


def _populations(chain: FloatChain) -> list[FloatPopulation]:
    return [population for population in chain.populations if isinstance(population, FloatPopulation)]


def _range_per_unit(chain: FloatChain, layers: int, measure: Measure) -> Array:
    """Return the largest value of each layer, as a multiple of its scale."""
    units = np.full(layers, _TRIAL_UNIT)
    shares = np.full(layers, 1 / LIMIT)
    for _ in range(4):
        try:
            network = Checkpoint((chain,), tuple(units.tolist())).quantize()
        except RangeError as error:
            units[error.layer - 1] = max(units[error.layer - 1] // 16, 1)
            continue
        extents = measure(network)
        peaks = np.ones(layers)
        for _, population in network.populations():
            peaks[population.layer - 1] = max(peaks[population.layer - 1], extents[population.name].peak)
        shares = peaks / units
        # Values beyond the limit are clipped, and small ones are mostly rounding.
        is_unclear = ((peaks > LIMIT) & (units > 1)) | ((peaks < LIMIT / 256) & (units < _FINEST_UNIT))
        if not is_unclear.any():
            break
        units = np.where(is_unclear, np.clip(LIMIT / 4 / shares, 1, _FINEST_UNIT), units).astype(int)
    return shares
