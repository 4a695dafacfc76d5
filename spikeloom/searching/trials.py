"""What a search remembers of each trial, and which of them it chooses."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from spikeloom.searching.budget import Budget, Cost

TOLERANCE = 0.01  # of the score: a point

Outcome = Literal["finished", "too costly", "stopped early", "too slow", "failed"]
Positions = dict[str, int]
"""By hyperparameter, the place of its value."""


class Trial(NamedTuple):
    """One trained network of a search.

    Attributes:
        estimate: The cost of its untrained network.
        cost: That of the trained one, on the validation examples. Only a finished trial has it, and a `score`.
        curve: Pairs of a tenth of the training, and the validation score there.
        error: Why it failed.
    """

    positions: Positions
    outcome: Outcome
    estimate: Cost | None = None
    cost: Cost | None = None
    score: float = 0.0
    curve: Sequence[tuple[int, float]] = ()
    error: str | None = None

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Trial":
        costs: dict[str, Any] = {name: Cost(**record[name]) for name in ("estimate", "cost") if record[name]}
        return cls(**({name: record[name] for name in cls._fields} | costs))

    def to_json(self) -> dict[str, Any]:
        return {name: value._asdict() if isinstance(value, Cost) else value for name, value in self._asdict().items()}

    @property
    def all_operations(self) -> float:
        """The operations of the network and of its features."""
        assert self.cost
        return self.cost.all_operations

    def excess(self, budget: Budget) -> float:
        assert self.cost
        return budget.excess(self.cost.with_room())


def finished(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.outcome == "finished"]


def choose(trials: Sequence[Trial], budget: Budget) -> Trial:
    """Return the best trial within the budget, or else the nearest to it.

    With no budget, it is the cheapest within a point of the best.
    """
    done = finished(trials)
    if budget.is_set:
        return min(done, key=lambda trial: (max(trial.excess(budget), 1), -trial.score, trial.all_operations))
    least = max(trial.score for trial in done) - TOLERANCE
    return min((trial for trial in done if trial.score >= least), key=lambda trial: trial.all_operations)
