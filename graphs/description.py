"""The figures about a run's data that its summary and its report show."""

from typing import Any

from typing_extensions import TypedDict


class Description(TypedDict, total=False):
    """Figures about prepared data. Every kind has the first group, and a count under the plural of its noun."""

    kind: str
    example: str
    classes: int
    labelled: int
    split: dict[str, int]
    features: str

    # Snapshots and events
    nodes: int
    events: int
    class_sizes: dict[str, int]

    # Snapshots
    snapshots: int
    events_by_snapshot: list[int]
    snapshot_names: list[str]
    snapshot_rule: str
    timeline: dict[str, Any]
    feature_ops_by_snapshot: list[float] | None
    label_input: bool
    teacher: dict[str, int]

    # Events
    periods: dict[str, dict[str, Any]]

    # Snapshots and samples
    steps: int

    # Samples
    samples: int
    calibration_samples: int
    targets: str
