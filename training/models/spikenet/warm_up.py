"""A tiny SpikeNet, whose pass compiles the training kernel."""

from spikeloom.sim.warm_up import GATHER, NODES, SOURCE
from spikeloom.training.loaders.trees import Trees
from spikeloom.training.models.spikenet.module import SpikeNet


def warm_up() -> None:
    model = SpikeNet(SOURCE.channels, 2, GATHER.steps, widths=(2,))
    model(Trees(NODES, SOURCE, GATHER))
