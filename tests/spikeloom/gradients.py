"""Gradients of an odd batch and of one too small to share, with dropout. As a script, each worker saves its own."""

import os
import sys

import numpy as np

from spikeloom.base.settings import Settings
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.steps.preparation import prepare
from spikeloom.steps.workers import joined
from spikeloom.training.loop import Task
from spikeloom.training.trainer import Trainer


def first_gradients(data):
    settings, found = Settings(widths=(24, 8), feature_size=12, neuron="plif", tau=2), {}
    dataset = read_dataset(data, settings)
    prepared = prepare(dataset, settings)
    with joined() as workers:
        trainer = Trainer(settings, Task(prepared.whole, dataset.labels, len(dataset.classes), prepared.split, workers))
        for size in 51, 1:
            trainer.set_gradients(trainer.model.tree, prepared.split.train[:size])
            found |= {f"{name} {size}": value.grad.numpy().copy() for name, value in trainer.model.named_parameters()}
    return found


if __name__ == "__main__":
    np.savez(f"{sys.argv[2]}/{os.environ['RANK']}", **first_gradients(sys.argv[1]))
