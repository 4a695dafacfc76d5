"""What another package needs to add a task, a kind of data, a model or a back end."""

from typing import TYPE_CHECKING, Any

from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.graphs.data import Data, Examples, Extension, StoredData
from spikeloom.graphs.source import FeatureTable
from spikeloom.graphs.splits import Split, stratified_split
from spikeloom.sim.backends import BACKENDS
from spikeloom.sim.backends.backend import Backend, Estimate
from spikeloom.tasks.classes.task import Classification
from spikeloom.tasks.registry import TASKS
from spikeloom.tasks.task import Baseline, BaselineResult, Epoch, Task
from spikeloom.training.models import MODELS
from spikeloom.training.models.spec import ModelSpec
from spikeloom.training.settings import Settings

if TYPE_CHECKING:
    from spikeloom.training.learner import Learner

__all__ = [
    "Backend",
    "Baseline",
    "BaselineResult",
    "Classification",
    "Data",
    "Epoch",
    "Estimate",
    "Examples",
    "Extension",
    "FeatureTable",
    "Learner",
    "ModelSpec",
    "Record",
    "Runner",
    "Settings",
    "Split",
    "StoredData",
    "Task",
    "add_backend",
    "add_model",
    "add_task",
    "stratified_split",
]


def __getattr__(name: str) -> Any:
    if name != "Learner":
        raise AttributeError(f"module 'spikeloom.extend' has no attribute {name!r}")
    from spikeloom.training.learner import Learner  # PyTorch takes seconds to load

    return Learner


def add_task(task: Task) -> None:
    """Make `task=task.name` work in this process. For the command line, list its class under `spikeloom.tasks`."""
    TASKS.add(task)


def add_model(model: ModelSpec) -> None:
    """Make `model=model.name` work in this process. For the command line, use `spikeloom.models`."""
    MODELS.add(model)


def add_backend(backend: Backend) -> None:
    """Make `backend=backend.name` work in this process. For the command line, use `spikeloom.backends`."""
    BACKENDS.add(backend)
