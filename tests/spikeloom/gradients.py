"""Gradients of an odd batch and of one too small to share, with dropout. As a script, each worker saves its own."""

import os
import sys

import numpy as np

from spikeloom.commands.workers import joined
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import prepare
from spikeloom.training.trainer import Trainer


def first_gradients(data):
    settings = parse_settings({"widths": (24, 8), "feature_size": 12, "neuron": "plif", "tau": 2})
    graph = prepare(read_dataset(data, settings), settings)
    found = {}
    with joined() as workers:
        trainer = Trainer(settings, graph, workers)
        trainer.learner.begin()
        load = trainer.task.epochs(trainer.learner.loader, settings)(1).load
        for size in 51, 1:
            trainer.set_gradients(graph.split.train[:size], load, epoch=1)
            found |= {
                f"{name} {size}": value.grad.numpy().copy() for name, value in trainer.learner.model.named_parameters()
            }
    return found


if __name__ == "__main__":
    np.savez(f"{sys.argv[2]}/{os.environ['RANK']}", **first_gradients(sys.argv[1]))
