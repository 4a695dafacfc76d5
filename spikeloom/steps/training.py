"""`train`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.workers import Workers
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, as_path, write_run
from spikeloom.runs.graph_files import data_checksum
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.steps.configuration import gather_options
from spikeloom.steps.option_keys import TrainOptions
from spikeloom.steps.preparation import prepare
from spikeloom.steps.workers import joined
from spikeloom.training.models import parse_settings
from spikeloom.training.settings import RATIOS, Settings
from spikeloom.training.tasks import TASKS

_PATHS = {"labels", "features"}


@dataclass(frozen=True)
class Request:
    """`objects` are labels or features that are not files."""

    given: dict[str, Any]
    objects: dict[str, Any]
    resume: bool
    overwrite: bool


def train(
    data: Any,
    out: PathLike,
    *,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Unpack[TrainOptions],
) -> Summary:
    """Train on `data`, and make `out` a run.

    Args:
        data: A file or folder, a pandas frame, a NetworkX graph, a SciPy matrix or PyTorch Geometric data.
        config: A TOML file of options, which `options` override.
        resume: Go on with the training in `out`, under its saved options.
        overwrite: Replace the run in `out`, once the new one is whole.
        options: The command line's, as in `train_ratio=0.4`. `labels` and `features` may also be objects.
    """
    return train_run(data, as_path(out), Request(*gather_options(config, options), resume, overwrite))


def train_run(data: Any, out: Path, request: Request, converts: bool = False) -> Summary:
    """Under torchrun every worker reads the data, and only the lead touches the run."""
    with joined() as workers:
        earlier, is_unfinished = workers.from_lead(lambda: _earlier_training(out, request))
        settings = _settings(out, earlier, request.given)
        refusal = settings.conversion_refusal()
        if refusal and (converts or not settings.float_only):
            raise InputError(refusal)
        settings.require_usable(workers.count)
        dataset = read_dataset(data, settings, **request.objects)
        with staging.spilling(out, workers.leads) as spill:
            _train(dataset, settings, out, spill, earlier, is_unfinished, workers)
            summary = workers.from_lead(lambda: summarise(Run(out)))
        if not workers.leads:
            shutil.rmtree(spill, ignore_errors=True)  # its own, if it shares no disk with the lead
        return summary


def requested_settings(out: Path, request: Request) -> Settings:
    """Those that `train_run` would train with, or has trained with."""
    return _settings(out, _earlier_training(out, request)[0], request.given)


def _earlier_training(out: Path, request: Request) -> tuple[dict[str, Any] | None, bool]:
    """The record of the training to resume, and whether it is unfinished."""
    staging.require_free(out, request.resume, request.overwrite)
    if request.resume and (started := staging.unfinished(out)):
        return storage.load(started, "start").content, True
    if not request.resume or not staging.is_finished(out):
        return None, False
    manifest = Run(out).manifest
    if manifest["training"] is None:
        raise InputError(f"{out}: holds a model of your own, which `train` did not make; choose another folder")
    return manifest, False


def _train(
    dataset: Dataset,
    settings: Settings,
    out: Path,
    spill: Path,
    earlier: dict[str, Any] | None,
    is_unfinished: bool,
    workers: Workers,
) -> None:
    from spikeloom.training.loop import Assignment  # PyTorch takes seconds to load

    with staging.as_input_error(out):
        graph = prepare(dataset, settings, spill)
    record = {
        "settings": settings.model_dump(mode="json"),
        "sets_ratio": settings.sets_ratio,
        "data_checksum": data_checksum(graph),
    }
    if len(set(workers.gather((settings.model_dump_json(exclude=_PATHS), record["data_checksum"])))) > 1:
        raise InputError("the workers differ in their options, data or features; give them the same, on like machines")
    if earlier and earlier["data_checksum"] != record["data_checksum"]:
        raise InputError(f"{out}: was started on other data than {dataset.origin}; --resume needs the same")
    if earlier and not is_unfinished:
        log.info("Training had already finished")
        return

    task = TASKS[settings.task]
    trainer = settings.trainer(Assignment(graph, task, workers))
    if not workers.leads:
        trainer.train()
        trainer.float_logits("test")
        return
    with staging.staging(out, keep=is_unfinished) as folder:
        storage.save(folder / staging.STARTED, "start", record)
        history = trainer.train(folder / staging.STATE)
        outcome = {
            "training": {"epochs": history.epochs, "best_epoch": history.best_epoch},
            "float": task.scores(graph, graph.split.test, trainer.float_logits("test")),
        }
        write_run(folder, record | outcome, graph, trainer.checkpoint())
    log.info("Trained %d epochs and kept epoch %d", len(history.epochs), history.best_epoch)


def _settings(out: Path, earlier: dict[str, Any] | None, given: dict[str, Any]) -> Settings:
    """An `earlier` training's cannot change. Its files may have moved, since the data itself is compared."""
    if earlier is None:
        return parse_settings(given)
    saved = earlier["settings"]
    kept = {name: value for name, value in saved.items() if earlier["sets_ratio"] or name not in RATIOS}
    settings = parse_settings(kept | given)
    for name, value in settings.model_dump(mode="json", exclude=_PATHS).items():
        if saved.get(name, value) != value:
            raise InputError(f"{out}: was started with {name} = {saved[name]!r}, so it cannot resume with {value!r}")
    return settings
