"""What every back end offers and returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from spikeloom.base.arrays import Array
from spikeloom.conversion.ranges import Extent


@dataclass(frozen=True)
class Record:
    """By population: uint8 spikes `[steps, batch, slots, channels]`, and extents if potentials can be seen."""

    spikes: dict[str, Array]
    extents: dict[str, Extent] = field(default_factory=dict)


class Backend(Protocol):
    """Runs one spiking stage. Every batch but the last must be a multiple of `width` samples."""

    width: int

    def run(self, inputs: Mapping[str, Array]) -> Record: ...
