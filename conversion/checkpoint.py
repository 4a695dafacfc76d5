"""A trained model as plain data: all that conversion knows of training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.network import Network
from spikeloom.conversion.removal import remove_dead_channels
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.stage import Stage


class FloatPart(ABC):
    """A part of a network with float weights, which can be quantized into stages."""

    @property
    def layers_reading_values(self) -> set[int]:
        """The numbers of its spiking layers that get graded input."""
        return set()

    @property
    def units_for_narrow_weights(self) -> dict[int, int]:
        """The best scale for each spiking layer whose weights have fewer than 8 bits, by the layer's number."""
        return {}

    @abstractmethod
    def quantize(self, units: Sequence[int]) -> tuple[Stage, ...]:
        """Return its integer stages. `units` has each spiking layer's scale: the integer that stands for 1.0."""


@stored("stored_model")
@dataclass(frozen=True, eq=False)
class StoredModel:
    """A description from which the PyTorch module is rebuilt. It holds names, numbers and arrays, and no code.

    Attributes:
        structure: The module's `kind` and its constructor's `arguments`.
        loader: The same for the loader that feeds it.
        state: Its `state_dict`.
        is_quantized: It was trained with the integer network's rounding.
    """

    structure: dict[str, Any]
    loader: dict[str, Any]
    state: dict[str, Array]
    is_quantized: bool

    @property
    def parameters(self) -> int:
        """The number of non-zero parameters."""
        return sum(int((array != 0).sum()) for array in self.state.values())


@stored("trained_model")
@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A trained model, held twice: as `parts` for conversion without PyTorch, and as `model` for more training.

    A model with no integer form has no parts, and a `refusal` that says why. With `removes_dead`, the network
    lacks the neurons and inputs that nothing reads.
    """

    parts: tuple[FloatPart, ...]
    units: tuple[int, ...] = ()
    model: StoredModel | None = None
    refusal: str | None = None
    removes_dead: bool = field(default=False, metadata={"optional": True})

    def quantize(self) -> Network:
        if self.refusal:
            raise InputError(self.refusal)
        network = Network(tuple(stage for part in self.parts for stage in self.quantize_part(part)))
        return remove_dead_channels(network) if self.removes_dead else network

    def quantize_part(self, part: FloatPart) -> tuple[Stage, ...]:
        return part.quantize(self.units)
