"""What `search` varies in SpikeNet."""

from collections.abc import Sequence
from typing import Any

from spikeloom.training.search_space import PRUNING, WEIGHT_BITS, Options, SearchSpace

_CHOICES: dict[str, Sequence[Any]] = {
    "widths": [(8,), (16,), (32,), (64,), (128,), (256,), (512,)],
    "fanouts": [(1,), (2,), (3,), (5,), (10,), (5, 2)],
    "recent_snapshots": [1, 2, 4, 8, None],
    "feature_size": [8, 16, 32, 64, 128, 256],
    "input_threshold": [1.0, 0.0],
    "weight_bits": WEIGHT_BITS,
    "prune": PRUNING,
    "teacher": ["none", "propagation"],
    "weight_decay": [0.3, 0.1, 0.01],
}
_ONE_STEP = {"fanouts": (3,), "recent_snapshots": 1, "teacher": "propagation"}
_ON_SPIKES = {"fanouts": (5,), "recent_snapshots": 2, "teacher": "propagation", "input_threshold": 1.0}
_STARTS: list[Options] = [
    _ONE_STEP | {"widths": (256,), "prune": 0.7},
    _ON_SPIKES | {"widths": (128,), "prune": 0.8, "weight_decay": 0.01},
    _ONE_STEP | {"widths": (32,), "feature_size": 32, "prune": 0.5},
    {"widths": (128,)},
]


def spikenet_space(widths: Sequence[int], fanouts: Sequence[int]) -> SearchSpace:
    """Return the search space. The arguments hold where they are not varied.

    Each later layer is half as wide as the one before.
    """

    def completed(chosen: Options) -> Options:
        first = chosen.get("widths", widths)[0]
        halved = tuple(max(first >> layer, 1) for layer in range(len(chosen.get("fanouts", fanouts))))
        options = chosen | {"widths": halved, "remove_dead": True}
        if chosen.get("recent_snapshots"):  # a graph of one snapshot takes as many steps
            options["static_steps"] = chosen["recent_snapshots"]
        return options

    return SearchSpace(_CHOICES, _STARTS, ("prune", "widths", "feature_size"), completed)
