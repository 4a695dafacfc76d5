"""What a run records about its finished model: the float score, whether rounding kept its answers, and warnings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.base.units import plural
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.aggregation import Aggregate
from spikeloom.graphs.data import Data
from spikeloom.sim.executor import classify, covering, execute, layer_spikes
from spikeloom.tasks.registry import task_for
from spikeloom.training.layers.attention import SpikingAttention
from spikeloom.training.layers.layer import as_array
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.recurrent import Recurrent
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.converting import model_logits
from spikeloom.training.tracing.modes import in_float
from spikeloom.training.tracing.program import python_name
from spikeloom.training.trainer import Trainer

_MAX_CHANGED = 0.05  # of the answers
_MAX_CHANGED_IF_QUANTIZED = 0.1  # then the float model is the one that was never trained
_LARGE_LAYER_DIFFERENCE = 0.1  # of its activity
_MAX_EXAMPLES = 20_000
_EXAMPLES_INSPECTED = 32
_TRAINED_ROUNDED = ". It was trained with its rounding, so go by the integer network's score"
_ROUNDED_LATER = ". Rounding loses what it needs; bring weights and inputs to like sizes, or train with quantization"


class Assessment(NamedTuple):
    """A finished model's float scores and agreement, and its data with the decision rule and any new warnings."""

    data: Data
    float_scores: dict[str, Any] | None
    agreement: dict[str, int] | None


def assess(model: nn.Module, loader: Loader, checkpoint: Checkpoint, float_logits: Array) -> Assessment:
    """Fit the decision rule, and compare the float model with the integer network on the test examples."""
    graph = loader.graph
    task = task_for(graph)
    nodes = graph.split.test[:_MAX_EXAMPLES]
    logits = float_logits[:_MAX_EXAMPLES]
    warnings = []
    agreement = None
    if not checkpoint.refusal:
        network = checkpoint.quantize()
        graph = replace(graph, decision_rule=graph.decision_rule | task.decisions(graph, network))
        task = task_for(graph)
        integer_logits = classify(network, graph.whole, nodes)[0] * network.scale
        changed = nodes[task.answers_differ(logits, integer_logits)]
        agreement = {"nodes": len(nodes), "changed": len(changed)}
        is_quantized = checkpoint.model is not None and checkpoint.model.is_quantized
        if len(changed) > (_MAX_CHANGED_IF_QUANTIZED if is_quantized else _MAX_CHANGED) * len(nodes):
            place = _first_difference(model, loader.on("test"), network, changed[:_EXAMPLES_INSPECTED])
            place += _TRAINED_ROUNDED if is_quantized else _ROUNDED_LATER
            warnings.append(
                f"the integer network answers differently from the float model on {len(changed):,} of {len(nodes):,} "
                f"test {plural(graph.noun)}; {place}"
            )
        logits = integer_logits
    warnings += task.warnings(graph, nodes, logits)
    for warning in warnings:
        log.warning("Warning: %s", warning)
    scores = task.scores(graph, graph.split.test, float_logits)
    return Assessment(graph.with_messages(warnings=warnings), scores, agreement)


def assess_training(trainer: Trainer) -> tuple[Checkpoint, Assessment]:
    """Convert and assess the model of a finished training."""
    float_logits = trainer.float_logits("test")
    learner = trainer.learner
    checkpoint = learner.checkpoint()
    return checkpoint, assess(learner.model, learner.loader, checkpoint, float_logits)


def _first_difference(model: nn.Module, loader: Loader, network: Network, nodes: Array) -> str:
    """Name the first layer that differs much on these examples, or else the one that differs most."""
    integer = dict(_integer_activity(network, loader, nodes))
    differences = []
    for number, (name, real) in enumerate(_float_activity(model, loader, nodes), 1):
        if number in integer:
            differences.append((f"layer {number} ({name})", _differing_share(real, integer[number])))
    layer, share = max(differences, key=lambda difference: min(difference[1], _LARGE_LAYER_DIFFERENCE))
    if share < _LARGE_LAYER_DIFFERENCE / 10:
        return "their layers agree, so they part in the readout, whose weights share one 8-bit scale"
    return f"they part at {layer}, where {share:.0%} of the activity differs on those {plural(loader.graph.noun)}"


def _differing_share(real: Array, integer: Array) -> float:
    if integer.ndim == 4:  # the float model may have no axis for the slots, or slots that lead nowhere
        steps, nodes, slots, channels = integer.shape
        real = real.reshape(steps, nodes, -1, channels)[:, :, :slots]
    activity = np.maximum(np.abs(real), np.abs(integer)).sum()
    return float(np.abs(real - integer).sum() / activity) if activity else 0.0


def _float_activity(model: nn.Module, loader: Loader, nodes: Array) -> list[tuple[str, Array]]:
    """Return the name and the output of each spiking layer, in the order of their calls."""
    names = {
        module: python_name(path)
        for path, module in model.named_modules()
        if isinstance(module, Neurons | Recurrent | SpikingAttention)
    }
    outputs: list[tuple[str, Array]] = []
    hooks = [
        module.register_forward_hook(lambda layer, _, output: outputs.append((names[layer], as_array(output))))
        for module in names
    ]
    try:
        with in_float(model):
            model_logits(model, loader, nodes, batch_size=len(nodes))
    finally:
        for hook in hooks:
            hook.remove()
    return outputs


def _integer_activity(network: Network, loader: Loader, nodes: Array) -> Iterator[tuple[int, Array]]:
    """Yield each integer layer's number and output. Attention's output is values, not its spikes."""
    aggregates = [stage for stage in network.stages if isinstance(stage, Aggregate)]
    if not aggregates:
        yield from layer_spikes(network, loader.source, nodes).items()
        return
    (batch,) = execute(network, loader.source, covering(network, loader.source, nodes)[0])
    for number, stage in enumerate(aggregates, 1):
        values = batch.signals[stage.output] * stage.scale
        yield number, values if stage.is_hidden else values[nodes]
