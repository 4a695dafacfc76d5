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
from spikeloom.training.devices import seeded, usable_device, within_device_memory
from spikeloom.training.gradients import SharedGradients, one_torch_thread
from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.loaders.events import EventLoader, QueryBatch
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.loop import Assignment, ModelTrainer, TrainingLoop
from spikeloom.training.models.streamnet.module import StreamNet
from spikeloom.training.models.streamnet.settings import StreamNetSettings
from spikeloom.training.tasks.streams.task import Course, Lessons, StreamTask
from spikeloom.training.thrift import Thrift
from spikeloom.training.tracing.converting import checkpoint_of, in_float, model_logits, quantize

_BATCH_SIZE = 256
_LEAST_BATCHES = 48  # or a short stream would get too few optimiser steps
_SCORING_BATCH = 8_192
_SMALLER = "use smaller widths or batches"


class StreamLoop(TrainingLoop):
    """For any `model` that takes a `QueryBatch`."""

    settings: StreamNetSettings
    graph: EventGraph
    task: StreamTask
    loader: Loader

    @within_device_memory(_SMALLER)
    def __init__(self, settings: StreamNetSettings, assignment: Assignment) -> None:
        loader = EventLoader(assignment.graph, seed=settings.seed)
        self.loader = loader
        self._device = usable_device(settings.device)
        with seeded(settings.seed):
            self.model = self.new_model(settings, loader).to(self._device)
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

    @within_device_memory(_SMALLER)
    def train_epoch(self, epoch: int) -> float:
        random = np.random.default_rng([self.settings.seed, epoch])
        lessons = self._course(random)
        size = self.settings.batch_size or min(_BATCH_SIZE, math.ceil(lessons.events / _LEAST_BATCHES))
        batches = np.array_split(random.permutation(lessons.events), math.ceil(lessons.events / size))
        total = 0.0
        with one_torch_thread():
            for batch, done in self.scheduled(batches, epoch, self.settings.schedule):
                total += self._gradients.set(batch, partial(self._loss, lessons, epoch))
                self.optimiser.step()
                self.after_step(done)
        self.require_finite(epoch)
        return sum(self.workers.gather(total)) / lessons.events

    def after_step(self, done: float) -> None:
        """Called after each step of the optimiser, with the share of all training that is done."""

    @within_device_memory(_SMALLER)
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
        return lessons.loss(self.model(queries.to(self._device)).cpu().unflatten(0, rows.shape), batch)


class StreamNetTrainer(StreamLoop, ModelTrainer):
    model: StreamNet

    def __init__(self, settings: StreamNetSettings, assignment: Assignment) -> None:
        super().__init__(settings, assignment)
        stack = list(zip(self.model.synapses, self.model.neurons, strict=True))
        self._thrift = Thrift(settings, self.model, stack, self.model.readout, self.loader)
        self.model.synapses[0].pruned = settings.prune  # it is no weight, so a resumed training would lack it

    def begin(self) -> None:
        if not self.settings.float_only:
            quantize(self.model, self.loader)
            self.checkpoint()  # the units that an unbroken training would have now

    def checkpoint(self) -> Checkpoint:
        return checkpoint_of(self.model, self.loader, removes_dead=self.settings.remove_dead)

    def prune(self, share: float) -> None:
        self._thrift.prune(share)

    def train_epoch(self, epoch: int) -> float:
        self.model.synapses[0].pruned = self.pruned_share((epoch - 1) / self.settings.epochs)
        self._thrift.begin_epoch()
        loss = super().train_epoch(epoch)
        self._thrift.end_epoch()
        return loss

    def after_step(self, done: float) -> None:
        self.prune(self.pruned_share(done))

    def _loss(self, lessons: Lessons, epoch: int, batch: Array) -> Tensor:
        return super()._loss(lessons, epoch, batch) + self._thrift.penalty().cpu()
