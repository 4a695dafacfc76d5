"""SpikeNet's parameters. `plain.py`, `fused.py` and `portable.py` are its three paths."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from spikeloom.base.arrays import Array
from spikeloom.base.settings import ModelSettings, NeuronSettings
from spikeloom.conversion.calibration import FINEST_UNIT
from spikeloom.conversion.checkpoint import Checkpoint, FloatLayer
from spikeloom.conversion.network import TreeGather
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.training.neuron import Neurons


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32).numpy().copy()


class Layer(nn.Module):
    """`current = own · h + neighbours · aggregate(h of the children) + bias`, then spiking neurons."""

    def __init__(self, in_channels: int, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.concatenates = settings.combine == "concat"
        self.out_channels = 2 * width if self.concatenates else width
        self.own = nn.Linear(in_channels, width)
        shares = settings.combine == "shared"
        self.neighbours = None if shares else nn.Linear(in_channels, width, bias=self.concatenates)
        self.neurons = Neurons(**settings.model_dump(include=set(NeuronSettings.model_fields)))

    def weights(self) -> tuple[Tensor, Tensor]:
        own, neighbours = self.own.weight, (self.neighbours or self.own).weight
        if self.concatenates:  # each matrix drives its own half of the channels
            return pad(own, (0, 0, 0, len(own))), pad(neighbours, (0, 0, len(own), 0))
        return own, neighbours

    def bias(self) -> Tensor:
        if self.concatenates and self.neighbours:
            return torch.cat([self.own.bias, self.neighbours.bias])
        return self.own.bias


class SpikeNet(nn.Module):
    def __init__(self, settings: ModelSettings, in_channels: int, classes: int, steps: int, seed: int) -> None:
        super().__init__()
        self.settings = settings
        self.tree = TreeGather(
            steps=steps,
            fanouts=settings.fanouts,
            history_share=settings.history_share,
            walk=settings.sampler == "walk",
            seed=seed,
            takes_max=settings.aggregator == "max",
        )
        self.layers: list[Layer] = []
        for depth, width in enumerate(settings.widths):
            self.layers.append(Layer(in_channels, width, settings))
            self.add_module(f"layer{depth + 1}", self.layers[-1])
            in_channels = self.layers[-1].out_channels
        self.planes = steps if settings.pooling == "linear" else 1
        self.readout = nn.Linear(self.planes * in_channels, classes)
        self.units = nn.Buffer(torch.full((len(self.layers),), FINEST_UNIT))

    def readout_weights(self) -> Tensor:
        """`[steps or 1, channels, classes]`."""
        weights = self.readout.weight.T.unflatten(0, (self.planes, -1))
        pooled: Tensor = weights / self.tree.steps if self.settings.pooling == "mean" else weights
        return pooled

    def checkpoint(self) -> Checkpoint:
        layers = tuple(
            FloatLayer(tuple(map(as_array, layer.weights())), as_array(layer.bias()), layer.neurons.constants(), unit)
            for layer, unit in zip(self.layers, self.units.tolist(), strict=True)
        )
        readout = as_array(self.readout_weights()), as_array(self.readout.bias)
        return Checkpoint(self.tree, self.settings.aggregator, FEATURE_UNIT, True, layers, *readout)
