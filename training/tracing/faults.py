"""Finds the neurons that post-training quantization has changed, and by experiment what would hold them."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError, InputError
from spikeloom.conversion.formats import WEIGHT_BITS
from spikeloom.tasks.registry import task_for
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.settings import MAX_TAU_LEVELS
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.comparing import Counts, LayerComparison, compare_layers
from spikeloom.training.tracing.converting import quantize, wire
from spikeloom.training.tracing.observing import observe
from spikeloom.training.tracing.post_training import quantize_post_training

_NAMED = 4
_LOST_SPIKES = 4  # for each example
_LOST_WEIGHTS = 0.5  # the size of their rounding errors, as a share of their own
_NUDGE = 0.03  # of a neuron's input


class _Remedy(NamedTuple):
    cause: str
    options: dict[str, Any]


def changed_neurons(layers: Sequence[LayerComparison], examples: str) -> tuple[list[str], list[str]]:
    """Return notes on the neurons that differ by a few spikes in all, and warnings about those that differ by more."""
    notes, warnings = [], []
    for layer in layers:
        is_faulty = layer.counts.is_faulty
        if is_faulty.any():
            warnings.append(f"rounding changes {_listed(layer, is_faulty, examples)}")
        if (is_rare := layer.counts.is_changed & ~is_faulty).any():
            notes.append(f"By a few rare spikes, rounding changes {_listed(layer, is_rare, examples)}.")
    return notes, warnings


def diagnose(model: nn.Module, loader: Loader, layers: Sequence[LayerComparison], nodes: Array, examples: str) -> str:
    """Return the cause of the first faulty layer's differences, and what would convert. Each change is tried first.

    Raises:
        CheckFailedError: A neuron is lost, and a cause in its own layer explains it.
    """
    faulty = [layer for layer in layers if layer.counts.is_faulty.any()]
    advice = _quantizing_advice(model, loader)
    findings = []
    for layer in faulty:
        is_lost = _is_lost(layer.counts)
        if is_lost.any():
            is_lost &= ~_is_on_the_edge(model, loader, layer, nodes)
        if is_lost.any() or layer is faulty[0]:
            is_explained, finding = _cause(
                model, loader, layer, is_lost if is_lost.any() else layer.counts.is_faulty, nodes
            )
            if (is_lost := is_lost & is_explained).any():
                lost = _listed(layer, is_lost, examples)
                raise CheckFailedError(f"the chip's numbers cannot hold {lost}. {finding}{advice}")
            findings.append(finding)
    return findings[0] + advice


def _is_lost(counts: Counts) -> Array:
    """Return the busy neurons that were silenced, or changed by several spikes for each example."""
    real, integer = counts.totals
    is_large = (integer == 0) | (np.abs(real - integer) > _LOST_SPIKES * len(counts.real))
    return np.asarray(counts.is_changed & counts.is_off & is_large)


def _listed(layer: LayerComparison, is_chosen: Array, examples: str) -> str:
    real, integer = layer.counts.totals
    chosen = sorted(np.flatnonzero(is_chosen), key=lambda neuron: -abs(real[neuron] - integer[neuron]))
    named = []
    for neuron in chosen[:_NAMED]:
        change = "is silenced" if not integer[neuron] else "goes" if real[neuron] else "is woken"
        named.append(f"neuron {neuron} {change} from {real[neuron]:,} to {integer[neuron]:,} spikes")
    more = f", and {len(chosen) - _NAMED:,} more" if len(chosen) > _NAMED else ""
    return f"{len(chosen):,} of the {len(real):,} neurons of {layer.title}: on {examples}, {', '.join(named)}{more}"


def _cause(
    model: nn.Module, loader: Loader, layer: LayerComparison, is_faulty: Array, nodes: Array
) -> tuple[Array, str]:
    """Return the neurons whose fault has a cause in their own layer, and that cause with its remedy."""
    for remedy in _remedies(wire(model, loader).layers[layer.number - 1].owner):
        changed = copy.deepcopy(model)
        neurons = wire(changed, loader).layers[layer.number - 1].owner
        neurons.settings = neurons.settings.model_copy(update=remedy.options)
        try:
            checkpoint, other, *_ = quantize_post_training(changed, loader, task_for(loader.graph))
        except CheckFailedError:
            continue
        compared = compare_layers(changed, other, wire(changed, other), checkpoint, checkpoint.quantize(), nodes)
        after = next(own for own in compared if own.number == layer.number)
        still_fires = (after.counts.totals[0] > 0) | (layer.counts.totals[0] == 0)
        if (still_fires & ~after.counts.is_faulty)[is_faulty].all():
            options = ", ".join(f"{name}={value!r}" for name, value in remedy.options.items())
            return is_faulty, f"{remedy.cause}; with {options}, those neurons of {layer.name} convert. "
    assert layer.weights
    has_lost_weights = is_faulty & (layer.weights.error > _LOST_WEIGHTS**2 * layer.weights.size)
    if has_lost_weights.any():
        return has_lost_weights, (
            "The weights round to next to nothing: what an input adds in one step is too small beside the threshold, "
            "or beside the layer's largest weight. "
        )
    return has_lost_weights, ""


def _remedies(neurons: Neurons) -> Iterator[_Remedy]:
    """Yield the changes that may help, with the cause that each removes. Those that keep the float model come first."""
    settings, own = neurons.settings, neurons.equations()
    if settings.weight_bits < WEIGHT_BITS:
        yield _Remedy(f"{settings.weight_bits} bits are too few for the weights", {"weight_bits": WEIGHT_BITS})
    if settings.tau_levels < MAX_TAU_LEVELS and any(_is_per_neuron(decay) for decay in (own.leak, own.synapse)):
        cause = f"The time constants are rounded to {settings.tau_levels} values"
        yield _Remedy(cause, {"tau_levels": MAX_TAU_LEVELS})
    if settings.reset == "zero" and own.leak is not None and (settings.threshold_gain or settings.threshold_decay < 1):
        cause = "The chip resets to a fixed distance below the moving threshold, which is too far from v_reset"
        yield _Remedy(cause, {"reset": "subtract"})
    if own.synapse is not None and not isinstance(own.synapse, Tensor):
        yield _Remedy("The slow synapse makes each step's input too small for whole numbers", {"tau_syn": 1.0})


def _is_per_neuron(constant: Any) -> bool:
    return isinstance(constant, Tensor) and constant.numel() > 1


def _is_on_the_edge(model: nn.Module, loader: Loader, layer: LayerComparison, nodes: Array) -> Array:
    """Return the neurons whose float counts change as much when their input is nudged. Any rounding may tip those."""
    builder, totals = wire(model, loader), []
    for factor in 1 - _NUDGE, 1 + _NUDGE:
        neurons = builder.layers[layer.number - 1].owner
        drive = neurons.drive().detach() * factor
        neurons.drive = lambda drive=drive: drive
        try:
            seen = (layers[layer.number - 1].spikes for _, layers in observe(model, loader, builder, nodes))
            totals.append(sum(spikes[:, :, : len(layer.counts.real) // len(nodes)].sum((0, 1, 2)) for spikes in seen))
        finally:
            del neurons.drive
    real, integer = layer.counts.totals
    return np.asarray((2 * np.abs(np.array(totals) - integer) <= np.abs(real - integer)).any(0))


def _quantizing_advice(model: nn.Module, loader: Loader) -> str:
    try:
        quantize(copy.deepcopy(model), loader)
    except (InputError, CheckFailedError) as error:
        return f"spikeloom.nn.quantize would not help yet: {error}"
    return "A model that trains on after spikeloom.nn.quantize learns with this rounding, and converts spike for spike"
