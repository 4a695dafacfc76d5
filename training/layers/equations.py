"""One time step of neurons in PyTorch. It is the plain twin of the compiled scan, and runs on any device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spikeloom.training.layers.layer import straight_through

Constant = Tensor | float


class NeuronState(NamedTuple):
    """The state of neurons between steps.

    Attributes:
        v: The membrane potential, measured from `v_reset`.
        threshold: The threshold of the next step.
        spikes: Those of the last step.
        current: The synaptic current.
        integer: In a quantized layer, the integer neuron's own state, which alone decides the spikes.
    """

    v: Tensor
    threshold: Tensor
    spikes: Tensor = torch.tensor(0.0)
    current: Tensor = torch.tensor(0.0)
    integer: Any = None


class Equations(NamedTuple):
    """The constants of a step, each one value or a value for each neuron. None leaves its term out.

    Attributes:
        synapse: The factor by which the synaptic current decays, and `leak` that of the potential.
        subtracted: What a spike takes off the next potential. With None, a spike clears it.
        relaxation: What each step adds to the decayed threshold.
        feedback_share: The share of the gradient that passes from a raised threshold back to its spike.
        inflow: What each step adds to the potential, to draw it to `v_leak`.
    """

    synapse: Constant | None
    leak: Constant | None
    subtracted: Constant | None
    threshold: Constant
    decay: Constant
    relaxation: Constant
    gain: Constant
    rest: float
    floor: float | None
    feedback_share: float
    inflow: Constant | None = None

    def step(self, state: NeuronState, current: Tensor, fire: Callable[[Tensor], Tensor]) -> NeuronState:
        """Advance one step. `fire` turns the potential's margin over the threshold into spikes."""
        if self.synapse is not None:
            current = current + self.synapse * state.current
        potential = current if self.inflow is None else current + self.inflow
        if self.subtracted is not None:  # the subtraction passes no gradient to its spike
            potential = potential - self.subtracted * state.spikes.detach()
        if self.leak is not None:
            potential = potential + self.leak * state.v
        spikes = fire((potential + self.rest if self.rest else potential) - state.threshold)
        if self.floor is not None:
            potential = potential.where(potential >= self.floor, self.floor)
        v = potential * (1 - spikes) if self.subtracted is None and self.leak is not None else potential
        return NeuronState(v, self.raised(state.threshold, spikes), spikes, current)

    def raised(self, threshold: Tensor, spikes: Tensor) -> Tensor:
        """Return the next step's threshold."""
        if self.feedback_share != 1:
            spikes = straight_through(self.feedback_share * spikes, spikes.detach())
        return self.decay * threshold + self.relaxation + self.gain * spikes
