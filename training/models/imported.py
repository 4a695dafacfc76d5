"""A network from a NIR file, as a composition of our layers."""

import operator
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.conversion.nir.layers import NirLayers, NirNeurons
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.readouts import CountReadout, ReadoutLayer, StepReadout
from spikeloom.training.layers.settings import MAX_TAU, Reset


class ImportedLayer(nn.Module):
    """Neurons, and a `Linear` for each of their `sources`."""

    def __init__(self, layer: NirNeurons, reset: Reset) -> None:
        super().__init__()
        integrates = layer.leak > 1 - 1 / MAX_TAU
        tau = 1.0 if integrates else 1 / (1 - layer.leak)
        self.sources = list(layer.current.weights)
        self.synapses = nn.ModuleList()
        for number, weights in enumerate(layer.current.weights.values()):
            linear = nn.Linear(weights.shape[1], len(weights))
            _set(linear, tau * weights, tau * layer.current.bias * (number == 0))  # our neurons divide by tau
            self.synapses.append(linear)
        self.neurons = Neurons(
            neuron="if" if integrates else "lif",
            tau=tau,
            threshold_decay=1,
            threshold_gain=0,
            strict_threshold=True,
            reset=reset,
        )

    def forward(self, signals: dict[str, Tensor]) -> Tensor:
        currents = [linear(signals[source]) for source, linear in zip(self.sources, self.synapses, strict=True)]
        spikes: Tensor = self.neurons(reduce(operator.add, currents))
        return spikes


class ImportedNetwork(nn.Module):
    """A feed-forward NIR graph as a module. `[steps, batch, channels]` gives `[batch, outputs]`."""

    def __init__(self, source: NirLayers, steps: int, reset: Reset) -> None:
        super().__init__()
        self._input = source.input
        self._names = list(source.neurons)
        self._read = list(source.output.weights)
        self.layers = nn.ModuleList(ImportedLayer(layer, reset) for layer in source.neurons.values())
        weights = np.hstack(list(source.output.weights.values()))
        shares = source.step_shares(steps)
        self.readout: ReadoutLayer
        if source.output_leak:
            self.readout = StepReadout(weights.shape[1], len(weights), steps)
            weights = np.kron(shares, weights)
        else:
            self.readout = CountReadout(weights.shape[1], len(weights))
        _set(self.readout, weights, shares.sum() * source.output.bias)

    def forward(self, x: Tensor) -> Tensor:
        signals = {self._input: x}
        for name, layer in zip(self._names, self.layers, strict=True):
            signals[name] = layer(signals)
        logits: Tensor = self.readout(torch.cat([signals[name] for name in self._read], -1))
        return logits


def _set(layer: nn.Linear | ReadoutLayer, weights: Array, bias: Array) -> None:
    layer.weight.data = torch.tensor(weights, dtype=torch.float32)
    layer.bias.data = torch.tensor(bias, dtype=torch.float32)
