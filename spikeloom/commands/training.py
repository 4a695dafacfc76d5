"""The `train` command, which makes a run from DATA."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from typing_extensions import Unpack

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.text import counted
from spikeloom.base.workers import Workers
from spikeloom.commands.configuration import gather_options
from spikeloom.commands.option_keys import TrainOptions
from spikeloom.commands.workers import joined
from spikeloom.graphs.data import Data
from spikeloom.graphs.settings import KEYWORDS, RATIOS
from spikeloom.kernels.warming import compiling_aside
from spikeloom.migrations.manifests import note_change_of_arithmetic
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, as_path, write_run
from spikeloom.runs.manifest import Manifest, TrainingLog, TrainingStart, data_checksum, require_same_data
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.searching.journal import SearchJournal
from spikeloom.tasks.registry import TASKS
from spikeloom.training.models import MODELS, parse_settings, unused_options
from spikeloom.training.preparation import prepare, read
from spikeloom.training.settings import Settings

if TYPE_CHECKING:
    from spikeloom.training.resume import History

_PATHS = set(KEYWORDS)
_LENGTHS = {"epochs", "patience"}


@dataclass(frozen=True)
class Request:
    """What a command asks of a training.

    Attributes:
        objects: Labels, features or a split that are not files.
        keeps_finished: A finished run is used as it is, and never trained for longer.
        search: The journal of the search that chose the options. It is installed with the run.
    """

    given: dict[str, Any]
    objects: dict[str, Any]
    resume: bool
    overwrite: bool
    keeps_finished: bool = False
    search: SearchJournal | None = None


class Plan(NamedTuple):
    """What the run's folder held at first.

    Attributes:
        earlier: The start of a training to resume.
        finished: The same if that training has ended, and is a run.
    """

    occupant: tuple[bytes, ...]
    earlier: TrainingStart | None = None
    finished: Manifest | None = None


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
        resume: Go on with the training in `out`, under its saved options. Only `epochs` and `patience` may grow.
        overwrite: Replace the run in `out`, once the new one is whole.
        options: The command line's, as in `train_ratio=0.4`. `labels`, `features` and `split` may be objects.
    """
    return train_run(data, as_path(out), Request(*gather_options(config, options, data), resume, overwrite))


def train_run(data: Any, out: Path, request: Request, converts: bool = False) -> Summary:
    """Carry out a training. Under torchrun every worker reads the data, and only the lead touches the run."""
    with joined() as workers:
        plan = workers.from_lead(lambda: plan_training(data, out, request))
        settings = planned_settings(out, plan.earlier, request.given)
        if plan.finished and _is_longer(settings, plan.finished):
            if request.keeps_finished:
                raise InputError(
                    f"{out}: holds a run with fewer epochs or less patience; leave those options out to use it as it "
                    "is, or pass --overwrite to replace it"
                )
            staging.require_unmeasured(out)
        model = MODELS[settings.model]
        refusal = model.conversion_refusal(settings)
        if refusal and (converts or not settings.float_only):
            raise InputError(refusal)
        model.require_usable(settings, workers.count)
        with staging.spilling(out) as spill, compiling_aside(model.warm_ups(settings)):
            _, prepared = read_and_prepare(data, request, settings, plan, spill)
            _train(prepared, settings, out, plan, workers, request.search)
            return workers.from_lead(lambda: summarise(Run(out)))


def read_and_prepare(
    source: Any, request: Request, settings: Settings, plan: Plan, spill: Path | None = None
) -> tuple[Any, Data]:
    """Return the dataset and its prepared data. A resumed training reads by the rules that it began with."""
    schema = plan.earlier.schema if plan.earlier else None
    earlier = None if schema is None or schema.reading.infers_schema else schema
    dataset = read(source, settings, earlier, **request.objects)
    with staging.as_input_error(spill.parent) if spill else nullcontext():
        return dataset, prepare(dataset, settings, spill)


