"""Training a run's network on after its graph has moved, and choosing the network that the new run gets."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import spikeloom.nn  # noqa: F401 (it has every class that a run can name)
from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.readers.table import counted
from spikeloom.runs.folder import Run
from spikeloom.sim.executor import classify
from spikeloom.steps.training import assess_training
from spikeloom.training.assessment import assess
from spikeloom.training.loop import Assignment, ModelTrainer
from spikeloom.training.resume import History
from spikeloom.training.settings import Settings
from spikeloom.training.tracing.converting import model_logits
from spikeloom.training.tracing.storing import restore_loader, restore_model

_CLEARLY_WORSE = 0.01


class _Candidate(NamedTuple):
    score: float
    trainer: ModelTrainer
    history: History


class Retraining:
    """Takes the network of the run `old` to `graph`, which is its own moved forward. No test label is used."""

    def __init__(self, old: Run, graph: Graph) -> None:
        self._old = old
        self._graph = graph
        self._task = old.task.for_run(graph.record["data"])
        self._shared_nodes = old.graph.split.validation
        self._before = self._score(replace(old.graph, labels=graph.labels), old.checkpoint, self._shared_nodes)

    def run(self, schedules: list[Settings]) -> tuple[Checkpoint, dict[str, Any]]:
        """Return the best network and the manifest's entries about it.

        Each schedule starts from the old weights. The next is tried only if the scores have not settled.
        """
        nodes = self._graph.split.validation
        untrained = self._score(self._graph, self._old.checkpoint, nodes)
        candidates = []
        for settings in schedules:
            log.info("Training on for %s", _schedule_text(settings))
            trainer = self._trainer(settings)
            history = trainer.train()
            checkpoint = trainer.checkpoint()
            candidates.append(_Candidate(self._score(self._graph, checkpoint, nodes), trainer, history))
            change = self._score(self._graph, checkpoint, self._shared_nodes) - self._before
            chance = max(_CLEARLY_WORSE, 0.5 / math.sqrt(len(nodes)))  # at least one standard error of an accuracy
            if change >= -_CLEARLY_WORSE and max(change, candidates[-1].score - untrained) <= chance:
                break

        best = max(reversed(candidates), key=lambda candidate: candidate.score, default=None)
        if best and best.score >= untrained - _CLEARLY_WORSE:
            checkpoint, outcome = assess_training(best.trainer, best.history)
            note = f"training went on for {_schedule_text(best.trainer.settings)}"
        else:
            checkpoint, outcome = self._old.checkpoint, self._assess_untrained()
            note = "the network is unchanged, so the training that is shown came before"
            if best:
                note += f"; training on took its validation score from {untrained:.4f} to {best.score:.4f}"
        log.info("Note: %s", note)
        data = outcome["data"] | {"notes": [*outcome["data"]["notes"], note]}
        return checkpoint, outcome | self._compared(checkpoint, data)

    def _trainer(self, settings: Settings) -> ModelTrainer:
        assert self._old.checkpoint.model
        data = {key: value for key, value in self._graph.record["data"].items() if key != "teacher"}
        graph = replace(self._graph, record=self._graph.record | {"data": data})
        if settings.teacher != "none":
            graph = self._task.taught(graph)
        return settings.trainer(Assignment(graph, self._task, start=History(best=self._old.checkpoint.model.state)))

    def _assess_untrained(self) -> dict[str, Any]:
        checkpoint = self._old.checkpoint
        assert checkpoint.model
        model = restore_model(checkpoint.model)
        loader = restore_loader(checkpoint.model, self._graph).on("test")
        outcome = assess(model, loader, checkpoint, self._task, model_logits(model, loader, loader.nodes))
        return outcome | {"training": self._old.manifest["training"]}

    def _compared(self, checkpoint: Checkpoint, data: dict[str, Any]) -> dict[str, Any]:
        """Return the manifest's `update`, and its `data` with a warning if the new run is the worse one."""
        nodes, metric = len(self._shared_nodes), self._task.main_metric
        after = self._score(self._graph, checkpoint, self._shared_nodes)
        if after < self._before - _CLEARLY_WORSE:
            warning = (
                f"this run is worse than the one that it updates: {self._task.metrics[metric]} on the same {nodes:,} "
                f"validation nodes went from {self._before:.4f} to {after:.4f}; keep the old run, or train for longer"
            )
            log.warning("Warning: %s", warning)
            data = data | {"warnings": [warning, *data["warnings"]]}
        update = {"nodes": nodes, "metric": metric, "before": self._before, "after": after}
        return {"data": data, "update": update | {"trained": checkpoint is not self._old.checkpoint}}

    def _score(self, graph: Graph, checkpoint: Checkpoint, nodes: Array) -> float:
        """Return the score that picks an epoch: the integer network's, unless the model is float only."""
        if checkpoint.refusal:
            assert checkpoint.model
            loader = restore_loader(checkpoint.model, graph).on("test")
            logits = model_logits(restore_model(checkpoint.model), loader, nodes)
        else:
            network = checkpoint.quantize()
            logits = classify(network, graph.whole, nodes)[0] * network.scale
        return float(self._task.score(graph.labels[nodes], logits, graph.classes)[self._task.main_metric])


def _schedule_text(settings: Settings) -> str:
    return f"{counted(settings.epochs, 'epoch')}, at a rate of {settings.learning_rate:g}"
