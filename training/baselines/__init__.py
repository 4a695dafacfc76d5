"""The baselines that train a network. A task names those that suit it in `network_baselines`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spikeloom.base.progress import hushed
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.graph import Graph
from spikeloom.tasks.registry import task_for
from spikeloom.tasks.streams.baselines import fit_and_score
from spikeloom.tasks.streams.task import StreamTask
from spikeloom.tasks.task import Baseline, BaselineResult, Task
from spikeloom.training.preparation import prepare
from spikeloom.training.settings import Settings


def baselines_of(task: Task) -> dict[str, Baseline]:
    """Return all of a task's baselines: its own, and then the networks."""
    return {**task.baselines, **{name: _NETWORKS[name] for name in task.network_baselines}}


def _without_spikes(kind: str, dataset: Dataset, graph: Graph, settings: Any) -> BaselineResult:
    from spikeloom.training.baselines.nodes import train_without_spikes  # PyTorch takes seconds to load

    return train_without_spikes(kind, graph, settings)


def _relu(dataset: Dataset, data: EventData, settings: Any) -> BaselineResult:
    from spikeloom.training.baselines.relu import fit_relu

    task = task_for(data)
    assert isinstance(task, StreamTask)
    return fit_and_score(task, fit_relu, dataset, data, settings)


def _shuffled(dataset: Dataset, graph: Graph, settings: Settings) -> BaselineResult:
    """Train the run's own model after the events have swapped their times. None crosses the cut of a split by time."""
    from spikeloom.training.trainer import Trainer

    is_later = graph.provenance.timeline.assign(dataset.time) >= graph.provenance.past
    rows = np.lexsort((dataset.target, dataset.source, dataset.time))  # so that the file's order does not matter
    keys = np.random.default_rng(settings.seed).random(len(rows))
    times = np.empty_like(dataset.time)
    times[rows] = dataset.time[rows[np.lexsort((keys, is_later[rows]))]]
    with hushed():
        shuffled = prepare(replace(dataset, time=times), settings)
    trainer = Trainer(settings, shuffled)
    seconds = trainer.train().seconds
    checkpoint = trainer.learner.checkpoint()
    assert checkpoint.model
    held = trainer.integer_logits("validation"), shuffled.labels[shuffled.split.validation]
    logits = trainer.task.decided(trainer.integer_logits("test"), *held)
    integer = checkpoint.quantize(), shuffled.whole
    return BaselineResult(logits, checkpoint.model.parameters, seconds, {}, graph.snapshots, integer=integer)


_NETWORKS = {
    "mlp": Baseline("MLP", partial(_without_spikes, "mlp")),
    "graphsage": Baseline("GraphSAGE", partial(_without_spikes, "graphsage")),
    "gru": Baseline("GRU", partial(_without_spikes, "gru")),
    "shuffled": Baseline("With shuffled times", _shuffled),
    "relu": Baseline("The same with ReLU", _relu),
}
