"""Training on a stream. Each epoch, the task draws its lessons afresh."""

import math
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.graphs.graph import SplitPart
from spikeloom.training.gradients import SharedGradients, one_torch_thread
from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.loaders.events import EventLoader, QueryBatch
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.loop import Assignment, ModelTrainer, TrainingLoop
from spikeloom.training.models.streamnet.module import StreamNet
from spikeloom.training.models.streamnet.settings import StreamNetSettings
from spikeloom.training.tasks.streams.task import Course, Lessons, StreamTask
from spikeloom.training.tracing.converting import checkpoint_of, in_float, model_logits, quantize

_BATCH_SIZE = 256
_LEAST_BATCHES = 48  # or a short stream would get too few optimiser steps
_SCORING_BATCH = 8_192


class StreamLoop(TrainingLoop):
    """For any `model` that takes a `QueryBatch`."""

    settings: StreamNetSettings
    graph: EventGraph
    task: StreamTask
    loader: Loader

    def __init__(self, settings: StreamNetSettings, assignment: Assignment) -> None:
        loader = EventLoader(assignment.graph, seed=settings.seed)
        self.loader = loader
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            self.model = self.new_model(settings, loader)
        optimiser = torch.optim.AdamW(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        super().__init__(settings, assignment, self.model, optimiser)
        self._gradients = SharedGradients(self.model, self.workers)

    def new_model(self, settings: StreamNetSettings, loader: EventLoader) -> nn.Module:
        options = settings.model_dump(include={"widths", *NeuronSettings.model_fields})
        return StreamNet(loader.groups, len(loader.graph.classes), loader.steps, **options)

    @cached_property
    def _course(self) -> Course:
        """Made in the first epoch, so that a teacher's time counts as training."""
        return self.task.course(self.graph, self.settings)

    def train_epoch(self, epoch: int) -> float:
        random = np.random.default_rng([self.settings.seed, epoch])
        lessons = self._course(random)
        size = self.settings.batch_size or min(_BATCH_SIZE, math.ceil(lessons.events / _LEAST_BATCHES))
        batches = np.array_split(random.permutation(lessons.events), math.ceil(lessons.events / size))
        total = 0.0
        with one_torch_thread():
            for batch, _ in self.scheduled(batches, epoch, self.settings.schedule):
                total += self._gradients.set(batch, partial(self._loss, lessons, epoch))
                self.optimiser.step()
        self.require_finite(epoch)
        return sum(self.workers.gather(total)) / lessons.events

    def float_logits(self, part: SplitPart) -> Array:
        loader = self.loader.on(part)
        score = partial(model_logits, self.model, loader, batch_size=_SCORING_BATCH)
        with in_float(self.model):
            return self.workers.map_shares(score, loader.nodes)

    def _loss(self, lessons: Lessons, epoch: int, batch: Array) -> Tensor:
        rows = batch[:, None] * lessons.candidates + np.arange(lessons.candidates)
        queries = QueryBatch(lessons.queries.spikes(rows.ravel()), lessons.queries.channels)
        if self.settings.dropout:
            queries = queries.thinned(
                self.settings.dropout, np.random.default_rng([self.settings.seed, epoch, batch[0]])
            )
        return lessons.loss(self.model(queries).unflatten(0, rows.shape), batch)


class StreamNetTrainer(StreamLoop, ModelTrainer):
    def begin(self) -> None:
        if not self.settings.float_only:
            quantize(self.model, self.loader, arithmetic=self.settings.arithmetic)
            self.checkpoint()  # the units that an unbroken training would have now

    def checkpoint(self) -> Checkpoint:
        return checkpoint_of(self.model, self.loader, self.settings.arithmetic)
