"""The neuron in PyTorch, as frozen constants, explicit state and a pure step function."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from spikeloom.base.settings import NeuronSettings
from spikeloom.conversion.checkpoint import IF_FLOOR, FloatNeuron
from spikeloom.conversion.formats import ONE
from spikeloom.conversion.neuron import Neuron
from spikeloom.training.surrogates import fire


@dataclass(frozen=True)
class Dynamics:
    """Constants of one layer. With a `unit` they are whole numbers, and the step is the integer neuron's.

    `leak` is None for a neuron that carries nothing over (tau = 1).
    """

    leak: Tensor | None
    threshold: float
    decay: float
    gain: float
    rest: float
    floor: float | None
    strict: bool
    surrogate: str
    alpha: float
    unit: int | None = None

    def round_down(self, values: Tensor) -> Tensor:
        return values if self.unit is None else straight_through(values, values.detach().floor())

    def quantized(self, neuron: Neuron, unit: int) -> "Dynamics":
        leak = None if self.leak is None else straight_through(self.leak, neuron.leak / ONE)
        constants = {name: getattr(neuron, name) for name in ("threshold", "gain", "rest", "floor")}
        return replace(self, leak=leak, decay=neuron.decay / ONE, strict=False, unit=unit, **constants)


class State(NamedTuple):
    carry: Tensor | float
    threshold: Tensor


def straight_through(smooth: Tensor, exact: Tensor | float) -> Tensor:
    """Exactly the value `exact`, with the gradient of `smooth`."""
    return (smooth - smooth.detach()) + exact


def initial_state(dynamics: Dynamics, like: Tensor) -> State:
    return State(0.0, like.new_tensor(dynamics.threshold))


def step(dynamics: Dynamics, state: State, current: Tensor) -> tuple[Tensor, State]:
    """One step. `current` already includes the factor 1/tau, and potentials count from the reset value.

    v         = leak · carry + current
    spike     = v + rest >= threshold
    carry     = 0 if spike else max(v, floor)
    threshold = decay · threshold + gain · spike
    """
    potential = current if dynamics.leak is None else current + dynamics.round_down(dynamics.leak * state.carry)
    margin = (potential + dynamics.rest if dynamics.rest else potential) - state.threshold
    if dynamics.unit is not None:
        margin = margin / dynamics.unit
    spikes = fire(margin, dynamics.strict, dynamics.surrogate, dynamics.alpha)
    threshold = torch.add(dynamics.decay * dynamics.round_down(state.threshold), spikes, alpha=dynamics.gain)
    if dynamics.leak is None:
        return spikes, State(0.0, threshold)
    kept = potential if dynamics.floor is None else potential.where(potential >= dynamics.floor, dynamics.floor)
    return spikes, State(kept * (1 - spikes), threshold)


class Neurons(torch.nn.Module):
    """Spiking neurons with an adaptive threshold: currents `[steps, batch, ...]` in, spikes out.

    Takes a run's neuron options: neuron, tau, v_reset, threshold, threshold_decay, threshold_gain,
    strict_threshold, surrogate and alpha. Every call starts at rest.
    """

    def __init__(self, **options: float | str | bool) -> None:
        super().__init__()
        self.settings = NeuronSettings.parse(options)
        drive = torch.tensor(1 / self.settings.tau)
        self.drive_logit = torch.nn.Parameter(drive.logit()) if self.settings.neuron == "plif" else None

    def drive(self) -> Tensor:
        """1/tau."""
        return torch.tensor(1 / self.settings.tau) if self.drive_logit is None else self.drive_logit.sigmoid()

    def dynamics(self) -> Dynamics:
        settings, integrates = self.settings, self.settings.neuron == "if"
        leak = torch.tensor(1.0) if integrates else None if settings.tau == 1 else 1 - self.drive()
        return Dynamics(
            leak=leak,
            threshold=settings.threshold,
            decay=settings.threshold_decay,
            gain=settings.threshold_gain,
            rest=settings.v_reset,
            floor=IF_FLOOR if integrates else None,
            strict=settings.strict_threshold,
            surrogate=settings.surrogate,
            alpha=settings.alpha,
        )

    @torch.no_grad()
    def constants(self) -> FloatNeuron:
        now = self.dynamics()
        leak = 0.0 if now.leak is None else float(now.leak)
        adaptation = now.threshold, now.decay, now.gain
        return FloatNeuron(leak, float(self.drive()), *adaptation, now.rest, now.floor, now.strict)

    def forward(self, currents: Tensor) -> Tensor:
        dynamics, fired = self.dynamics(), []
        state = initial_state(dynamics, currents)
        for current in currents * self.drive():
            spikes, state = step(dynamics, state, current)
            fired.append(spikes)
        return torch.stack(fired)
