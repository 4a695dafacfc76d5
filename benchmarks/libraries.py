"""SpikeNet's default neuron built from snnTorch and from SpikingJelly, for the models of `plain.py`."""

from functools import partial

import snntorch
import snntorch.surrogate
from plain import AllStepsAtOnce, StepByStep
from spikingjelly.activation_based import neuron, surrogate
from torch import Tensor

from spikeloom.training.layers.settings import NeuronSettings


class SnnTorchCell:
    """Leaky has a fixed threshold, so the adaptive one is taken off its input."""

    def __init__(self, settings: NeuronSettings) -> None:
        slope = snntorch.surrogate.sigmoid(slope=settings.alpha)
        self._leaky = snntorch.Leaky(beta=0.0, threshold=0.0, spike_grad=slope, reset_mechanism="none")
        self._settings = settings
        self._threshold = settings.threshold

    def __call__(self, current: Tensor) -> Tensor:
        spikes = self._leaky(current - self._threshold)[0]
        self._threshold = self._settings.threshold_decay * self._threshold + self._settings.threshold_gain * spikes
        return spikes


class SpikingJellyCell(neuron.SimpleBaseNode):
    """SpikeNet's neuron in SpikingJelly. With tau = 1 the potential is the current, and needs no reset."""

    def __init__(self, settings: NeuronSettings, step_mode: str = "s") -> None:
        super().__init__(settings.threshold, surrogate_function=surrogate.Sigmoid(settings.alpha), step_mode=step_mode)
        self._settings = settings

    def neuronal_charge(self, x: Tensor) -> None:
        self.v = x

    def neuronal_reset(self, spike: Tensor) -> None:
        self.v_threshold = self._settings.threshold_decay * self.v_threshold + self._settings.threshold_gain * spike


MODELS = {
    "snntorch": partial(StepByStep, cell=SnnTorchCell),
    "spikingjelly": partial(StepByStep, cell=SpikingJellyCell),
    "spikingjelly_multi_step": partial(AllStepsAtOnce, cell=partial(SpikingJellyCell, step_mode="m")),
}
