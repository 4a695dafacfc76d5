"""Choosing each layer's unit: as fine as its potentials allow."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from spikeloom.base.errors import CheckFailedError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.spiking import RangeError

FINEST_UNIT = 1024
# Unseen nodes may reach this many times the largest potential of the calibration nodes.
MARGIN = 2


def calibrate(checkpoint: Checkpoint, measure: Callable[[Network], Mapping[str, Extent]]) -> Checkpoint:
    """Halve its units until every population keeps the margin. `measure` runs a network on calibration nodes."""
    while checkpoint.units:
        try:
            _check_margin(checkpoint.quantize(), measure)
        except RangeError as error:
            units = list(checkpoint.units)
            if units[error.layer - 1] == 1:
                raise CheckFailedError(f"{error}, even at the coarsest unit; lower the weights") from error
            units[error.layer - 1] //= 2
            checkpoint = replace(checkpoint, units=tuple(units))
        else:
            break
    return checkpoint


def _check_margin(network: Network, measure: Callable[[Network], Mapping[str, Extent]]) -> None:
    extents = measure(network)
    for stage, population in network.populations():
        peak = extents[population.name].peak
        limit = stage.limit(population)
        if peak * MARGIN > limit:
            raise RangeError(population, f"the potential reaches {peak:,}, too near the limit {limit:,}")
