"""The builder of a sequence model, which also records what new samples of any length need."""

from dataclasses import replace
from typing import Any

from spikeloom.base.arrays import Array
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.float_trace_neuron import FloatTraceNeuron
from spikeloom.conversion.proxies import Logits, NotConvertibleError, Proxy, Values
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation
from spikeloom.conversion.stages.readout import ReadoutTime
from spikeloom.conversion.stages.trees import TreeGather


class SequenceBuilder(Builder):
    """Builds a chain on sequences whose steps have the `shape`, and in which `unit` stands for 1.0.

    Args:
        keeps_steps: The logits are each step's outputs, and not their sum.
    """

    def __init__(self, steps: int, shape: tuple[int, ...], unit: float, keeps_steps: bool) -> None:
        super().__init__(TreeGather(steps, (), history_share=1.0, walk=False, seed=0, unit=unit, shape=shape))
        self._keeps_steps = keeps_steps

    def fire(
        self, owner: Any, inputs: Proxy, neuron: FloatNeuron | FloatTraceNeuron, *arguments: Any, **keywords: Any
    ) -> Values:
        neuron = replace(neuron, runs_on=True) if isinstance(neuron, FloatNeuron) else neuron
        return super().fire(owner, inputs, neuron, *arguments, **keywords)

    def read_out(self, *arguments: Any, **keywords: Any) -> Logits:
        logits = super().read_out(*arguments, **keywords)
        populations = (
            replace(own, shape=self.layers[own.layer - 1].shape) if isinstance(own, FloatPopulation) else own
            for own in self._last.populations
        )
        self.parts[-1] = replace(self._last, populations=tuple(populations))
        return logits

    def sum_steps(self, inputs: Proxy) -> Logits:
        logits = super().sum_steps(inputs)
        self.time_readout("sum")
        return logits

    def time_readout(self, time: ReadoutTime, leak: Array | None = None) -> None:
        """Record how the readout that was just added treats time."""
        if self._keeps_steps and time != "sum":
            raise NotConvertibleError(
                "answers once for a sample, but the targets are for each step; "
                "end the model in a Linear, or in a LeakyReadout with each_step=True"
            )
        self.parts[-1] = replace(self._last, readout_time="each" if self._keeps_steps else time, readout_leak=leak)

    @property
    def _last(self) -> FloatChain:
        chain = self.parts[-1]
        assert isinstance(chain, FloatChain)
        return chain
