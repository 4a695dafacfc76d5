"""The results that commands store in a run. At run time each is a plain dict.

A count under the key `nodes`, or a figure per node, is about the run's examples, whatever their kind.
"""

from typing import Any

from typing_extensions import TypedDict


class SimulationResult(TypedDict):
    """What `simulate` found. `nodes` were scored, and `samples` had to run for that."""

    backend: str
    nodes: int
    samples: int
    scores: dict[str, Any] | None
    range_violations: int
    ranges: list[dict[str, Any]]
    firing: dict[str, Any]
    energy: dict[str, Any]
    attention: dict[str, Any] | None
    examples: dict[str, Any]


class ComparisonResult(TypedDict):
    """A row for the run's network and for each baseline, and the titles of those that score better."""

    models: dict[str, dict[str, Any]]
    more_accurate: list[str]
