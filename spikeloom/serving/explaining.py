"""Why a query got its score: the input spikes that move it most."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.bins import NO_SPIKE
from spikeloom.graphs.events.wording import Wording
from spikeloom.runs.folder import Run
from spikeloom.sim.history_engine import HistoryEngine
from spikeloom.tasks.ranking import log_odds

_TRIALS, _KEPT = 1_024, 0.85


class Explainer:
    """Regresses a query's score on which of its spikes are there. It is for one thread at a time.

    Leaving out one spike alone would show only whether some neuron happened to be at its threshold.
    """

    def __init__(self, run: Run, wording: Wording) -> None:
        self._engine = HistoryEngine(run.network)  # its own, as made-up inputs must not count as out of range
        self._scale = run.network.scale
        self._wording = wording

    def reasons(self, spikes: Array, count: int) -> list[tuple[str, float]]:
        """Return what the weightiest of a query's `spikes` say, each with what it adds to the score's log odds."""
        steps, places = np.nonzero(spikes != NO_SPIKE)
        is_kept = np.random.default_rng(0).random((_TRIALS, len(steps))) < _KEPT
        trials = np.full((_TRIALS, *spikes.shape), NO_SPIKE, spikes.dtype)
        trials[:, steps, places] = np.where(is_kept, spikes[steps, places], NO_SPIKE)
        odds = log_odds(self._engine.logits(-np.sort(-trials, 2)) * self._scale)  # a step's list has no gaps
        design = np.c_[is_kept, np.ones(_TRIALS)]
        effects = np.linalg.solve(design.T @ design, design.T @ odds)[:-1]
        weightiest = np.argsort(-np.abs(effects), kind="stable")[:count]
        return [
            (self._wording.text(int(steps[spike]), int(spikes[steps[spike], places[spike]])), float(effects[spike]))
            for spike in weightiest
        ]

    def summary(self, spikes: Array, count: int) -> str:
        return "; ".join(f"{text} ({effect:+.2f})" for text, effect in self.reasons(spikes, count))
