"""What a forward pass computes with: the model's weights, scaled, and quantized if it is to be exact."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Population, Projection, Readout
from spikeloom.conversion.quantizer import population_name, quantize
from spikeloom.training.neuron import Dynamics, straight_through
from spikeloom.training.spikenet import SpikeNet


@dataclass(frozen=True)
class PopulationOperands:
    """`own` acts on a slot's input and `neighbours` on its children's sum or max. Both are `[out, in]`.

    If they are quantized, `projections` holds the same weights as integers.
    """

    own: Tensor
    neighbours: Tensor
    bias: Tensor
    dynamics: Dynamics
    projections: tuple[Projection, ...] = ()

    @property
    def learns_leak(self) -> bool:
        return self.dynamics.leak is not None and self.dynamics.leak.requires_grad


@dataclass(frozen=True)
class Operands:
    """`layers[depth][hop]`, and the readout."""

    fanouts: tuple[int, ...]
    aggregator: str
    layers: list[list[PopulationOperands]]
    readout_weights: Tensor
    readout_bias: Tensor

    def trainable(self) -> list[Tensor]:
        """Every tensor through which a gradient flows on to the model. None is computed from another."""
        tensors = [self.readout_weights, self.readout_bias]
        for population in itertools.chain(*self.layers):
            leak = population.dynamics.leak
            tensors += [population.own, population.neighbours, population.bias]
            tensors += [leak] if leak is not None and population.learns_leak else []
        return tensors

    def read_out(self, spikes: Tensor) -> Tensor:
        """Logits from the last layer's spikes, `[batch, steps, channels]`."""
        pooled = spikes.sum(1) if len(self.readout_weights) == 1 else spikes.flatten(1)
        return torch.addmm(self.readout_bias, pooled, self.readout_weights.flatten(0, 1))


def operands_of(model: SpikeNet, quantized: bool) -> Operands:
    """Quantized values come from the converter itself, so training cannot drift from what it will write."""
    checkpoint = model.checkpoint()
    network = quantize(checkpoint) if quantized else None
    integers = {population.name: population for _, population in network.populations()} if network else {}
    layers = []
    for depth, layer in enumerate(model.layers):
        drive, hops = layer.neurons.drive(), []
        for hop in checkpoint.hops(depth):
            scales = checkpoint.weight_scales(depth, hop)
            own, neighbours = (w * (drive * scale) for w, scale in zip(layer.weights(), scales, strict=True))
            smooth = PopulationOperands(own, neighbours, layer.bias() * drive, layer.neurons.dynamics())
            hops.append(_quantized(smooth, integers[population_name(depth, hop)]) if network else smooth)
        layers.append(hops)
    weights, bias = model.readout_weights(), model.readout.bias
    readout: tuple[Tensor, Tensor] = weights, bias
    if network and isinstance(network.readout, Readout):
        scale = network.readout.scale
        readout = (_exactly(weights, network.readout.weights * scale), _exactly(bias, network.readout.bias * scale))
    return Operands(model.tree.fanouts, checkpoint.aggregator, layers, *readout)


def _exactly(smooth: Tensor, values: Array) -> Tensor:
    return straight_through(smooth, smooth.new_tensor(values))


def _quantized(smooth: PopulationOperands, population: Population) -> PopulationOperands:
    unit = population.unit
    own, neighbours = (projection.weights * 2.0**projection.exponent for projection in population.projections)
    return PopulationOperands(
        _exactly(smooth.own * unit, own),
        _exactly(smooth.neighbours * unit, neighbours),
        _exactly(smooth.bias * unit, population.bias),
        smooth.dynamics.quantized(population.neuron, unit),
        population.projections,
    )
