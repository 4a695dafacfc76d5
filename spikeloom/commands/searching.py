"""The `search` command: a hyperparameter search within a budget."""

import itertools
import json
import math
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field
from typing_extensions import Unpack

from spikeloom.base.errors import CheckFailedError, InputError, UnavailableError
from spikeloom.base.launch import is_one_of_several
from spikeloom.base.options import Section
from spikeloom.base.progress import hushed, log
from spikeloom.commands.configuration import gather_options
from spikeloom.commands.converting import open_converted
from spikeloom.commands.option_keys import TrainOptions
from spikeloom.commands.pipeline import verify_and_report
from spikeloom.commands.simulation import simulate_run
from spikeloom.commands.training import Request, train_run
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.settings import KEYWORDS
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.manifest import data_checksum, require_same_data
from spikeloom.runs.summary_keys import Summary
from spikeloom.searching.budget import Budget, Cost
from spikeloom.searching.hyperparameters import Hyperparameters
from spikeloom.searching.journal import SearchJournal
from spikeloom.searching.trials import Trial, choose, finished
from spikeloom.sim.availability import require_lava
from spikeloom.training.models import MODELS, EveryOption, parse_settings
from spikeloom.training.preparation import read
from spikeloom.training.settings import Settings

if TYPE_CHECKING:
    from spikeloom.searching.objective import Objective

_MAX_SHARE_OF_ONE_TRIAL = 1 / 3  # of the time limit


class _Effort(Section):
    time_limit: float = Field(gt=0)
    trials: int | None = Field(ge=1)


def search(
    data: Any,
    out: PathLike,
    *,
    max_cores: int | None = None,
    max_operations: float | str | None = None,
    max_energy: float | str | None = None,
    time_limit: float = 900,
    trials: int | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    lava_python: str | None = None,
    **options: Unpack[TrainOptions],
) -> Summary:
    """Search for the options that score best on the validation data within the budget, and `run` with them.

    With no budget, it takes the cheapest network within a point of the best.

    Args:
        max_cores: Of a Loihi 2, for one sample, as the fit estimates them.
        max_operations: Synaptic operations for one example, the host's and the features' included.
        max_energy: For one example, with its features, by Loihi 1's constants: in pJ, or as text such as `2uJ`.
        time_limit: The seconds for all trials, earlier ones too. The chosen network is then trained and checked.
        trials: The most trials, earlier ones too.
        resume: Go on with the search in `out`. Its budget and these two limits may change.
        options: As for `train`. An option that is given is not varied.

    Raises:
        CheckFailedError: No network met the budget. The run is then the nearest one.
    """
    folder = as_path(out)
    effort = _Effort.parse({"time_limit": time_limit, "trials": trials})
    budget = Budget.parse({"max_cores": max_cores, "max_operations": max_operations, "max_energy": max_energy})
    given, objects = gather_options(config, options, data)
    occupant = staging.require_free(folder, resume, overwrite, [data, *map(given.get, KEYWORDS)], is_search=True)
    journal = _journal(SearchJournal.read(folder) if resume else None, folder, given, budget)
    _require_searchable(parse_settings(journal.given), lava_python)
    with staging.searching(folder, occupant):
        run, problem = _search(data, objects, folder, journal, effort)
    summary = verify_and_report(run, lava_python)
    if problem:
        raise CheckFailedError(f"{problem}, and is in {folder}", summary)
    return summary


def _search(
    data: Any, objects: dict[str, Any], folder: Path, journal: SearchJournal, effort: _Effort
) -> tuple[Run, str | None]:
    """Make the trials and the chosen one's run. Also returns why the budget was not met, if it was not."""
    from spikeloom.searching.objective import Objective, PreparedData  # PyTorch takes seconds to load

    settings = parse_settings(journal.given)
    dataset = read(data, settings, **objects)
    prepared = PreparedData(dataset)
    with hushed():
        idle = MODELS[settings.model].idle_options(partial(prepared, settings))
    if isinstance(dataset, Dataset) and dataset.features:
        idle |= {"feature_size"}
    space = Hyperparameters(journal.given, idle)
    objective = Objective(prepared, space, journal.budget)
    _require_same_search(journal, folder, space, objective)
    _make_trials(journal, folder, space, objective, effort)

    chosen = choose(journal.trials, journal.budget)
    number = journal.trials.index(chosen) + 1
    varied = space.varied(chosen.positions)
    log.info("Chose trial %d: %s", number, space.describe(chosen.positions))
    if journal.scored[-1:] != [number]:
        if journal.scored:
            staging.require_unmeasured(folder)
        journal.scored.append(number)  # it is saved with the run, and only then
        request = Request(varied | journal.given, objects, resume=False, overwrite=True, search=journal)
        train_run(data, folder, request, converts=True)
    run = open_converted(folder)
    simulate_run(run)
    outcome = _outcome(run, journal, space, chosen)
    run.save_result("search", outcome)
    (folder / staging.SEARCH).unlink(missing_ok=True)
    return run, outcome["problem"]


