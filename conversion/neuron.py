"""The interface of an integer neuron model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from spikeloom.base.arrays import Array


class Step(NamedTuple):
    """The result of one time step.

    Attributes:
        bounded: The value that must stay within the neuron's `limit`.
        potential: The membrane potential that was tested against `threshold`.
    """

    spikes: Array
    bounded: Array
    potential: Array
    threshold: Array


class IntegerNeuron(ABC):
    """The constants of a population's neurons, with a pure NumPy `step` that defines their spikes.

    Attributes:
        arithmetic: The name that a run's summary gives to its arithmetic.
        min_exponent: The lowest exponent of the weights into it. Below 0, synapses round.
        chip_refusal: Why the chip's graph cannot hold it and what to do, or None if it can.
    """

    arithmetic: ClassVar[str] = "chip"
    min_exponent: ClassVar[int] = 0
    chip_refusal: ClassVar[str | None] = None

    @property
    @abstractmethod
    def has_memory(self) -> bool:
        """Whether it keeps a potential between steps, and so must be reset between samples."""

    @property
    @abstractmethod
    def leaks(self) -> bool:
        """Whether each step multiplies its state by a decay."""

    @abstractmethod
    def limit(self, steps: int, largest_bias: int) -> int:
        """Return the largest `Step.bounded` that keeps the chip's 16-bit currents from overflowing."""

    @abstractmethod
    def initial_state(self, shape: tuple[int, ...]) -> Any:
        """Return the state at rest."""

    @abstractmethod
    def step(self, state: Any, current: Array) -> tuple[Step, Any]:
        """Advance one time step, and return its result and the next state."""
