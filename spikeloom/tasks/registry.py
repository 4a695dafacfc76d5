"""The tasks by name."""

from collections.abc import Mapping
from typing import Any

from spikeloom.base.registry import Registry
from spikeloom.graphs.data import Data
from spikeloom.tasks.nodes.task import NodeClassification
from spikeloom.tasks.sequences import SequenceClassification, SequenceRegression
from spikeloom.tasks.streams.events import EventClassification
from spikeloom.tasks.streams.links import LinkPrediction
from spikeloom.tasks.task import Task

_BUILT_IN = (
    NodeClassification(),
    LinkPrediction(),
    EventClassification(),
    SequenceClassification(),
    SequenceRegression(),
)
TASKS: Registry[Task] = Registry("task", "spikeloom.tasks", _BUILT_IN)


def task_for(data: Data) -> Task:
    """Return the task that the data was prepared for, with its decision rule."""
    return bound_task(data.settings.task, data.description, data.decision_rule)


def bound_task(name: str, description: Mapping[str, Any], decision_rule: Mapping[str, Any]) -> Task:
    """Return the named task with one run's decision rule."""
    return TASKS[name].for_run({**description, **decision_rule})
