"""The adaptive LIF neuron in PyTorch, in float or quantized, with frozen constants and explicit state."""

from functools import lru_cache, partial
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from spikeloom.conversion.builder import Builder
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.proxies import NotConvertibleError, Values
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.training.layers.layer import Layer, straight_through
from spikeloom.training.layers.settings import NeuronKind, NeuronSettings, Reset, Surrogate
from spikeloom.training.layers.stock_step import record_spikes, stock_potential, subtracting_potential
from spikeloom.training.layers.surrogates import fire, steepest_slope

# An IF neuron's potential stops here. With no floor, a silent neuron would sink out of any number format.
IF_FLOOR = -8.0

_as_stock = lru_cache(FloatNeuron.as_stock)  # every batch asks for it


class NeuronState(NamedTuple):
    """The state of neurons between steps. In a quantized layer it is in fixed point.

    Attributes:
        v: The membrane potential, measured from `v_reset`.
        threshold: The threshold of the next step.
        recent: In a quantized layer or with reset by subtraction, bit k is the spike of k + 1 steps ago.
        step: The number of steps so far.
        residue: With reset by subtraction, the chip holds `v` as its LIF's current. This is that LIF's voltage.
    """

    v: Tensor
    threshold: Tensor
    recent: Tensor | int = 0
    step: int = 0
    residue: Tensor = torch.tensor(0.0)


class NeuronFormat(NamedTuple):
    """A quantized layer's format: its scale `unit`, the integer that stands for 1.0, and its number of `steps`."""

    unit: int
    steps: int


