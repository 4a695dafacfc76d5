"""Turns a user's own PyTorch model into a run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torch import nn

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.commands.converting import convert
from spikeloom.commands.new_samples import range_warnings
from spikeloom.conversion.builder import Builder
from spikeloom.graphs.data import Data
from spikeloom.graphs.samples import SampleData
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, as_path, write_run
from spikeloom.runs.manifest import Manifest
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.executor import classify
from spikeloom.tasks.registry import task_for
from spikeloom.training.assessment import assess
from spikeloom.training.layers.attention import fixed_gains
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.loaders.samples import SampleLoader
from spikeloom.training.tracing.converting import checkpoint_of, model_logits, wire
from spikeloom.training.tracing.modes import in_float, is_quantized
from spikeloom.training.tracing.observing import small_batch
from spikeloom.training.tracing.post_training import Conversion, quantize_post_training
from spikeloom.training.tracing.program import require_no_hooks


class Origin(NamedTuple):
    """What an importer says of its model. Its `advice` on rounding replaces that for a model's author."""

    advice: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def convert_model(model: nn.Module, loader: Loader, out: PathLike, *, overwrite: bool = False) -> Summary:
    """Make `out` a converted run, which `simulate`, `verify`, `deploy`, `report`, `predict` and `load` then take.

    A model that went through `spikeloom.nn.quantize` fires the same spikes afterwards. Any other is rounded now.
    The summary's `fidelity` compares each layer's spikes, and a warning names the neurons that rounding has changed.

    Args:
        model: A composition of the layers of `spikeloom.nn`. Its `forward` takes one of the loader's batches.
        loader: The one that fed it. The run keeps its graph, its split and its way of sampling.
        overwrite: Replace the run in `out`, once the new one is whole.

    Raises:
        InputError: A part of the model cannot be converted. The message names it.
        CheckFailedError: The chip's numbers cannot hold a neuron. The message names it, and what would convert.
    """
    return write_converted(model, loader, out, overwrite, Origin())


def write_converted(model: nn.Module, loader: Loader, out: PathLike, overwrite: bool, origin: Origin) -> Summary:
    occupant = staging.require_free(as_path(out), overwrite=overwrite)
    require_no_hooks(model)
    builder = wire(model, loader)  # its refusals say more than the errors of a forward pass
    if is_quantized(model) and isinstance(loader, SampleLoader):
        loader = loader.as_trained(*_trained_input(builder))
    task = task_for(loader.graph)
    conversion = _as_trained(model, loader) if is_quantized(model) else quantize_post_training(model, loader, task)
    checkpoint, loader, notes, warnings = conversion
    test = loader.on("test")
    with in_float(model), fixed_gains(model):
        logits = model_logits(model, test, test.nodes, small_batch(builder, loader))
        test.graph = _with_outputs(loader.graph, logits.shape[1])
        data, findings = assess(model, test, checkpoint, logits, diagnoses=not origin.advice, advice=origin.advice)
    warnings += origin.warnings
    data = data.with_messages((*origin.notes, *notes), warnings)
    for warning in (*warnings, *(loader.graph.warnings if isinstance(loader, SampleLoader) else ())):
        log.warning("Warning: %s", warning)
    with staging.staging(as_path(out), occupant) as folder:
        write_run(folder, Manifest.of(data, **findings), data, checkpoint)
    return convert(out)


def convert_stack(
    model: Any,
    samples: Any,
    out: PathLike,
    *,
    labels: Any = None,
    classes: Sequence[Any] | None = None,
    targets: Any = None,
    calibration: Any = None,
    overwrite: bool = False,
) -> Summary:
    """Convert a model that reads sequences, as `convert_model` does.

    Its output is summed over the steps, unless there are `targets` for each of them. A model that went through
    `quantize` keeps the input's scale and the number formats that it trained with.

    Args:
        model: For instance, a `torch.nn.Sequential` of `spikeloom.nn.Linear` and `spikeloom.nn.Neurons`.
        samples: `[steps, samples, ...]`. They are the run's test set.
        labels: Each sample's class: its number from 0 on, or its name.
        classes: The name of each of the model's outputs, in their order. Names in `labels` need them.
        targets: Real values in place of labels: `[samples, outputs]`, or `[steps, samples, outputs]`.
        calibration: Samples that set a float model's input scale and number formats. By default the test set does.
    """
    loader = SampleLoader(samples, labels, calibration=calibration, classes=classes, targets=targets)
    return convert_model(model, loader, out, overwrite=overwrite)


def _trained_input(builder: Builder) -> tuple[float, bool]:
    """Return the input's scale that a quantized model rounds for, and whether it takes values and not spikes."""
    for pool, _ in builder.pools:
        if pool.rounding:  # it reads graded input, and the weights after it see a multiple of the scale
            return pool.rounding.unit, True
    for branch in (branch for layer in builder.layers for branch in layer.branches):
        if branch.inputs.feature_format and (rounding := getattr(branch.owner, "rounding", None)):
            return (rounding.input_unit, True) if rounding.is_graded else (1.0, False)
    return 1.0, False


def _as_trained(model: nn.Module, loader: Loader) -> Conversion:
    trained_units = _units(model)
    checkpoint = checkpoint_of(model, loader, keeps_units=True)
    if _units(model) == trained_units:
        if len(loader.calibration_nodes):
            return Conversion(checkpoint, loader)
        network = checkpoint.quantize()
        extents = classify(network, loader.source, loader.graph.split.test)[1]
        advice = "call quantize again and train on, or give `calibration` samples"
        return Conversion(checkpoint, loader, warnings=tuple(range_warnings(network, extents, advice)))
    warning = (
        "the potentials have outgrown the number formats that the model trained with, "
        "so it now has coarser ones, and fires slightly other spikes than before"
    )
    return Conversion(checkpoint, loader, warnings=(warning,))


def _units(model: nn.Module) -> list[int | None]:
    return [module.unit for module in model.modules() if isinstance(module, Neurons)]


def _with_outputs(graph: Data, outputs: int) -> Data:
    """Check the number of classes against the model's outputs. Samples take theirs from the model."""
    if graph.description.get("targets"):
        if outputs != graph.labels.shape[1]:
            shares = graph.labels.shape[1] // len(graph.classes)
            raise InputError(
                f"the model has {outputs // shares:,} outputs, but the targets have {len(graph.classes):,} values for "
                f"{graph.description['targets']}; give them as [samples, outputs] or [steps, samples, outputs]"
            )
        return graph
    if graph.classes and isinstance(graph, SampleData):
        if outputs != len(graph.classes):
            raise InputError(
                f"the model gives {outputs:,} logits, but {len(graph.classes):,} classes are named; "
                "give `classes`, with a name for each logit"
            )
        return replace(graph, description=graph.description | {"classes": outputs})
    if graph.classes:
        if outputs != len(graph.classes):
            raise InputError(f"the model gives {outputs:,} logits, but the graph has {len(graph.classes):,} classes")
        return graph
    if graph.labels.max(initial=0) >= outputs:
        raise InputError(f"labels must be whole numbers from 0 to {outputs - 1}, as the model has {outputs} outputs")
    return replace(graph, classes=tuple(map(str, range(outputs))), description=graph.description | {"classes": outputs})
