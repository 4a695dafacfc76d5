"""What a run records about its finished model: the float score, how faithful its conversion is, and warnings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torch import nn

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.base.units import plural
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.graphs.data import Data
from spikeloom.sim.executor import classify
from spikeloom.tasks.registry import task_for
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.comparing import LayerComparison, compare_layers, compared_nodes, fidelity_of
from spikeloom.training.tracing.converting import wire
from spikeloom.training.tracing.faults import changed_neurons, diagnose
from spikeloom.training.trainer import Trainer

_MAX_CHANGED = 0.05  # of the answers
_MAX_CHANGED_IF_QUANTIZED = 0.1  # then the float model is the one that was never trained
_LARGE_LAYER_DIFFERENCE = 0.1  # of its spikes
_MAX_EXAMPLES = 20_000
_TRAINED_ROUNDED = "It was trained with its rounding, so go by the integer network's score"
_ROUNDED_LATER = "Rounding loses what it needs; bring weights and inputs to like sizes, or train with quantization"


class Assessment(NamedTuple):
    """A finished model's data with the decision rule and any new warnings, and what its manifest says of it."""

    data: Data
    findings: dict[str, Any]


def assess(
    model: nn.Module,
    loader: Loader,
    checkpoint: Checkpoint,
    float_logits: Array,
    diagnoses: bool = False,
    advice: str | None = None,
) -> Assessment:
    """Fit the decision rule, and compare the float model with the integer network on the test examples.

    Args:
        diagnoses: Look for the cause where rounding has changed neurons, and refuse one that cannot be held.
        advice: What to do about such changes, if the user has not written the model.
    """
    graph = loader.graph
    task = task_for(graph)
    nodes = graph.split.test[:_MAX_EXAMPLES]
    logits = float_logits[:_MAX_EXAMPLES]
    notes: list[str] = []
    warnings = []
    findings: dict[str, Any] = {}
    if not checkpoint.refusal:
        network = checkpoint.quantize()
        graph = replace(graph, decision_rule=graph.decision_rule | task.decisions(graph, network))
        task = task_for(graph)
        integer_logits, extents = classify(network, graph.whole, nodes)
        changed = int(task.answers_differ(logits, integer_logits * network.scale).sum())
        logits = integer_logits * network.scale
        compared = compared_nodes(checkpoint, nodes)
        test = loader.on("test")
        builder = wire(model, test)
        layers = compare_layers(model, test, builder, checkpoint, network, compared)
        fidelity = fidelity_of(layers, checkpoint, network, len(compared), extents)
        is_quantized = fidelity["trained_quantized"]
        findings = {"agreement": {"nodes": len(nodes), "changed": changed}, "fidelity": fidelity}
        if changed > (_MAX_CHANGED_IF_QUANTIZED if is_quantized else _MAX_CHANGED) * len(nodes):
            warnings.append(
                f"the integer network answers differently from the float model on {changed:,} of {len(nodes):,} "
                f"test {plural(graph.noun)}; {_first_difference(layers)}. "
                + (_TRAINED_ROUNDED if is_quantized else advice or _ROUNDED_LATER)
            )
        if not is_quantized:
            examples = f"{len(compared):,} {graph.noun if len(compared) == 1 else plural(graph.noun)}"
            notes, faults = changed_neurons(layers, examples)
            if faults and diagnoses and builder.layers:
                faults[0] += f". {diagnose(model, test, layers, compared, examples)}"
            elif faults and advice and not warnings:
                faults[0] += f". {advice}"
            warnings += faults
    warnings += task.warnings(graph, nodes, logits)
    for warning in warnings:
        log.warning("Warning: %s", warning)
    findings["float_scores"] = task.scores(graph, graph.split.test, float_logits)
    return Assessment(graph.with_messages(notes, warnings), findings)


def assess_training(trainer: Trainer) -> tuple[Checkpoint, Assessment]:
    """Convert and assess the model of a finished training."""
    float_logits = trainer.float_logits("test")
    learner = trainer.learner
    checkpoint = learner.checkpoint()
    return checkpoint, assess(learner.model, learner.loader, checkpoint, float_logits)


def _first_difference(layers: Sequence[LayerComparison]) -> str:
    """Name the first layer that differs much, or else the one that differs most."""
    shares = [1 - (1 - layer.counts.error) * (1 - (layer.moved or 0)) for layer in layers]
    layer, share = max(zip(layers, shares, strict=True), key=lambda pair: min(pair[1], _LARGE_LAYER_DIFFERENCE))
    if share < _LARGE_LAYER_DIFFERENCE / 10:
        return "their spikes agree, so they part in the host's stages, such as the readout, whose weights share a scale"
    return f"they part at {layer.title}, where {share:.0%} of the spikes differ"
