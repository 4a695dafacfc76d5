"""SpikeNet's parameters. `plain.py`, `fused.py` and `portable.py` are its three paths."""

import math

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

_LEAST_GAIN = 0.01
_SPIKE_VALUE = 2.0  # what an input spike stands for: about the size of a feature that fires


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32).numpy().copy()


def recency_gains(recency: float, steps: int) -> Tensor:
    """`[steps, 1, 1]`. Late steps know the most, so the readout starts by trusting them, and learns them fastest."""
    return (recency ** torch.arange(steps - 1, -1, -1.0)).clamp(min=_LEAST_GAIN)[:, None, None]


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

    @torch.no_grad()
    def prune(self, share: float) -> None:
        """Zero the smallest weights. One that a later step pushes far enough comes back, in place of another."""
        matrices = [linear.weight for linear in (self.own, self.neighbours) if linear]
        sizes = torch.cat(matrices).abs().flatten()
        if count := int(share * len(sizes)):
            bound = sizes.kthvalue(count).values
            for matrix in matrices:
                matrix.masked_fill_(matrix.abs() <= bound, 0)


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
            input_threshold=math.ceil(settings.input_threshold * FEATURE_UNIT),
        )
        in_channels *= 2 if self.tree.input_threshold else 1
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
        weights = weights * recency_gains(self.settings.recency, self.planes).to(weights.device)
        pooled: Tensor = weights / self.tree.steps if self.settings.pooling == "mean" else weights
        return pooled

    def checkpoint(self) -> Checkpoint:
        layers = tuple(
            FloatLayer(tuple(map(as_array, layer.weights())), as_array(layer.bias()), layer.neurons.constants(), unit)
            for layer, unit in zip(self.layers, self.units.tolist(), strict=True)
        )
        readout = as_array(self.readout_weights()), as_array(self.readout.bias)
        unit, is_graded = (1 / _SPIKE_VALUE, False) if self.tree.input_threshold else (FEATURE_UNIT, True)
        return Checkpoint(self.tree, self.settings.aggregator, unit, is_graded, layers, *readout)
