"""Choosing each layer's unit: as fine as its potentials allow."""

from collections.abc import Callable, Mapping

from spikeloom.base.errors import CheckFailedError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Network, RangeError
from spikeloom.conversion.quantizer import quantize
from spikeloom.conversion.ranges import Extent

FINEST_UNIT = 1024
# Unseen nodes may reach this many times the largest potential of the calibration nodes.
MARGIN = 2


def calibrate(checkpoint: Checkpoint, measure: Callable[[Network], Mapping[str, Extent]]) -> Checkpoint:
    """Halve units until every population keeps the margin. `measure` runs a network on calibration nodes."""
    units = [FINEST_UNIT] * len(checkpoint.layers)
    while True:
        candidate = checkpoint.with_units(units)
        try:
            _check_margin(quantize(candidate), measure)
        except RangeError as error:
            if units[error.layer - 1] == 1:
                raise CheckFailedError(f"{error}, even at the coarsest unit; lower the weights") from error
            units[error.layer - 1] //= 2
        else:
            return candidate


def _check_margin(network: Network, measure: Callable[[Network], Mapping[str, Extent]]) -> None:
    extents = measure(network)
    for stage, population in network.populations():
        peak, limit = extents[population.name].peak, stage.limit(population)
        if peak * MARGIN > limit:
            raise RangeError(population, f"the potential reaches {peak:,}, too near the limit {limit:,}")
