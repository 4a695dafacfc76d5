"""`train`."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from typing_extensions import Unpack

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.workers import Workers
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.dataset import Conventions, Dataset
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import KEYWORDS, RATIOS
from spikeloom.kernels.warming import compiling_aside
from spikeloom.migrations.reading import reading_rules
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, as_path, write_run
from spikeloom.runs.graph_files import data_checksum
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.searching.journal import SearchJournal
from spikeloom.steps.configuration import gather_options
from spikeloom.steps.option_keys import TrainOptions
from spikeloom.steps.workers import joined
from spikeloom.training.models import parse_settings, unused_options
from spikeloom.training.preparation import prepare
from spikeloom.training.settings import Settings
from spikeloom.training.tasks import TASKS

if TYPE_CHECKING:
    from spikeloom.training.loop import ModelTrainer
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
    """What the run's folder held at first. `earlier` is the record of a training to resume."""

    occupant: tuple[bytes, ...]
    earlier: dict[str, Any] | None = None
    is_unfinished: bool = False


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
    return train_run(data, as_path(out), Request(*gather_options(config, options), resume, overwrite))


def train_run(data: Any, out: Path, request: Request, converts: bool = False) -> Summary:
    """Under torchrun every worker reads the data, and only the lead touches the run."""
    with joined() as workers:
        plan = workers.from_lead(lambda: plan_training(data, out, request))
        settings = planned_settings(out, plan.earlier, request.given)
        if plan.earlier and not plan.is_unfinished and _is_longer(settings, plan.earlier):
            if request.keeps_finished:
                raise InputError(
                    f"{out}: holds a run with fewer epochs or less patience; leave those options out to use it as it "
                    "is, or pass --overwrite to replace it"
                )
            staging.require_unmeasured(out)
        refusal = settings.conversion_refusal()
        if refusal and (converts or not settings.float_only):
            raise InputError(refusal)
        settings.require_usable(workers.count)
        with staging.spilling(out) as spill, compiling_aside(settings.exercises()):
            _, graph = read_and_prepare(data, request, settings, plan, spill)
            _train(graph, settings, out, plan, workers, request.search)
            return workers.from_lead(lambda: summarise(Run(out)))


def read_and_prepare(
    data: Any, request: Request, settings: Settings, plan: Plan, spill: Path | None = None
) -> tuple[Dataset, Graph]:
    """A training goes on with its data as it was read and prepared by the rules of its own format version."""
    rules = Conventions.from_json(plan.earlier.get("conventions")) if plan.earlier else None
    is_version_1 = rules is not None and rules.version == 1
    stored = rules and replace(rules, reading=reading_rules(rules.version))
    earlier = None if stored is None or stored.reading.infers_schema else stored
    dataset = read_dataset(data, settings, earlier=earlier, **request.objects)
    if rules:
        dataset = dataset.under_rules(rules.version)
    elif request.search:
        dataset = dataset.under_rules(request.search.rules)
    with staging.as_input_error(spill.parent) if spill else nullcontext():
        graph = prepare(dataset, settings, spill)
    if is_version_1:
        graph.record["conventions"] = None
    return dataset, graph


def plan_training(data: Any, out: Path, request: Request) -> Plan:
    if request.search:  # it holds the folder already
        return Plan(staging.occupant(out))
    inputs = [data, *(request.given.get(name) for name in _PATHS)]
    occupant = staging.require_free(out, request.resume, request.overwrite, inputs)
    if request.resume and (started := staging.unfinished(out)):
        return Plan(occupant, storage.load(started, "start").content, is_unfinished=True)
    if not request.resume or not staging.is_finished(out):
        return Plan(occupant)
    manifest = Run(out).manifest
    if manifest["training"] is None:
        raise InputError(f"{out}: holds a model of your own, which `train` did not make; choose another folder")
    if manifest["data_checksum"] is None:
        raise InputError(
            f"{out}: was made by `update`, so no table gives its graph. Its report has the quick baselines, and "
            "`update --epochs N` trains it for longer"
        )
    return Plan(occupant, manifest)


def _train(
    graph: Graph, settings: Settings, out: Path, plan: Plan, workers: Workers, search: SearchJournal | None
) -> None:
    from spikeloom.training.loop import Assignment  # PyTorch takes seconds to load
    from spikeloom.training.resume import History

    record = {
        "settings": settings.model_dump(mode="json"),
        "sets_ratio": settings.sets_ratio,
        "conventions": graph.record["conventions"],
        "data_checksum": data_checksum(graph),
    }
    if len(set(workers.gather((settings.model_dump_json(exclude=_PATHS), record["data_checksum"])))) > 1:
        raise InputError("the workers differ in their options, data or features; give them the same, on like machines")
    if plan.earlier and plan.earlier["data_checksum"] != record["data_checksum"]:
        raise InputError(f"{out}: was started on other data, labels or features; --resume needs the same")
    start = None
    if plan.earlier and not plan.is_unfinished:
        if not _is_longer(settings, plan.earlier):
            log.info("Training had already finished")
            return
        model = workers.from_lead(lambda: Run(out).checkpoint.model)
        assert model
        start = History(plan.earlier["training"]["epochs"], plan.earlier["training"]["best_epoch"], model.state)

    task = TASKS[settings.task].for_run(graph.record["data"])
    trainer = settings.trainer(Assignment(graph, task, workers, start))
    if not workers.leads:
        trainer.train()
        trainer.float_logits("test")
        return
    with staging.staging(out, plan.occupant, keep=plan.is_unfinished, is_search=search is not None) as folder:
        storage.save(folder / staging.STARTED, "start", record)
        checkpoint, outcome = assess_training(trainer, trainer.train(folder / staging.STATE))
        write_run(folder, record | outcome, graph, checkpoint)
        if search:
            search.save(folder)


def _is_longer(settings: Settings, earlier: dict[str, Any]) -> bool:
    return any(getattr(settings, name) != earlier["settings"][name] for name in _LENGTHS)


def assess_training(trainer: "ModelTrainer", history: "History") -> tuple[Checkpoint, dict[str, Any]]:
    """Return a finished training's checkpoint, and the manifest's entries about it."""
    from spikeloom.training.assessment import assess

    float_logits = trainer.float_logits("test")
    checkpoint = trainer.checkpoint()
    outcome = assess(trainer.model, trainer.loader, checkpoint, trainer.task, float_logits)
    outcome["training"] = {"epochs": history.epochs, "best_epoch": history.best_epoch}
    log.info("Trained %d epochs and kept epoch %d", len(history.epochs), history.best_epoch)
    return checkpoint, outcome


def planned_settings(out: Path, earlier: dict[str, Any] | None, given: dict[str, Any]) -> Settings:
    """An `earlier` training's can only last longer. Its files may have moved, since the data itself is compared."""
    if earlier is None:
        return parse_settings(given)
    saved = earlier["settings"]
    unused = unused_options(saved["model"])
    left_out = unused | (set() if earlier["sets_ratio"] else RATIOS)
    kept = {name: value for name, value in saved.items() if name not in {*left_out, "arithmetic", "precision"}}
    settings = parse_settings(kept | given)
    for name, value in settings.model_dump(mode="json", exclude=_PATHS).items():
        is_longer = name in _LENGTHS and value > saved[name]
        if saved.get(name, value) != value and not is_longer and name not in unused:
            raise InputError(f"{out}: was started with {name} = {saved[name]!r}, so it cannot resume with {value!r}")
    return settings
