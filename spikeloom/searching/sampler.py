"""Sampling a search's next trial with Optuna, and stopping poor trials early."""

import math
from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from spikeloom.searching.budget import Budget
from spikeloom.searching.hyperparameters import Hyperparameters
from spikeloom.searching.trials import TOLERANCE, Positions, Trial, finished

_TRIALS_BEFORE_STOPPING = 3
_TENTHS_BEFORE_STOPPING = 3
_MAX_DRAWS = 50
_FOR_TWICE_THE_BUDGET = 0.1  # of the score
_ONE_IN = 3  # with no budget, so many trials hold one that looks for a better score, and not for a lower cost


class TrialSampler:
    """Optuna's sampler and pruner for one trial.

    The study is rebuilt from the earlier trials, so a resumed search goes on as an unbroken one.
    """

    def __init__(self, space: Hyperparameters, budget: Budget, earlier: Sequence[Trial], seed: int) -> None:
        self._budget = budget
        self._earlier = earlier
        self._ranges = {
            name: optuna.distributions.IntDistribution(0, len(values) - 1) for name, values in space.values.items()
        }
        self._starts = space.starts()
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, multivariate=True, seed=(seed + len(earlier)) % 2**32)
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_STOPPING, _TENTHS_BEFORE_STOPPING)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce each study
        self._study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        optuna.logging.set_verbosity(verbosity)
        self._study.add_trials(map(self._frozen, earlier))
        self._running = self._study.ask()

    def propose(self) -> Positions | None:
        """Return hyperparameters that were not tried before, or None if it finds none."""
        tried = [trial.positions for trial in self._earlier]
        if len(tried) < len(self._starts) and self._starts[len(tried)] not in tried:
            return self._starts[len(tried)]
        for _ in range(_MAX_DRAWS):
            positions: Positions = self._study.ask(dict(self._ranges)).params
            if positions not in tried:
                return positions
        return None

    def should_stop(self, tenth: int, score: float) -> bool:
        """Return whether the trial is over a point behind the median of the finished trials within the budget."""
        self._running.report(score + TOLERANCE, tenth)
        return self._running.should_prune()

    def _frozen(self, trial: Trial) -> FrozenTrial:
        is_finished = trial.outcome == "finished"
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
            value=self._merit(trial) if is_finished else None,
            params=trial.positions,
            distributions=dict(self._ranges),
            intermediate_values=dict(trial.curve) if is_finished and trial.excess(self._budget) <= 1 else {},
        )

    def _merit(self, trial: Trial) -> float:
        if self._budget.is_set or not len(self._earlier) % _ONE_IN:
            return trial.score - _FOR_TWICE_THE_BUDGET * math.log2(max(trial.excess(self._budget), 1))
        least = max(other.score for other in finished(self._earlier)) - TOLERANCE
        points_short = max(least - trial.score, 0) / TOLERANCE
        return -points_short - math.log2(trial.all_operations + 1)
