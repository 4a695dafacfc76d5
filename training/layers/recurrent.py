"""Neurons that also take their own last spikes."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import Values, require_currents
from spikeloom.training.layers.equations import NeuronState
from spikeloom.training.layers.layer import Layer, as_array
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.rounding import Rounding
from spikeloom.training.layers.scan import Feedback


class Recurrent(Layer):
    """Neurons whose current at each step also has `weight · spikes` of their own step before.

    Args:
        neurons: A `Neurons` layer, which only this layer may use.
        channels: The number of neurons.
        damping: The share of the gradient that passes back through `weight` to the earlier spikes. With all of it,
            a wide surrogate such as the default makes the gradient explode.

    Shapes:
        As for `Neurons`, with currents `[steps, batch, ..., channels]`. It takes and returns a state in the same way.
    """

    def __init__(self, neurons: Neurons, channels: int, *, damping: float = 0.3) -> None:
        super().__init__()
        if isinstance(neurons, Mapping):  # as `arguments` stored it
            neurons = Neurons(**neurons)
        if not isinstance(neurons, Neurons) or not isinstance(channels, int) or channels < 1:
            raise InputError(
                "Recurrent takes a Neurons layer and its number of channels, as in Recurrent(Neurons(), 64)"
            )
        if not 0 <= damping <= 1:
            raise InputError(f"damping = {damping}: give a share from 0 to 1")
        self.neurons = neurons
        self.damping = damping
        self.channels = channels
        self.rounding: Rounding | None = None
        self.weight = nn.Linear(channels, channels, bias=False).weight

    def arguments(self) -> dict[str, Any]:
        return {"neurons": self.neurons.arguments(), "channels": self.channels, "damping": self.damping}

    def extra_repr(self) -> str:
        return f"channels={self.channels}"

    def initial_state(self) -> NeuronState:
        return self.neurons.initial_state()

    def forward(self, currents: Tensor, state: NeuronState | None = None) -> Any:
        if currents.ndim < 3 or currents.shape[-1] != self.channels:
            raise InputError(f"Recurrent takes [steps, batch, {self.channels}], not {list(currents.shape)}")
        drive = self.neurons.drive().reshape(-1, 1)
        if self.rounding is None:
            return self.neurons.run(currents, state, Feedback(self.weight * drive, self.damping))
        rounded = self.rounding.weights(self.weight)
        weights = rounded.values * (drive / self.neurons.gain().reshape(-1, 1))
        return self.neurons.run(currents, state, Feedback(weights, self.damping, rounded.numbers))

    def wire(self, builder: Builder, currents: Any, state: Any = None) -> Values:
        builder.require_channels(self.channels, require_currents(currents).channels)
        return self.neurons.wire(builder, currents, state, (self, as_array(self.weight)))
