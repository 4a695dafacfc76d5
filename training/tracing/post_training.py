"""Post-training quantization of a float model, changing as few of its spikes and answers as possible."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from torch import nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.outliers import CEILINGS
from spikeloom.sim.executor import classify, spike_counts
from spikeloom.tasks.task import Task
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.converting import checkpoint_of, model_logits, wire
from spikeloom.training.tracing.observing import observe

_CLOSE_ENOUGH = 0.01  # of the answers, and of a layer's spikes
_WORTH_TRACES = 0.08  # of a layer's spikes. Relays need no graded neuron, and export exactly
_COMPARED = 256


class Conversion(NamedTuple):
    """A checkpoint, the `loader` whose features it reads, and messages for the user about how it was made."""

    checkpoint: Checkpoint
    loader: Loader
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class _Trial(NamedTuple):
    """A conversion, with the share of the answers that it changes, and of the spikes in its worst layer."""

    conversion: Conversion
    changed: float
    spike_error: float
    with_traces: bool

    @property
    def loss(self) -> float:
        return self.changed + self.spike_error


def quantize_post_training(model: nn.Module, loader: Loader, task: Task) -> Conversion:
    """Quantize with each input scale, and then with each way of clipping outliers, and return the most faithful.

    They are compared with the float model on the calibration samples, until one is close enough.
    """
    search = _Search(model, loader, task)
    best = search.best(None, [loader], [None], with_traces=False)
    best = search.best(best, loader.other_scales(), [None], with_traces=False)
    if search.may_take_traces and (best is None or best.spike_error > _WORTH_TRACES):
        best = search.best(best, [loader], [None], with_traces=True)
        best = search.best(best, loader.other_scales(), [None], with_traces=True)
    if best is None or best.changed > _CLOSE_ENOUGH:
        best = search.best(
            best, [best.conversion.loader if best else loader], CEILINGS, bool(best and best.with_traces)
        )
    if best is None:
        raise search.refusals[0]
    return best.conversion


class _Search:
    def __init__(self, model: nn.Module, loader: Loader, task: Task) -> None:
        builder = wire(model, loader)
        self._model = model
        self._task = task
        self._nodes = loader.calibration_nodes
        self._logits = model_logits(model, loader.on("train"), self._nodes)
        counts = defaultdict(list)
        for _, layers in observe(model, loader.on("train"), builder, self._nodes[:_COMPARED]):
            for number, seen in enumerate(layers, 1):
                counts[number].append(seen.spikes.sum(0))
        self._counts = {number: np.concatenate(parts) for number, parts in counts.items()}
        self.may_take_traces = builder.reads_sequences and not builder.has_traces
        self.refusals: list[CheckFailedError] = []

    def best(
        self, best: _Trial | None, loaders: Iterable[Loader], ceilings: Iterable[float | None], with_traces: bool
    ) -> _Trial | None:
        """Return the best of these conversions and an earlier one."""
        for loader, ceiling in ((loader, ceiling) for loader in loaders for ceiling in ceilings):
            if best and max(best.changed, best.spike_error) <= _CLOSE_ENOUGH:
                break
            try:
                checkpoint = checkpoint_of(self._model, loader, ceiling=ceiling, with_traces=with_traces)
            except CheckFailedError as error:  # no unit holds its potentials
                self.refusals.append(error)
                continue
            trial = _Trial(
                Conversion(checkpoint, loader, _notes(ceiling)), *self._errors(checkpoint, loader), with_traces
            )
            best = trial if best is None or trial.loss < best.loss else best
        return best

    def _errors(self, checkpoint: Checkpoint, loader: Loader) -> tuple[float, float]:
        network, source = checkpoint.quantize(), loader.graph.seen
        logits = classify(network, source, self._nodes)[0] * network.scale
        counts = spike_counts(network, source, self._nodes[:_COMPARED]) if self._counts else {}
        errors = (_count_error(self._counts[layer], found) for layer, found in counts.items())
        return float(self._task.answers_differ(self._logits, logits).mean()), max(errors, default=0.0)


def _count_error(real: Array, integer: Array) -> float:
    real = real[:, : integer.shape[1]]  # the float model may have slots that lead nowhere
    return float(np.abs(real - integer).sum() / max(np.maximum(real, integer).sum(), 1))


def _notes(ceiling: float | None) -> tuple[str, ...]:
    if ceiling is None:
        return ()
    if ceiling == CEILINGS[0]:
        return ("Outlying weights have projections of their own.",)
    return (f"Weights and biases were cut off at {ceiling:,} times the median size in their layer.",)
