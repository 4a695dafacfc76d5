"""Trains and measures one trial of a search. Nothing here reads a test example."""

import statistics
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spikeloom.base.errors import CheckFailedError, InputError
from spikeloom.base.progress import hushed
from spikeloom.conversion.wiring.limits import LIMITS
from spikeloom.graphs.data import Data
from spikeloom.graphs.settings import READING_OPTIONS
from spikeloom.loihi_runtime.fit import assess_fit
from spikeloom.reporting.activity import Activity
from spikeloom.reporting.energy import estimate_energy
from spikeloom.searching.budget import Budget, Cost
from spikeloom.searching.hyperparameters import Hyperparameters
from spikeloom.searching.sampler import TrialSampler
from spikeloom.searching.trials import Outcome, Positions, Trial, finished
from spikeloom.sim.executor import covering, execute
from spikeloom.training.preparation import prepare
from spikeloom.training.settings import Settings
from spikeloom.training.trainer import Trainer

if TYPE_CHECKING:
    from spikeloom.training.resume import History

_COUNTED = 4_096  # validation examples
_COUNTED_FOR_AN_ESTIMATE = 256
_PREPARED_KEPT = 4
_MAX_EXCESS_TO_MEND = 4


class _StoppedError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class PreparedData:
    """Prepares a dataset for some settings. It keeps the latest results, which most trials share."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._prepared: dict[str, Data] = {}

    def __call__(self, settings: Settings) -> Data:
        key = settings.model_dump_json(include={*READING_OPTIONS, "teacher"})
        self._prepared[key] = self._prepared.pop(key) if key in self._prepared else prepare(self._dataset, settings)
        if len(self._prepared) > _PREPARED_KEPT:
            del self._prepared[next(iter(self._prepared))]
        return self._prepared[key]


class Objective:
    """Trains and measures a search's trials."""

    def __init__(self, data: PreparedData, space: Hyperparameters, budget: Budget) -> None:
        self.data = data
        self._space = space
        self._budget = budget

    def evaluate(self, positions: Positions, earlier: Sequence[Trial], sampler: TrialSampler, seconds: float) -> Trial:
        """Run one trial within `seconds`. Its positions may come out cheaper than those given."""
        try:
            with hushed():
                positions, estimate, is_worth_training = self._within_budget(positions, earlier)
                if not is_worth_training:
                    return Trial(positions, "too costly", estimate)
                return self._trained(positions, sampler, seconds)._replace(estimate=estimate)
        except (InputError, CheckFailedError) as error:  # such as too large for this machine, or diverging
            return Trial(positions, "failed", error=str(error))

    def _within_budget(self, positions: Positions, earlier: Sequence[Trial]) -> tuple[Positions, Cost | None, bool]:
        """Return these or cheaper positions, their estimated cost, and whether to train them."""
        if not self._budget.is_set:
            return positions, None, True
        done = finished(earlier)
        ratios = [trial.excess(self._budget) / self._budget.excess(trial.estimate) for trial in done if trial.estimate]
        correction = statistics.median(ratios or [1])
        nearest = min((trial.excess(self._budget) for trial in done), default=float("inf"))
        tried = [trial.positions for trial in earlier]

        estimate = self._estimate(positions)
        excess = correction * self._budget.excess(estimate)
        if nearest <= 1 and excess > _MAX_EXCESS_TO_MEND:
            return positions, estimate, False
        mended = positions
        for cheaper in self._space.cheaper(positions):
            if excess <= 1:
                break
            mended = cheaper
            estimate = self._estimate(mended)
            excess = correction * self._budget.excess(estimate)
        if mended in tried:
            return positions, None, False
        return mended, estimate, excess <= 1 or excess < nearest

    def _estimate(self, positions: Positions) -> Cost:
        trainer = self._trainer(positions)
        trainer.learner.prune(trainer.settings.prune)
        return _cost(trainer, _COUNTED_FOR_AN_ESTIMATE, counts_cores=bool(self._budget.max_cores))

    def _trained(self, positions: Positions, sampler: TrialSampler, seconds: float) -> Trial:
        trainer = self._trainer(positions)
        key = trainer.task.validation_key
        curve: dict[int, float] = {}
        deadline = time.monotonic() + seconds

        def watch(history: "History") -> None:
            epochs = len(history.epochs)
            quickest = min(epoch["seconds"] for epoch in history.epochs)  # the first may have compiled kernels
            left = min(trainer.settings.epochs - epochs, trainer.settings.patience)
            if epochs > 1 and left and time.monotonic() + left * quickest > deadline:
                raise _StoppedError("too slow")
            tenth = 10 * epochs // trainer.settings.epochs
            if key in history.epochs[-1] and tenth not in curve:
                curve[tenth] = history.epochs[-1][key]
                if left and sampler.should_stop(tenth, curve[tenth]):
                    raise _StoppedError("stopped early")

        try:
            history = trainer.train(watch=watch)
        except _StoppedError as stop:
            return Trial(positions, stop.outcome, curve=list(curve.items()))
        score = history.epochs[history.best_epoch - 1][key]
        cost = _cost(trainer, _COUNTED, counts_cores=True)
        return Trial(positions, "finished", cost=cost, score=score, curve=list(curve.items()))

    def _trainer(self, positions: Positions) -> Trainer:
        settings = self._space.settings(positions)
        return Trainer(settings, self.data(settings))


def _cost(trainer: Trainer, examples: int, counts_cores: bool) -> Cost:
    graph = trainer.data
    network = trainer.learner.checkpoint().quantize()
    nodes = graph.split.validation
    nodes = nodes[:: -(-len(nodes) // examples)]
    activity = Activity(network)
    for batch in execute(network, graph.seen, covering(network, graph.seen, nodes)[0]):
        activity.add(batch)
    energy: dict[str, Any] = estimate_energy(activity.operations())
    return Cost(
        operations=energy["synaptic_ops_per_node"],
        feature_operations=sum(graph.feature_operations()),
        energy_pj=float(energy["estimated_pj_per_node"]["loihi1"]),
        cores=assess_fit(network, LIMITS)["cores"] if counts_cores else None,
    )