class Neurons(Layer):
    """Spiking neurons whose threshold rises with each spike and then decays. At each step:

        V         = V + (I - (V - v_reset)) / tau          for `if`: V = V + I
        spike     = V >= threshold
        V         = v_reset after a spike
        threshold = threshold_decay · threshold + threshold_gain · spike

    Args:
        neuron: `lif`, `plif` (it learns tau) or `if` (no leak; V stops at -8).
        tau: The membrane's time constant, in steps. At 1, the threshold is the only memory.
        v_reset: The potential at rest and after a spike.
        threshold: The threshold at the first step.
        threshold_decay: The share of the threshold that is kept each step.
        threshold_gain: What a spike adds to the threshold.
        strict_threshold: Fire on `V > threshold`.
        reset: `zero`, as above, or `subtract`: V stays, and the next step takes the first threshold off it, after
            the leak, as in snnTorch. V then has no floor.
        surrogate: The spike's surrogate gradient: `sigmoid`, `triangle`, `arctan`, `superspike`
            or `multi-gaussian`.
        alpha: The surrogate's shape parameter.
        weight_bits: From 2 to 8. Quantized or converted, each weight into these neurons has so many, with its sign.

    Shapes:
        Currents `[steps, batch, ...]` give spikes of the same shape. `neurons(currents)` starts at rest.
        `neurons(currents, state)` goes on from a `NeuronState`, and returns the spikes and the next state.

    Attributes:
        format: Once the layer is quantized, its `NeuronFormat`. Until then, None.
        spike_cost: Training's gradients are as if each spike added this to its sample's loss.
    """

    def __init__(
        self,
        *,
        neuron: NeuronKind = "lif",
        tau: float = 1.0,
        v_reset: float = 0.0,
        threshold: float = 1.0,
        threshold_decay: float = 0.7,
        threshold_gain: float = 0.2,
        strict_threshold: bool = False,
        reset: Reset = "zero",
        surrogate: Surrogate = "sigmoid",
        alpha: float = 1.0,
        weight_bits: int = 8,
    ) -> None:
        super().__init__()
        given = {name: value for name, value in locals().items() if name in NeuronSettings.model_fields}
        self.settings = NeuronSettings.parse(given)
        self.format: NeuronFormat | None = None
        self.spike_cost = 0.0
        self.drive_logit: torch.nn.Parameter | None = None
        if self.settings.neuron == "plif":
            self.drive_logit = torch.nn.Parameter(torch.tensor(1 / self.settings.tau).logit())

    @property
    def unit(self) -> int | None:
        """The fixed-point scale, which is the integer that stands for 1.0; None unless the layer is quantized."""
        return self.format.unit if self.format else None

    def arguments(self) -> dict[str, Any]:
        return self.settings.model_dump()

    def extra_repr(self) -> str:
        shown = super().extra_repr()
        if self.unit is None:
            return shown
        return f"{shown}, unit={self.unit}".removeprefix(", ")

    def initial_state(self) -> NeuronState:
        """Return the state at rest, which fits currents of any shape."""
        return NeuronState(torch.tensor(0.0), torch.tensor(float(self.working_constants().threshold)))

    @overload
    def forward(self, currents: Tensor) -> Tensor: ...

    @overload
    def forward(self, currents: Tensor, state: NeuronState) -> tuple[Tensor, NeuronState]: ...

    def forward(self, currents: Tensor, state: NeuronState | None = None) -> Tensor | tuple[Tensor, NeuronState]:
        constants = self.working_constants()
        stock = self.stock_neuron()
        leak = self.leak()
        currents = currents * self.gain()
        if self.unit is not None:  # quantized layers send whole numbers, but for the error of a division
            currents = straight_through(currents, currents.detach().round())
        now = self.initial_state() if state is None else state
        fired = []
        for current in currents:
            if constants.subtracts:
                spikes, now = self._subtracting_step(stock, constants, leak, now, current)
            elif stock:
                spikes, now = self._stock_step(stock, constants, leak, now, current)
            else:
                spikes, now = self._step(constants, leak, now, current)
            if self.spike_cost and spikes.requires_grad:
                spikes.register_hook(partial(torch.add, other=self.spike_cost / len(spikes)))
            fired.append(spikes)
        if state is None:
            return torch.stack(fired)
        return torch.stack(fired), now

    def wire(self, builder: Builder, currents: Any, state: Any = None) -> Values:
        if state is not None:
            raise NotConvertibleError("is given a state, but a converted network starts every sample at rest")
        return builder.fire(self, currents, self.constants(), self.settings.weight_bits)

    def drive(self) -> Tensor:
        """Return 1/tau, the factor on the input current."""
        if self.drive_logit is None:
            return torch.tensor(1 / self.settings.tau)
        return self.drive_logit.sigmoid()

    def gain(self) -> Tensor:
        """Return what a current of 1 adds to the potential, in fixed point if the layer is quantized."""
        return self.drive() * (self.unit or 1)

    def leak(self) -> Tensor | None:
        """Return the factor by which the potential decays each step, or None if it keeps no potential."""
        if self.settings.neuron == "if":
            return torch.tensor(1.0)
        if self.settings.tau == 1:
            return None
        leak = 1 - self.drive()
        if self.unit is None:
            return leak
        return straight_through(leak, self.working_constants().leak)

    def feedback_share(self) -> float:
        """Return the share of the gradient that passes from a raised threshold back to the spike that raised it.

        Each step multiplies the threshold's gradient by decay - gain · slope. Below -1, it would grow without end.
        """
        settings = self.settings
        feedback = settings.threshold_gain * steepest_slope(settings.surrogate, settings.alpha)
        bound = 1 + settings.threshold_decay
        return bound / feedback if feedback > bound else 1.0

    def constants(self) -> FloatNeuron:
        settings = self.settings
        drive = np.float32(1 / settings.tau if self.drive_logit is None else self.drive().item())
        integrates = settings.neuron == "if"
        subtracts = settings.reset == "subtract"
        return FloatNeuron(
            leak=1.0 if integrates else float(1 - drive),
            drive=float(drive),
            threshold=settings.threshold,
            decay=settings.threshold_decay,
            gain=settings.threshold_gain,
            rest=settings.v_reset,
            floor=IF_FLOOR if integrates and not subtracts else None,
            strict=settings.strict_threshold,
            subtracts=subtracts,
        )

    def working_constants(self) -> FloatNeuron:
        """Return the constants that a step computes with, in fixed point if the layer is quantized."""
        real = self.constants()
        return real.in_fixed_point(self.format.unit) if self.format else real

    def stock_neuron(self) -> StockNeuron | None:
        """Return its integer neuron, or None unless the layer is quantized."""
        if self.format is None:
            return None
        return _as_stock(self.constants(), self.format.unit, self.format.steps)

    def _step(
        self, neuron: FloatNeuron, leak: Tensor | None, state: NeuronState, current: Tensor
    ) -> tuple[Tensor, NeuronState]:
        potential = current
        if leak is not None:
            potential = current + leak * state.v
        margin = potential + neuron.rest if neuron.rest else potential
        spikes, threshold = self._fire(neuron, margin - state.threshold, state.threshold)
        v = state.v
        if leak is not None:
            if neuron.floor is not None:
                potential = potential.where(potential >= neuron.floor, neuron.floor)
            v = potential * (1 - spikes)
        return spikes, NeuronState(v, threshold, step=state.step + 1)

    def _stock_step(
        self, stock: StockNeuron, neuron: FloatNeuron, leak: Tensor | None, state: NeuronState, current: Tensor
    ) -> tuple[Tensor, NeuronState]:
        """Advance one quantized step, with the integer neuron's values and the gradients of `_step`."""
        exact = stock_potential(stock, state.v.detach(), state.recent, state.step, current.detach())
        potential = straight_through(current if leak is None else current + leak * state.v, exact)
        margin = straight_through(potential - state.threshold, exact.ceil() - stock.threshold)
        spikes, threshold = self._fire(neuron, margin, state.threshold)
        return spikes, NeuronState(
            potential * (1 - spikes), threshold, record_spikes(state.recent, spikes), state.step + 1
        )

    def _subtracting_step(
        self, stock: StockNeuron | None, neuron: FloatNeuron, leak: Tensor | None, state: NeuronState, current: Tensor
    ) -> tuple[Tensor, NeuronState]:
        """Advance one step with reset by subtraction, which passes no gradient. `stock` gives the values, if set."""
        potential = current - (state.recent & 1) * (neuron.threshold - neuron.rest)
        if leak is not None:
            potential = potential + leak * state.v
        margin = potential + neuron.rest - state.threshold
        tested = potential
        if stock:
            kept, tested = subtracting_potential(stock, state.v, state.residue, state.recent, state.step, current)
            potential = straight_through(potential, kept)
            margin = straight_through(margin, tested.ceil() - stock.threshold)
        spikes, threshold = self._fire(neuron, margin, state.threshold)
        residue = (tested * (1 - spikes)).detach()
        return spikes, NeuronState(potential, threshold, record_spikes(state.recent, spikes), state.step + 1, residue)

    def _fire(self, neuron: FloatNeuron, margin: Tensor, threshold: Tensor) -> tuple[Tensor, Tensor]:
        """Return the spikes, and the next threshold."""
        if self.unit is not None:
            margin = margin / self.unit
        spikes = fire(margin, neuron.strict, self.settings.surrogate, self.settings.alpha)
        share = self.feedback_share()
        feedback = spikes if share == 1 else straight_through(share * spikes, spikes.detach())
        return spikes, torch.add(neuron.decay * threshold, feedback, alpha=neuron.gain)
