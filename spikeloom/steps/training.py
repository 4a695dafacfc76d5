"""`train`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spikeloom.base import storage
from spikeloom.base.config import gather_options
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.settings import RATIOS, Settings
from spikeloom.base.workers import Workers
from spikeloom.conversion.quantizer import require_convertible
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.reporting.scores import score
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, RunData, as_path, write_run
from spikeloom.runs.summary import Summary, summarise
from spikeloom.steps.preparation import prepare
from spikeloom.steps.workers import joined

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
    **options: Any,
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
        given = request.given
        settings = resumed_settings(out, earlier, given) if earlier else Settings.parse(given)
        if converts or not settings.float_only:
            require_convertible(settings.aggregator)
        if settings.model == "gsat" and workers.count > 1:
            raise InputError("gsat trains on the whole graph at once, so it takes one worker; run it without torchrun")
        dataset = read_dataset(data, settings, **request.objects)
        with staging.spilling(out, workers.leads) as spill:
            _train(dataset, settings, out, spill, earlier, is_unfinished, workers)
            summary = workers.from_lead(lambda: summarise(Run(out)))
        if not workers.leads:
            shutil.rmtree(spill, ignore_errors=True)  # its own, if it shares no disk with the lead
        return summary


def _earlier_training(out: Path, request: Request) -> tuple[dict[str, Any] | None, bool]:
    """The record of the training to resume, and whether it is unfinished."""
    staging.require_free(out, request.resume, request.overwrite)
    if request.resume and (started := staging.unfinished(out)):
        return storage.load(started, "start").content, True
    return Run(out).manifest if request.resume and staging.is_finished(out) else None, False


def _train(
    dataset: Dataset,
    settings: Settings,
    out: Path,
    spill: Path,
    earlier: dict[str, Any] | None,
    is_unfinished: bool,
    workers: Workers,
) -> None:
    from spikeloom.training.gsat_trainer import GsatTrainer  # PyTorch takes seconds to load
    from spikeloom.training.loop import Task
    from spikeloom.training.trainer import Trainer, usable_device

    usable_device(settings.device)
    with staging.as_input_error(out):
        prepared = prepare(dataset, settings, spill)
    run_data = RunData(prepared.whole, dataset.labels, prepared.split, prepared.scaling)
    content, arrays = run_data.stored_graph()
    record = {
        "settings": settings.model_dump(mode="json"),
        "sets_ratio": settings.sets_ratio,
        "data_checksum": storage.checksum(content, arrays | run_data.stored_features()),
    }
    if len(set(workers.gather((settings.model_dump_json(exclude=_PATHS), record["data_checksum"])))) > 1:
        raise InputError("the workers differ in their options, data or features; give them the same, on like machines")
    if earlier and earlier["data_checksum"] != record["data_checksum"]:
        raise InputError(f"{out}: was started on other data than {dataset.origin}; --resume needs the same")
    if earlier and not is_unfinished:
        log.info("Training had already finished")
        return

    task = Task(prepared.seen, dataset.labels, len(dataset.classes), prepared.split, workers, prepared.lessons)
    test = prepared.split.test
    trainer = GsatTrainer(settings, task) if settings.model == "gsat" else Trainer(settings, task)
    if not workers.leads:
        trainer.fit()
        trainer.float_predictions(prepared.whole, test)
        return
    with staging.staging(out, keep=is_unfinished) as folder:
        storage.save(folder / staging.STARTED, "start", record)
        checkpoint, history = trainer.fit(folder / staging.STATE)
        manifest = record | {
            "data": prepared.description,
            "classes": dataset.classes,
            "timeline": prepared.timeline.to_json(),
            "date_order": dataset.date_order,
            "training": {"epochs": history.epochs, "best_epoch": history.best_epoch},
            "float": score(dataset.labels[test], trainer.float_predictions(prepared.whole, test), dataset.classes),
        }
        write_run(folder, manifest, run_data, checkpoint, prepared.features_file)
    log.info("Trained %d epochs and kept epoch %d", len(history.epochs), history.best_epoch)


def resumed_settings(out: Path, earlier: dict[str, Any], given: dict[str, Any]) -> Settings:
    """Files may have moved, since the data itself is compared."""
    saved = earlier["settings"]
    kept = {name: value for name, value in saved.items() if earlier["sets_ratio"] or name not in RATIOS}
    settings = Settings.parse(kept | given)
    for name, value in settings.model_dump(mode="json", exclude=_PATHS).items():
        if saved.get(name, value) != value:
            raise InputError(f"{out}: was started with {name} = {saved[name]!r}, so it cannot resume with {value!r}")
    return settings
