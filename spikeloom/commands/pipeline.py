"""The `run` and `demo` commands, which go from data to a report."""

from typing import Any

from typing_extensions import Unpack

from spikeloom.base.errors import CheckFailedError
from spikeloom.base.launch import is_follower
from spikeloom.commands.configuration import gather_options
from spikeloom.commands.converting import open_converted
from spikeloom.commands.option_keys import TrainOptions
from spikeloom.commands.reporting import report
from spikeloom.commands.simulation import simulate_run
from spikeloom.commands.training import Request, train_run
from spikeloom.commands.verifying import usable_backends, verify_run
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.availability import require_lava
from spikeloom.sim.supervisor import preloading_lava
from spikeloom.tasks.registry import TASKS
from spikeloom.training.models import EveryOption


def run(
    data: Any,
    out: PathLike,
    *,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    lava_python: str | None = None,
    **options: Unpack[TrainOptions],
) -> Summary:
    """Train, convert, simulate, verify on some of the test examples, and report."""
    given, objects = gather_options(config, options, data)
    return _run_all(data, out, Request(given, objects, resume, overwrite), lava_python)


def demo(
    out: PathLike = "runs/demo",
    *,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    lava_python: str | None = None,
    **options: Unpack[TrainOptions],
) -> Summary:
    """Do `run` on the dated PubMed citation graph, or for the task `links` on CollegeMsg."""
    given, objects = gather_options(config, options)
    chosen: Any = EveryOption.parse(given)
    data, own_options = TASKS[chosen.task].demo()
    return _run_all(data, out, Request(own_options | given, objects, resume, overwrite), lava_python)


def _run_all(data: Any, out: PathLike, request: Request, python: str | None) -> Summary:
    if python:
        require_lava(python)
    if is_follower():
        return train_run(data, as_path(out), request, converts=True)
    with preloading_lava(python):
        train_run(data, as_path(out), request, converts=True)
        opened = open_converted(out)
        simulate_run(opened)
        return verify_and_report(opened, python)


def verify_and_report(run: Run, python: str | None) -> Summary:
    counts = {backend: backend.trees_in_run for backend in usable_backends(run, python)}
    problems = verify_run(run, counts, python)
    summary = report(run.path)
    if problems:
        raise CheckFailedError("\n".join(problems), summary)
    return summary
