"""Layers for a network of your own, which `spikeloom.convert_stack` takes."""

from spikeloom.training.neuron import Neurons
from spikeloom.training.stack import Linear

__all__ = ["Linear", "Neurons"]
