"""Post-training quantization of a float model, changing as few of its spikes and answers as possible."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from torch import nn

from spikeloom.base.errors import CheckFailedError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Network
from spikeloom.conversion.outliers import CEILINGS
from spikeloom.sim.executor import classify, spike_counts
from spikeloom.tasks.task import Task
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.comparing import COMPARED, Counts
from spikeloom.training.tracing.converting import checkpoint_of, model_logits, wire
from spikeloom.training.tracing.observing import observe, small_batch, spread
from spikeloom.training.tracing.trimming import trim_neurons

_CLOSE_ENOUGH = 0.01  # of the answers, and of a layer's spikes
_WORTH_TRACES = 0.08  # of a layer's spikes. Relays need no graded neuron, and export exactly
_TRIMMED = "The biases or resets of some neurons were calibrated by their spike counts."
_COST_OF_NEURONS_OFF = 0.02  # if there is any, so that a large layer does not hide it


class Conversion(NamedTuple):
    """A checkpoint, the `loader` whose features it reads, and messages for the user about how it was made."""

    checkpoint: Checkpoint
    loader: Loader
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class _Trial(NamedTuple):
    """A conversion, with the share of the answers that it changes, and of the spikes in its worst layer.

    `neurons_off` is the largest share of a layer's neurons that are faulty.
    """

    conversion: Conversion
    changed: float
    spike_error: float
    neurons_off: float
    with_traces: bool

    @property
    def loss(self) -> float:
        return self.changed + self.spike_error + self.neurons_off + _COST_OF_NEURONS_OFF * bool(self.neurons_off)

    @property
    def is_close_enough(self) -> bool:
        return max(self.changed, self.spike_error) <= _CLOSE_ENOUGH and not self.neurons_off


def quantize_post_training(model: nn.Module, loader: Loader, task: Task) -> Conversion:
    """Quantize with each input scale, and then with each way of clipping outliers, and return the most faithful.

    They are compared with the float model on the calibration samples, until one is close enough.
    """
    search = _Search(model, loader, task)
    best = search.best(None, [loader], [None], with_traces=False)
    best = search.best(best, loader.other_scales(), [None], with_traces=False)
    if search.may_take_traces and (best is None or best.spike_error > _WORTH_TRACES or best.neurons_off):
        best = search.best(best, [loader], [None], with_traces=True)
        best = search.best(best, loader.other_scales(), [None], with_traces=True)
    if best is None or best.changed > _CLOSE_ENOUGH or best.neurons_off:
        best = search.best(
            best, [best.conversion.loader if best else loader], CEILINGS, bool(best and best.with_traces)
        )
    if best is None:
        raise search.refusals[0]
    return (search.trimmed(best) if best.neurons_off else best).conversion


class _Search:
    def __init__(self, model: nn.Module, loader: Loader, task: Task) -> None:
        builder = wire(model, loader)
        self._model = model
        self._task = task
        self._nodes = loader.calibration_nodes
        self._compared = spread(self._nodes, COMPARED)
        self._logits = model_logits(model, loader.on("train"), self._nodes, small_batch(builder, loader))
        counts = defaultdict(list)
        for _, layers in observe(model, loader.on("train"), builder, self._compared) if builder.layers else ():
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
            if best and best.is_close_enough:
                break
            try:
                checkpoint = checkpoint_of(self._model, loader, ceiling=ceiling, with_traces=with_traces)
            except CheckFailedError as error:  # no unit holds its potentials
                self.refusals.append(error)
                continue
            trial = self._trial(Conversion(checkpoint, loader, _notes(ceiling)), with_traces)
            best = trial if best is None or trial.loss < best.loss else best
        return best

    def trimmed(self, best: _Trial) -> _Trial:
        """Return the conversion with its neurons trimmed, if that makes it more faithful."""
        checkpoint, loader, notes, _ = best.conversion
        checkpoint = trim_neurons(checkpoint, lambda tried: self._layer_counts(tried.quantize(), loader))
        trial = self._trial(Conversion(checkpoint, loader, (*notes, _TRIMMED)), best.with_traces)
        return trial if trial.loss < best.loss else best

    def _trial(self, conversion: Conversion, with_traces: bool) -> _Trial:
        network, loader = conversion.checkpoint.quantize(), conversion.loader
        logits = classify(network, loader.graph.seen, self._nodes)[0] * network.scale
        layers = self._layer_counts(network, loader).values()
        return _Trial(
            conversion,
            float(self._task.answers_differ(self._logits, logits).mean()),
            max((counts.error for counts in layers), default=0.0),
            max((float(counts.is_faulty.mean()) for counts in layers), default=0.0),
            with_traces,
        )

    def _layer_counts(self, network: Network, loader: Loader) -> dict[int, Counts]:
        found = spike_counts(network, loader.graph.seen, self._compared) if self._counts else {}
        return {layer: Counts.of(self._counts[layer], integer) for layer, integer in found.items()}


def _notes(ceiling: float | None) -> tuple[str, ...]:
    if ceiling is None:
        return ()
    if ceiling == CEILINGS[0]:
        return ("Outlying weights have projections of their own.",)
    return (f"Weights and biases were cut off at {ceiling:,} times the median size in their layer.",)
