"""The observed range of a population's values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Extent:
    """The lowest and highest bounded value seen in a population, and how many lay beyond its limit."""

    low: int = 0
    high: int = 0
    violations: int = 0

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(min(self.low, other.low), max(self.high, other.high), self.violations + other.violations)

    @property
    def peak(self) -> int:
        return max(-self.low, self.high)
