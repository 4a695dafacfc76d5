"""Turns a user's own PyTorch model into a run."""

from dataclasses import replace
from typing import Any

from torch import nn

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.commands.converting import convert
from spikeloom.graphs.data import Data
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, as_path, write_run
from spikeloom.runs.manifest import Manifest
from spikeloom.runs.summary_keys import Summary
from spikeloom.tasks.registry import task_for
from spikeloom.training.assessment import assess
from spikeloom.training.layers.attention import fixed_gains
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.loaders.samples import SampleLoader
from spikeloom.training.tracing.converting import checkpoint_of, model_logits, wire
from spikeloom.training.tracing.modes import in_float, is_quantized
from spikeloom.training.tracing.post_training import Conversion, quantize_post_training
from spikeloom.training.tracing.program import require_no_hooks


def convert_model(model: nn.Module, loader: Loader, out: PathLike, *, overwrite: bool = False) -> Summary:
    """Make `out` a converted run, which `simulate`, `verify`, `deploy`, `report`, `predict` and `load` then take.

    A model that went through `spikeloom.nn.quantize` fires the same spikes afterwards. Any other is rounded now.
    If the integer network then answers differently from the float model, a warning names the layer.

    Args:
        model: A composition of the layers of `spikeloom.nn`. Its `forward` takes one of the loader's batches.
        loader: The one that fed it. The run keeps its graph, its split and its way of sampling.
        overwrite: Replace the run in `out`, once the new one is whole.

    Raises:
        InputError: A part of the model cannot be converted. The message names it.
    """
    if not isinstance(loader, Loader):
        raise InputError(f"the loader is a {type(loader).__name__}; give a TreeLoader, GraphLoader or SampleLoader")
    occupant = staging.require_free(as_path(out), overwrite=overwrite)
    require_no_hooks(model)
    wire(model, loader)  # its refusals say more than the errors of a forward pass
    task = task_for(loader.graph)
    conversion = _as_trained(model, loader) if is_quantized(model) else quantize_post_training(model, loader, task)
    checkpoint, loader, notes, warnings = conversion
    test = loader.on("test")
    with in_float(model), fixed_gains(model):
        logits = model_logits(model, test, test.nodes)
        test.graph = _with_outputs(loader.graph, logits.shape[1])
        data, scores, agreement = assess(model, test, checkpoint, logits)
    data = data.with_messages(notes, warnings)
    for warning in warnings:
        log.warning("Warning: %s", warning)
    with staging.staging(as_path(out), occupant) as folder:
        write_run(folder, Manifest.of(data, float_scores=scores, agreement=agreement), data, checkpoint)
    return convert(out)


def convert_stack(model: Any, samples: Any, out: PathLike, *, labels: Any = None, overwrite: bool = False) -> Summary:
    """Convert a model that reads sequences, as `convert_model` does. Its output is summed over the steps.

    Args:
        model: For instance, a `torch.nn.Sequential` of `spikeloom.nn.Linear` and `spikeloom.nn.Neurons`.
        samples: `[steps, samples, channels]`. They set the number formats, and are the run's test set.
        labels: Each sample's class, counted from 0.
    """
    return convert_model(model, SampleLoader(samples, labels), out, overwrite=overwrite)


def _as_trained(model: nn.Module, loader: Loader) -> Conversion:
    trained_units = _units(model)
    checkpoint = checkpoint_of(model, loader, keeps_units=True)
    if _units(model) == trained_units:
        return Conversion(checkpoint, loader)
    warning = (
        "the potentials have outgrown the number formats that the model trained with, "
        "so it now has coarser ones, and fires slightly other spikes than before"
    )
    return Conversion(checkpoint, loader, warnings=(warning,))


def _units(model: nn.Module) -> list[int | None]:
    return [module.unit for module in model.modules() if isinstance(module, Neurons)]


def _with_outputs(graph: Data, outputs: int) -> Data:
    """Check the number of classes against the model's outputs. Samples take theirs from the model."""
    if graph.classes:
        if outputs != len(graph.classes):
            raise InputError(f"the model gives {outputs:,} logits, but the graph has {len(graph.classes):,} classes")
        return graph
    if graph.labels.max(initial=0) >= outputs:
        raise InputError(f"labels must be whole numbers from 0 to {outputs - 1}, as the model has {outputs} outputs")
    return replace(graph, classes=tuple(map(str, range(outputs))), description=graph.description | {"classes": outputs})
