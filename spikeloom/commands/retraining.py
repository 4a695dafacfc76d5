"""Training a run's network on after its graph has moved, and choosing the network that the new run gets."""

import math
from dataclasses import replace
from typing import NamedTuple

import spikeloom.nn  # noqa: F401 (it has every class that a run can name)
from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.base.text import counted
from spikeloom.base.units import plural
from spikeloom.commands.training import training_log, weights_to_train_on
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.data import Data
from spikeloom.graphs.events.data import EventData
from spikeloom.runs.folder import Run
from spikeloom.runs.manifest import Manifest, TrainingLog
from spikeloom.runs.summary_keys import UpdateSummary
from spikeloom.sim.executor import classify
from spikeloom.tasks.registry import task_for
from spikeloom.training.assessment import Assessment, assess, assess_training
from spikeloom.training.resume import History
from spikeloom.training.settings import Settings
from spikeloom.training.tracing.converting import model_logits
from spikeloom.training.tracing.storing import restore_loader, restore_model
from spikeloom.training.trainer import Trainer

_CLEARLY_WORSE = 0.01


class _Candidate(NamedTuple):
    score: float
    trainer: Trainer
    history: History


class Retraining:
    """Takes the network of the run `old` to `graph`, which is its own moved forward. No test label is used."""

    def __init__(self, old: Run, graph: Data) -> None:
        self._old = old
        self._graph = graph
        self._task = task_for(graph)
        # A stream's queries are asked anew, so there both networks answer the new ones.
        before = graph if isinstance(graph, EventData) else replace(old.data, labels=graph.labels)
        self._shared_nodes = before.split.validation
        self._before = self._score(before, old.checkpoint, self._shared_nodes)

    def run(self, schedules: list[Settings]) -> tuple[Manifest, Data, Checkpoint]:
        """Return the new run, which has the best network.

        Each schedule starts from the old weights. The next is tried only if the scores have not settled.
        """
        nodes = self._graph.split.validation
        untrained = self._score(self._graph, self._old.checkpoint, nodes)
        candidates = []
        weights = weights_to_train_on(self._old) if schedules else {}
        for settings in schedules:
            log.info("Training on for %s", _schedule_text(settings))
            trainer = self._trainer(settings, weights)
            history = trainer.train()
            checkpoint = trainer.learner.checkpoint()
            candidates.append(_Candidate(self._score(self._graph, checkpoint, nodes), trainer, history))
            change = self._score(self._graph, checkpoint, self._shared_nodes) - self._before
            chance = max(_CLEARLY_WORSE, 0.5 / math.sqrt(len(nodes)))  # at least one standard error of an accuracy
            if change >= -_CLEARLY_WORSE and max(change, candidates[-1].score - untrained) <= chance:
                break

        best = max(reversed(candidates), key=lambda candidate: candidate.score, default=None)
        if best and best.score >= untrained - _CLEARLY_WORSE:
            checkpoint, assessment = assess_training(best.trainer)
            training: TrainingLog | None = training_log(best.history)
            note = f"training went on for {_schedule_text(best.trainer.settings)}"
        else:
            checkpoint, assessment = self._old.checkpoint, self._assess_untrained()
            training = self._old.manifest.training
            note = "the network is unchanged, so the training that is shown came before"
            if best:
                note += f"; training on took its validation score from {untrained:.4f} to {best.score:.4f}"
        log.info("Note: %s", note)
        update, warnings = self._compared(checkpoint)
        data = assessment.data.with_messages([note], warnings)
        manifest = Manifest.of(
            data,
            self._old.manifest.settings,
            sets_ratio=self._old.manifest.sets_ratio,
            training=training,
            update=update,
            **assessment.findings,
        )
        return manifest, data, checkpoint

    def _trainer(self, settings: Settings, weights: dict[str, Array]) -> Trainer:
        description = self._graph.description.copy()
        description.pop("teacher", None)
        graph = replace(self._graph, description=description)
        if settings.teacher != "none":
            graph = self._task.taught(graph)
        return Trainer(settings, graph, start=History(best=weights))

    def _assess_untrained(self) -> Assessment:
        checkpoint = self._old.checkpoint
        assert checkpoint.model
        model = restore_model(checkpoint.model)
        loader = restore_loader(checkpoint.model, self._graph).on("test")
        return assess(model, loader, checkpoint, model_logits(model, loader, loader.nodes))

    def _compared(self, checkpoint: Checkpoint) -> tuple[UpdateSummary, list[str]]:
        """Compare the two runs on the old validation nodes, with a warning if the new one is worse."""
        nodes, metric = len(self._shared_nodes), self._task.main_metric
        after = self._score(self._graph, checkpoint, self._shared_nodes)
        warnings = []
        if after < self._before - _CLEARLY_WORSE:
            warnings.append(
                f"this run is worse than the one that it updates: {self._task.metrics[metric]} on the same {nodes:,} "
                f"validation {plural(self._graph.noun)} went from {self._before:.4f} to {after:.4f}; "
                "keep the old run, or train for longer"
            )
            log.warning("Warning: %s", warnings[0])
        trained = checkpoint is not self._old.checkpoint
        return {"nodes": nodes, "metric": metric, "before": self._before, "after": after, "trained": trained}, warnings

    def _score(self, graph: Data, checkpoint: Checkpoint, nodes: Array) -> float:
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