def _journal(earlier: SearchJournal | None, out: Path, given: dict[str, Any], budget: Budget) -> SearchJournal:
    checked = EveryOption.parse(given).model_dump(mode="json", exclude_unset=True)
    if earlier is None:
        return SearchJournal(checked, budget)
    for name, value in checked.items():
        if name not in KEYWORDS and earlier.given.get(name) != value:
            before = f"with {name} = {earlier.given[name]!r}" if name in earlier.given else f"without {name}"
            raise InputError(f"{out}: was started {before}, so it cannot resume with {value!r}")
    earlier.given |= checked
    if budget.is_set:
        earlier.budget = budget
    return earlier


def _require_searchable(settings: Settings, lava_python: str | None) -> None:
    if is_one_of_several():
        raise InputError("search takes one worker; run it without torchrun")
    model = MODELS[settings.model]
    if refusal := model.conversion_refusal(settings):
        raise InputError(refusal)
    if settings.float_only:
        raise InputError("search compares integer networks, so it takes no --float-only")
    model.require_usable(settings, workers=1)
    if lava_python:
        require_lava(lava_python)
    try:
        import optuna  # noqa: F401
    except ImportError as error:
        raise UnavailableError("search needs Optuna; add it with: pip install 'optuna>=4'") from error


def _require_same_search(journal: SearchJournal, out: Path, space: Hyperparameters, objective: "Objective") -> None:
    """Refuse to resume a search on other values or data. For a new search, record both."""
    values = json.loads(json.dumps(space.values))
    plain = space.settings(space.starts()[0]).model_copy(update={"teacher": "none"})
    with hushed():  # the chosen network's training gives the notes
        data = objective.data(plain)
    if journal.trials and journal.space != values:
        raise InputError(
            f"{out}: was started on other data, or with other values to try; begin afresh with --overwrite"
        )
    checksum = data_checksum(data)
    if journal.trials:
        require_same_data(data, checksum, journal.data_checksum, out)
    journal.space = values
    journal.data_checksum = checksum


def _make_trials(
    journal: SearchJournal, out: Path, space: Hyperparameters, objective: "Objective", effort: _Effort
) -> None:
    """Run trials until a limit is reached. No limit holds until one has finished."""
    from spikeloom.searching.sampler import TrialSampler

    seed = parse_settings(journal.given).seed
    for number in itertools.count(len(journal.trials) + 1):
        started = time.monotonic()
        seconds = math.inf
        if finished(journal.trials):
            seconds = min(effort.time_limit - journal.seconds, _MAX_SHARE_OF_ONE_TRIAL * effort.time_limit)
            if seconds <= 0 or number > (effort.trials or math.inf):
                return
        sampler = TrialSampler(space, journal.budget, journal.trials, seed)
        positions = sampler.propose()
        if not finished(journal.trials) and (positions is None or number > len(space.starts())):
            raise InputError(f"no trial could be trained: {journal.trials[0].error}")
        if positions is None:
            return
        trial = objective.evaluate(positions, journal.trials, sampler, seconds)
        journal.trials.append(trial)
        journal.seconds += time.monotonic() - started
        if finished(journal.trials):
            journal.save(out)
        log.info(
            "Trial %d, at %.0f s: %s; %s", number, journal.seconds, _trial_text(trial), space.describe(trial.positions)
        )


def _trial_text(trial: Trial) -> str:
    if trial.cost:
        return (
            f"{trial.score:.4f} on validation data, {trial.all_operations:,.0f} operations, cores: {trial.cost.cores}"
        )
    return f"failed: {trial.error}" if trial.error else trial.outcome


def _outcome(run: Run, journal: SearchJournal, space: Hyperparameters, chosen: Trial) -> dict[str, Any]:
    """Return the search's result. The budget is judged by the run's own figures, on the test examples."""
    simulation = run.result("simulation")
    fit = run.result("fit")
    assert simulation
    assert fit
    energy = simulation["energy"]
    cost = Cost(
        energy["synaptic_ops_per_node"],
        energy["feature_ops_per_node"],
        energy["estimated_pj_per_node"]["loihi1"],
        fit["cores"],
    )
    budget = journal.budget
    problem = None
    if budget.excess(cost) > 1:
        problem = f"no network that was found is within {budget.describe()}; the nearest takes {budget.describe(cost)}"
    return {
        "budget": budget.describe() or None,
        "counts_features": True,
        "problem": problem,
        "trials": len(journal.trials),
        "seconds": journal.seconds,
        "options": space.varied(chosen.positions),
        "validation_score": chosen.score,
        "best_validation_score": max(trial.score for trial in finished(journal.trials)),
        "scored_on_test": len(journal.scored),
        "finished": [
            {"number": number, "score": trial.score, "flags": space.describe(trial.positions)}
            | {"is_chosen": trial is chosen, "is_within_budget": trial.excess(budget) <= 1}
            | trial.cost._asdict()
            for number, trial in enumerate(journal.trials, 1)
            if trial.cost
        ],
        "journal": journal.to_json(),
    }
