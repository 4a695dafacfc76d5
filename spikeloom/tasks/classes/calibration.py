"""Temperature scaling: logits as probabilities that hold on the validation examples."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads a subpackage only when it is used

from spikeloom.base.arrays import Array
from spikeloom.tasks.ranking import gaps

# Standard deviations of the priors, which decide where the validation examples are few or all right.
_LOG_TEMPERATURE_SPREAD = 0.5
_OFFSET_SPREAD = 2.0
_SOFTENINGS = np.geomspace(1, 64, 49)


class ProbabilityScale(NamedTuple):
    """Turns logits into the probabilities softmax(logits / temperature + offsets)."""

    temperature: float
    offsets: Array

    @classmethod
    def undoing(cls, weights: Array) -> "ProbabilityScale":
        """Return the scale that undoes class weights, which raise each logit by the logarithm of its weight."""
        return cls(1.0, -np.log(weights))

    @classmethod
    def fit(cls, logits: Array, labels: Array, weights: Array) -> "ProbabilityScale":
        """Fit the scale. The offsets move only if the weights differ, so otherwise the largest logit still wins."""
        expected = cls.undoing(weights).offsets
        is_weighted = np.ptp(weights) > 0
        targets = np.eye(len(weights))[labels]

        def loss_and_slopes(changes: Array) -> tuple[float, Array]:
            scaled = logits * np.exp(-changes[0])
            logarithms = scipy.special.log_softmax(scaled + expected + changes[1:], 1)
            errors = np.exp(logarithms) - targets
            spreads = np.r_[_LOG_TEMPERATURE_SPREAD, np.full(len(weights), _OFFSET_SPREAD)]
            loss = np.sum(np.square(changes / spreads)) / 2 - np.sum(logarithms * targets)
            return loss, np.r_[-np.sum(errors * scaled), is_weighted * errors.sum(0)] + changes / spreads**2

        best = scipy.optimize.minimize(loss_and_slopes, np.zeros(1 + len(weights)), jac=True, method="L-BFGS-B").x
        return cls(float(np.exp(best[0])), expected + best[1:])

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "ProbabilityScale":
        return cls(record["temperature"], np.array(record["offsets"]))

    def to_json(self) -> dict[str, Any]:
        return {"temperature": self.temperature, "offsets": self.offsets.tolist()}

    def softening(self, logits: Array, labels: Array) -> float:
        """Return the least divisor of the logits at which the likeliest class is right as often as it claims."""
        for divisor in _SOFTENINGS:
            probabilities = self.probabilities(logits / divisor)
            if probabilities.max(1).mean() <= np.mean(probabilities.argmax(1) == labels):
                break
        return float(divisor)

    def logits(self, logits: Array) -> Array:
        scaled: Array = logits / self.temperature + self.offsets
        return scaled

    def probabilities(self, logits: Array) -> Array:
        scaled = self.logits(gaps(logits, logits[:, :1]))
        odds = np.exp(scaled - scaled.max(1, keepdims=True))  # SciPy's softmax is slow to load
        probabilities: Array = odds / odds.sum(1, keepdims=True)
        return probabilities
