"""What another package needs to add a task or a back end."""

from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.sim.backends import BACKENDS
from spikeloom.sim.backends.backend import Backend, Estimate
from spikeloom.training.tasks import TASKS
from spikeloom.training.tasks.task import Baseline, BaselineResult, Examples, Task

__all__ = [
    "Backend",
    "Baseline",
    "BaselineResult",
    "Estimate",
    "Examples",
    "Record",
    "Runner",
    "Task",
    "add_backend",
    "add_task",
]


def add_task(task: Task) -> None:
    """Make `task=task.name` work in this process. For the command line, list its class under `spikeloom.tasks`."""
    TASKS.add(task)


def add_backend(backend: Backend) -> None:
    """Make `backend=backend.name` work in this process. For the command line, use `spikeloom.backends`."""
    BACKENDS.add(backend)
