"""A tiny SpikeNet, whose pass compiles the training kernel."""

from spikeloom.sim.exercise import GATHER, NODES, SOURCE
from spikeloom.training.loaders.trees import Trees
from spikeloom.training.models.spikenet.module import SpikeNet


def exercise() -> None:
    model = SpikeNet(SOURCE.channels, 2, GATHER.steps, widths=(2,))
    model(Trees(NODES, SOURCE, GATHER))
