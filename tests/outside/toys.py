"""A task and a back end as another package would write them, on the public API alone."""

from contextlib import nullcontext
from typing import ClassVar

import numpy as np
from sklearn.metrics import r2_score

from spikeloom.extend import Backend, Baseline, BaselineResult, Examples, Record, Runner, Task


def mean_degree(dataset, graph, settings):
    return BaselineResult(np.full((len(graph.split.test), 1), graph.labels[graph.split.train].mean()))


class Degree(Task):
    """Regression of each node's standardised number of events."""

    name = "degree"
    metrics: ClassVar = {"r2": "R²"}
    columns = "node", "degree"
    baselines: ClassVar = {"mean": Baseline("The mean", mean_degree)}

    def examples(self, dataset, settings):
        degrees = np.bincount(np.concatenate([dataset.source, dataset.target]), minlength=len(dataset.ids))
        return Examples((degrees - degrees.mean()) / degrees.std(), ("degree",), self.random_split(dataset, settings))

    def loss(self, model, inputs, labels):
        return (model(inputs)[:, 0] - labels).square().mean()

    def score(self, labels, logits, outputs):
        return {"r2": r2_score(labels, logits[:, 0])}

    def predictions(self, logits, outputs):
        return [logits[:, 0]]


class StepByStep(Runner):
    def __init__(self, stage):
        self.stage = stage

    def run(self, inputs):
        signals = dict(inputs)
        for population in self.stage.populations:
            currents = population.bias
            for projection in population.projections:
                values = signals[projection.source].astype(np.int64)
                pooled = values.reshape(*values.shape[:2], population.slots, -1, values.shape[3]).sum(3)
                currents = currents + np.floor(pooled @ projection.weights.T * 2.0**projection.exponent)
            signals[population.name] = self.fire(population.neuron, currents)
        return Record({population.name: signals[population.name] for population in self.stage.populations})

    def fire(self, neuron, currents):
        spikes = np.zeros(currents.shape, np.uint8)
        state = neuron.initial_state(currents.shape[1:])
        for step, current in enumerate(currents.astype(np.int32)):
            seen, state = neuron.step(state, current)
            spikes[step] = seen.spikes
        return spikes


class Abacus(Backend):
    name = "abacus"

    def refusal(self, network):
        for _, population in network.populations():
            if population.neuron.has_memory:
                return f"{population.name} has a leak"
        return None

    def start(self, stage, samples, python):
        return nullcontext(StepByStep(stage))
