"""Calibration: choosing each layer's fixed-point scale, as fine as its potentials allow.

A layer's scale, its `unit`, is the integer that stands for 1.0.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from spikeloom.base.errors import CheckFailedError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.formats import CURRENT_MAX, WEIGHT_MAX
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import RangeError

CALIBRATION_NODES = 1_024  # of the training nodes
FINEST_UNIT = 1_024
# Unseen nodes may reach this many times the largest potential of the calibration nodes.
MARGIN = 2
# A weight on graded input is a small integer, so its layer gets a finer scale and a smaller margin.
FINEST_UNIT_FOR_VALUES = 4_096
MARGIN_FOR_VALUES = 1.5
_MARGIN_FOR_VALUES_ONCE_TRAINED = 1.2
_UNIT_BITS_FOR_VALUES = 3
_COARSEST_UNIT_FOR_ONE_LINK = 64
_STEPS_OF_A_WEIGHT_ON_VALUES = 32  # between 0 and 1

Measure = Callable[[Network], Mapping[str, Extent]]


def with_finest_units(checkpoint: Checkpoint, layers: int) -> Checkpoint:
    """Return a new checkpoint of the same weights at the finest scales, which `calibrate` then lowers."""
    reading_values = _layers_with_graded_input(checkpoint)
    units = [FINEST_UNIT_FOR_VALUES if layer in reading_values else FINEST_UNIT for layer in range(1, layers + 1)]
    for part in checkpoint.parts:
        for layer, unit in part.units_for_narrow_weights.items():
            units[layer - 1] = min(unit, units[layer - 1])
    return Checkpoint(checkpoint.parts, tuple(units), checkpoint.model, checkpoint.refusal, checkpoint.removes_dead)


def unit_to_train_with(input_unit: float, is_graded: bool, drive: float) -> int:
    """Return the scale of a first layer in quantization-aware training, with headroom for the weights to grow."""
    if is_graded:
        return _in_few_bits(_STEPS_OF_A_WEIGHT_ON_VALUES * input_unit / drive)
    return _COARSEST_UNIT_FOR_ONE_LINK << round(-math.log2(drive))


def calibrate(checkpoint: Checkpoint, measure: Measure, is_trained: bool = False) -> Checkpoint:
    """Lower the scales until every population keeps its margin. `measure` runs a network on calibration samples.

    If the model `is_trained` at these scales, a change would alter its spikes, so a smaller margin is accepted.
    """
    margin = _MARGIN_FOR_VALUES_ONCE_TRAINED if is_trained else MARGIN_FOR_VALUES
    margins = dict.fromkeys(_layers_with_graded_input(checkpoint), margin)
    if is_trained or not margins:
        return _lowered(checkpoint, measure, margins, is_trained)[0]
    # The finest scales are seldom possible, and a run that passes its limits is slow. So start below, and scale up.
    usual = replace(checkpoint, units=tuple(min(unit, FINEST_UNIT) for unit in checkpoint.units))
    usual, excesses = _lowered(usual, measure, margins)
    units = list(usual.units)
    for layer in margins:
        units[layer - 1] = _in_few_bits(min(units[layer - 1] / excesses[layer], checkpoint.units[layer - 1]))
    finer = replace(checkpoint, units=tuple(units))
    if all(unit <= 2 * measured for unit, measured in zip(units, usual.units, strict=True)):
        with suppress(RangeError):  # this close, ranges grow with the scale and need no second run
            finer.quantize()
            return finer
    return _lowered(finer, measure, margins)[0]


def lowered_to_fit(checkpoint: Checkpoint, measure: Measure) -> Checkpoint:
    """Lower only those scales at which a layer comes close to its limit."""
    margins = dict.fromkeys(range(1, len(checkpoint.units) + 1), _MARGIN_FOR_VALUES_ONCE_TRAINED)
    return _lowered(checkpoint, measure, margins, is_trained=True)[0]


def _lowered(
    checkpoint: Checkpoint, measure: Measure, margins: Mapping[int, float], is_trained: bool = False
) -> tuple[Checkpoint, dict[int, float]]:
    """Lower scales until all ranges fit. Also return the share of its range that each layer then uses."""
    while checkpoint.units:
        try:
            network = checkpoint.quantize()
            if not is_trained:
                _check_input_exponents(network)
            return checkpoint, _checked_excesses(network, measure(network), margins)
        except RangeError as error:
            units = list(checkpoint.units)
            unit = units[error.layer - 1]
            if unit == 1:
                raise CheckFailedError(f"{error}, even at the coarsest unit; lower the weights") from error
            units[error.layer - 1] = _in_few_bits(unit / error.excess) if error.layer in margins else unit // 2
            checkpoint = replace(checkpoint, units=tuple(units))
    return checkpoint, {}


def _layers_with_graded_input(checkpoint: Checkpoint) -> set[int]:
    return {layer for part in checkpoint.parts for layer in part.layers_reading_values}


def _in_few_bits(bound: float) -> int:
    """Round down to three significant bits, so that a scale seldom changes while its layer trains."""
    unit = max(int(bound), 1)
    dropped = max(unit.bit_length() - _UNIT_BITS_FOR_VALUES, 0)
    return unit >> dropped << dropped


def _check_input_exponents(network: Network) -> None:
    """Require exponent 0 for weights on input spikes, so that the input adapter feeds only one Lava process."""
    for stage, population in network.populations():
        if population.unit <= _COARSEST_UNIT_FOR_ONE_LINK:
            continue
        spikes = {signal.name for signal in stage.inputs if not signal.graded}
        if any(p.largest << p.exponent > WEIGHT_MAX for p in population.projections if p.source in spikes):
            raise RangeError(population, "its input's weights need an exponent")


def _checked_excesses(
    network: Network, extents: Mapping[str, Extent], margins: Mapping[int, float]
) -> dict[int, float]:
    """Return the share of its range that each layer needs. Raise `RangeError` if one needs more than all."""
    excesses: dict[int, float] = {}
    for stage, population in network.populations():
        peak = extents[population.name].peak
        limit = stage.limit(population)
        needed = peak * margins.get(population.layer, MARGIN)
        excess = 1 + (needed - limit) / CURRENT_MAX  # what the limit sets aside grows with the scale too
        if needed > limit:
            raise RangeError(population, f"the potential reaches {peak:,}, too near the limit {limit:,}", excess)
        excesses[population.layer] = max(excess, excesses.get(population.layer, 1 / CURRENT_MAX))
    return excesses