def plan_training(data: Any, out: Path, request: Request) -> Plan:
    """Check that the run may go in `out`, and find any training there to resume."""
    if request.search:  # it holds the folder already
        return Plan(staging.occupant(out))
    inputs = [data, *(request.given.get(name) for name in _PATHS)]
    occupant = staging.require_free(out, request.resume, request.overwrite, inputs)
    if request.resume and (started := staging.unfinished(out)):
        return Plan(occupant, TrainingStart.read(started))
    if not request.resume or not staging.is_finished(out):
        return Plan(occupant)
    manifest = Run(out).manifest
    if manifest.training is None:
        raise InputError(f"{out}: holds a model of your own, which `train` did not make; choose another folder")
    if manifest.data_checksum is None:
        raise InputError(
            f"{out}: was made by `update`, so no table gives its graph. Its report has the quick baselines, and "
            "`update --epochs N` trains it for longer"
        )
    return Plan(occupant, manifest, manifest)


def _train(
    data: Data, settings: Settings, out: Path, plan: Plan, workers: Workers, search: SearchJournal | None
) -> None:
    from spikeloom.training.assessment import assess_training  # PyTorch takes seconds to load
    from spikeloom.training.resume import History
    from spikeloom.training.trainer import Trainer

    checksum = data_checksum(data)
    features = storage.checksum({}, data.stored().features) if workers.count > 1 else None
    if len(set(workers.gather((settings.model_dump_json(exclude=_PATHS), checksum, features)))) > 1:
        raise InputError("the workers differ in their options, data or features; give them the same, on like machines")
    if plan.earlier:
        require_same_data(data, checksum, plan.earlier.data_checksum, out)
    start = None
    if plan.finished:
        if not _is_longer(settings, plan.finished):
            log.info("Training had already finished")
            return
        assert plan.finished.training
        start = History(**plan.finished.training, best=workers.from_lead(lambda: weights_to_train_on(Run(out))))
    trainer = Trainer(settings, data, workers, start)
    if not workers.leads:
        trainer.train()
        trainer.float_logits("test")
        return
    options = settings.model_dump(mode="json")
    begun: dict[str, Any] = {"sets_ratio": settings.sets_ratio, "data_checksum": checksum}
    is_unfinished = bool(plan.earlier and not plan.finished)
    with staging.staging(out, plan.occupant, keep=is_unfinished, is_search=search is not None) as folder:
        storage.save(
            folder / staging.STARTED, "start", TrainingStart(settings=options, schema=data.schema, **begun).to_json()
        )
        history = trainer.train(folder / staging.STATE)
        checkpoint, (data, findings) = assess_training(trainer)
        training = training_log(history)
        manifest = Manifest.of(data, options, training=training, **findings, **begun)
        write_run(folder, manifest, data, checkpoint)
        if search:
            search.save(folder)


def _is_longer(settings: Settings, earlier: TrainingStart) -> bool:
    return any(getattr(settings, name) != earlier.settings[name] for name in _LENGTHS)


def training_log(history: "History") -> TrainingLog:
    """Announce the end of a training, and return what the manifest keeps of it."""
    log.info("Trained %s and kept epoch %d", counted(len(history.epochs), "epoch"), history.best_epoch)
    return {"epochs": history.epochs, "best_epoch": history.best_epoch}


def weights_to_train_on(run: Run) -> dict[str, Array]:
    """Return a run's weights, with a note if training on will change its arithmetic."""
    assert run.checkpoint.model
    note_change_of_arithmetic(run.checkpoint)
    return run.checkpoint.model.state


def planned_settings(out: Path, earlier: TrainingStart | None, given: dict[str, Any]) -> Settings:
    """Return the settings for this training. When resuming, only `epochs` and `patience` may grow.

    The files may have moved, since the data itself is compared.
    """
    if earlier is None:
        return parse_settings(given)
    saved = earlier.settings
    _ = TASKS[saved["task"]]  # a plug-in brings its kind of data with its task
    unused = unused_options(MODELS[saved["model"]])
    left_out = unused | (set() if earlier.sets_ratio else RATIOS)
    settings = parse_settings({name: value for name, value in saved.items() if name not in left_out} | given)
    for name, value in settings.model_dump(mode="json", exclude=_PATHS).items():
        is_longer = name in _LENGTHS and value > saved[name]
        if saved.get(name, value) != value and not is_longer and name not in unused:
            raise InputError(f"{out}: was started with {name} = {saved[name]!r}, so it cannot resume with {value!r}")
    return settings
