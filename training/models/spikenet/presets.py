"""Named sets of SpikeNet's defaults. Options that the user gives override them."""

from typing import Any

_AUTHORS_OPTIMISER = {"learning_rate": 0.005, "weight_decay": 0.01}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        **_AUTHORS_OPTIMISER,
        "features": "deepwalk",
        "feature_size": 80,
        "only_own_features": True,
        "label_input": "none",
        "recent_snapshots": None,
        "history_share": 0.5,
        "scale_by_snapshot": True,
        "widths": (128, 10),
        "strict_threshold": True,
        "alpha": 1.0,
        "recency": 1.0,
        "epochs": 100,
        "patience": 100,
        "batch_size": 1_024,
        "schedule": "constant",
        "dropout": 0.7,
    },
    "accurate": {
        **_AUTHORS_OPTIMISER,
        "recent_snapshots": 4,
        "feature_size": 512,
        "fading": (0, 2),
        "teacher": "propagation",
        "recency": 1.0,
        "epochs": 10,
        "dropout": 0.1,
    },
    "sparse": {
        **_AUTHORS_OPTIMISER,
        "recent_snapshots": 2,
        "static_steps": 2,
        "prune": 0.75,
        "recency": 1.0,
        "epochs": 15,
        "dropout": 0.0,
        "input_threshold": 1.0,
        "teacher": "propagation",
    },
}
