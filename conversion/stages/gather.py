"""The first stage of a chain, in which the host prepares the neurons' input."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

from spikeloom.base.arrays import Array
from spikeloom.conversion.stages.spiking import Input
from spikeloom.conversion.stages.stage import Stage


def features_name(hop: int) -> str:
    return f"features.hop{hop}"


class Gather(Stage):
    """A host stage that turns samples into the input signals of a spiking stage.

    Attributes:
        fanouts: The children of a slot at each hop. With none, a sample has one slot.
        removed: The channels that it leaves out, as no neuron reads them.
    """

    steps: int
    fanouts: tuple[int, ...]
    removed: tuple[int, ...]

    @property
    def has_slots(self) -> bool:
        """Whether a model's tensors have an axis for the slots of a tree."""
        return bool(self.fanouts)

    @property
    @abstractmethod
    def sample_name(self) -> str:
        """What one copy of the network runs on."""

    @abstractmethod
    def inputs(self, names: Collection[str], channels: int, graded: bool) -> tuple[Input, ...]:
        """Describe the named signals as a spiking stage's inputs."""

    @abstractmethod
    def signals(self, source: Any, samples: Array, names: Collection[str]) -> dict[str, Array]:
        """Compute the named signals, as int16 `[steps, samples, slots, channels]`."""

    @abstractmethod
    def as_read(self, takes_max: bool, input_threshold: int) -> "Gather":
        """Return a copy with the pooling and the input encoding that a model's layers ask for."""
