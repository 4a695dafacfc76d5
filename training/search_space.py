"""What `search` may vary in a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Options = dict[str, Any]

PRUNING = 0.95, 0.9, 0.85, 0.8, 0.7, 0.5, 0.3, 0.0
WEIGHT_BITS = 2, 3, 4, 6, 8


class SearchSpace(NamedTuple):
    """A model's hyperparameters, and where a search over them starts.

    Attributes:
        choices: The values that each option may take, from the cheapest to the costliest.
        starts: What is tried first. An option that a start leaves out has its default, which must be among its values.
        cost_options: The options that are lowered, in turn, when a network is a little over the budget.
        completed: Adds the options that follow from the chosen ones.
    """

    choices: Mapping[str, Sequence[Any]]
    starts: Sequence[Options]
    cost_options: Sequence[str] = ("prune", "widths")
    completed: Callable[[Options], Options] = dict
