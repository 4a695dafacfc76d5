"""NIR's neurons in steps of `dt`, by Euler's method, and the ways in which libraries reset them.

i += dt / tau_syn · (w_in · input - i)             or i = input, with no synapse
v += dt / tau · (v_leak - v + r · i)               or v += r · i, with no leak
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.float_trace_neuron import AnyReset
from spikeloom.conversion.nir.exporters import SNNTORCH_DT, USUAL_STEPS_TEXT

_CLOSE = 1e-3  # files hold float32, in which tau = dt may not divide to 1


class NodeDynamics(NamedTuple):
    """`i = synapse · i + gain · input` and `v = leak · v + (1 - leak) · resting + i`, from `v = resting`.

    Each has a value for each neuron. A spiking neuron's v is scaled so that it resets to 0, and its threshold is 1.
    """

    synapse: Array
    leak: Array
    gain: Array
    resting: Array

    def integrated(self, inputs: Iterable[Array]) -> Array:
        """Return v at each step, with no spike."""
        current, potential, potentials = np.zeros(()), self.resting, []
        for values in inputs:
            current = self.synapse * current + self.gain * values
            potential = self.leak * potential + (1 - self.leak) * self.resting + current
            potentials.append(potential)
        return np.array(potentials)


class FloatStepper:
    """Steps a batch of spiking neurons in float64.

    Args:
        holds_back: After `subtract-now`, a potential that is still above the threshold needs twice the threshold to
            fire in the next step. snnTorch does that, and no chip neuron does.
    """

    def __init__(self, dynamics: NodeDynamics, batch: int, reset: AnyReset, holds_back: bool) -> None:
        self._own, self._reset, self._holds_back = dynamics, reset, holds_back and reset == "subtract-now"
        self._inflow = (1 - dynamics.leak) * dynamics.resting
        self._current = np.zeros((batch, len(dynamics.gain)))
        self._potential = self._current + dynamics.resting
        self.spikes = np.zeros(self._current.shape, bool)

    def step(self, inputs: Array) -> None:
        own, potential = self._own, self._potential
        threshold = 1 + (potential > 1) if self._holds_back else 1
        self._current = own.synapse * self._current + own.gain * inputs if own.synapse.any() else own.gain * inputs
        potential *= own.leak
        potential += self._current
        potential += self._inflow
        if self._reset == "subtract":
            potential -= self.spikes
        self.spikes = potential > threshold
        if self._reset == "zero":
            potential[self.spikes] = 0
        elif self._reset == "subtract-now":
            potential -= self.spikes


def read_dynamics(node: Any, shape: tuple[int, ...], dt: float, jumps: bool) -> NodeDynamics:
    """Return a neuron's or an integrator's constants. If the synapse `jumps`, it takes `w_in · input` at once."""
    leak, gain = _decay(node, "tau_mem" if hasattr(node, "tau_mem") else "tau", "r", shape, dt)
    synapse = np.zeros_like(leak)
    if hasattr(node, "tau_syn"):
        synapse, taken = _decay(node, "tau_syn", "w_in", shape, dt)
        gain = gain * (for_each(node, "w_in", shape) if jumps else taken)
    reset = for_each(node, "v_reset", shape)
    distance = for_each(node, "v_threshold", shape) - reset if hasattr(node, "v_threshold") else np.ones_like(leak)
    if not (distance > 0).all():
        raise ValueError("a threshold is not above its reset value")
    dynamics = NodeDynamics(synapse, leak, gain / distance, (for_each(node, "v_leak", shape) - reset) / distance)
    if not np.isfinite([*dynamics, distance]).all():
        raise ValueError("it has constants that are not finite")
    return dynamics


def for_each(node: Any, parameter: str, shape: tuple[int, ...]) -> Array:
    """Return a node's parameter for each of its values, flat. A parameter that the node lacks is zero."""
    values = np.asarray(getattr(node, parameter, 0), np.float64)
    if values.size in (1, np.prod(shape)):
        return np.resize(values, np.prod(shape))
    try:
        return np.broadcast_to(values, (1,) * (values.ndim - len(shape)) + shape).ravel()
    except ValueError:
        raise ValueError(f"its {parameter} is {list(values.shape)}, and it is given {list(shape)} values") from None


def _decay(node: Any, name: str, factor: str, shape: tuple[int, ...], dt: float) -> tuple[Array, Array]:
    """Return the share of a value that a step keeps, and the share of its input that it takes."""
    factors = for_each(node, factor, shape)
    if not hasattr(node, name):
        return np.ones_like(factors), factors
    taus = for_each(node, name, shape)
    # snnTorch writes dt / (1 - beta) for any beta that it has learned, and computes with beta cut off at 0 and 1.
    is_snntorchs = np.isclose(factors * SNNTORCH_DT, taus, rtol=_CLOSE, atol=0)
    taus = np.where(is_snntorchs, np.where(taus < 0, np.inf, np.maximum(taus, SNNTORCH_DT)), taus)
    factors = np.where(is_snntorchs, np.maximum(factors, 1), factors)
    if not (taus > 0).all():
        raise ValueError(f"a {name} is not above zero")
    if dt > taus.min() * (1 + _CLOSE):
        raise ValueError(
            f"its {name}, {taus.min():.3g}, is shorter than a step of {dt:.3g}; give --dt. {USUAL_STEPS_TEXT}"
        )
    share = np.where(dt > taus * (1 - 1e-6), 1, dt / taus)
    return 1 - share, np.multiply(share, factors, out=np.ones_like(share), where=share > 0)
