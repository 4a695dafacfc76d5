"""PyTorch layers and models that convert, and the loaders that feed them. Sequences are `[steps, batch, ...]`."""

from torch.nn import Linear

from spikeloom.training.layers.attention import SpikingAttention
from spikeloom.training.layers.binned import BinnedLinear
from spikeloom.training.layers.convolution import Conv1d, Conv2d
from spikeloom.training.layers.encoder import OnOffEncoder
from spikeloom.training.layers.equations import NeuronState
from spikeloom.training.layers.layer import Layer
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.normalisation import BatchNorm
from spikeloom.training.layers.pooling import AvgPool1d, AvgPool2d, Flatten, MaxPool1d, MaxPool2d, SumPool1d, SumPool2d
from spikeloom.training.layers.readouts import CountReadout, LeakyReadout, StepReadout
from spikeloom.training.layers.recurrent import Recurrent
from spikeloom.training.layers.tree_conv import TreeConv
from spikeloom.training.loaders.events import EventLoader, QueryBatch
from spikeloom.training.loaders.samples import SampleLoader, SequenceLoader
from spikeloom.training.loaders.trees import TreeLoader, Trees
from spikeloom.training.loaders.whole_graph import GraphLoader, WholeGraph
from spikeloom.training.models.gsat.module import GSAT
from spikeloom.training.models.spikenet.module import SpikeNet
from spikeloom.training.models.streamnet.module import StreamNet
from spikeloom.training.tracing.converting import quantize
from spikeloom.training.tracing.modes import dequantize

__all__ = [
    "GSAT",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "BinnedLinear",
    "Conv1d",
    "Conv2d",
    "CountReadout",
    "EventLoader",
    "Flatten",
    "GraphLoader",
    "Layer",
    "LeakyReadout",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "NeuronState",
    "Neurons",
    "OnOffEncoder",
    "QueryBatch",
    "Recurrent",
    "SampleLoader",
    "SequenceLoader",
    "SpikeNet",
    "SpikingAttention",
    "StepReadout",
    "StreamNet",
    "SumPool1d",
    "SumPool2d",
    "TreeConv",
    "TreeLoader",
    "Trees",
    "WholeGraph",
    "dequantize",
    "quantize",
]
