"""The native engine's warm-up: a tiny network whose run compiles the kernels."""

import numpy as np

from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.gather import features_name
from spikeloom.conversion.stages.readout import Readout
from spikeloom.conversion.stages.spiking import Population, Projection, SpikingStage
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.conversion.stock_neuron import MEMORYLESS_THRESHOLD, MIN_DECAY, StockNeuron
from spikeloom.graphs.source import Source
from spikeloom.graphs.store import TemporalGraph
from spikeloom.sim.executor import classify, execute

NODES = np.arange(2)
_ENDS = NODES.astype(np.int32)
SOURCE = Source(TemporalGraph(("a", "b"), _ENDS, _ENDS[::-1], _ENDS.astype(np.int16), 2), np.ones((2, 2, 2), np.int8))
GATHER = TreeGather(steps=2, fanouts=(2,), history_share=0.5, walk=False, seed=0)


def warm_up() -> None:
    projection = Projection(features_name(0), np.ones((2, 2), np.int8), 0)
    neuron = StockNeuron(MIN_DECAY, MEMORYLESS_THRESHOLD)
    population = Population("y", 1, 1, neuron, np.zeros(2, np.int32), (projection,), 1)
    stage = SpikingStage(2, GATHER.inputs([projection.source], 2, graded=True), (population,))
    network = Network((GATHER, stage, Readout("y", np.ones((1, 2, 2), np.int8), np.zeros(2, np.int64), 1.0)))
    classify(network, SOURCE, NODES)
    list(execute(network, SOURCE, NODES))
