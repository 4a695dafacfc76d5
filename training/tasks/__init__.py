"""The tasks by name. Nothing here imports PyTorch until something is trained."""

from collections.abc import Mapping
from typing import Any

from spikeloom.base.registry import Registry
from spikeloom.training.tasks.nodes.task import NodeClassification
from spikeloom.training.tasks.streams.events import EventClassification
from spikeloom.training.tasks.streams.links import LinkPrediction
from spikeloom.training.tasks.task import Task

TASKS: Registry[Task] = Registry(
    "task", "spikeloom.tasks", [NodeClassification(), LinkPrediction(), EventClassification()]
)


def task_of(settings: Mapping[str, Any]) -> Task:
    """For a run's stored settings. Those of samples, and of format version 1, name no task."""
    return TASKS[settings.get("task", NodeClassification.name)]
