"""Converts a model to its checkpoint, and prepares a model for quantization-aware training."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder, SpikingLayer
from spikeloom.conversion.calibration import calibrate, lowered_to_fit, unit_to_train_with, with_finest_units
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.float_neuron import FloatNeuron
from spikeloom.conversion.network import Network
from spikeloom.conversion.outliers import clip_outliers
from spikeloom.conversion.proxies import Logits, NotConvertibleError
from spikeloom.conversion.quantizer import FloatChain
from spikeloom.conversion.ranges import Extent
from spikeloom.sim.executor import classify
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.stock import rule_for
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.fake_quantizers import exact_unit, round_as_wired
from spikeloom.training.tracing.modes import evaluating, is_quantized
from spikeloom.training.tracing.observing import naming_layers, observe
from spikeloom.training.tracing.operations import OPERATIONS
from spikeloom.training.tracing.program import Call, python_name, trace
from spikeloom.training.tracing.storing import store_model
from spikeloom.training.tracing.trace_scales import finest_units, with_usual_thresholds

_Model = TypeVar("_Model", bound=nn.Module)
_OBSERVED = 256


def quantize(model: _Model, loader: Loader) -> _Model:
    """Make a model compute with its integer network's weights and rounding, so that it trains for them.

    It then fires the spikes that the converted network will fire. Its parameters stay real, with the same names,
    and gradients pass straight through the rounding. The number formats leave room for the weights to grow;
    call it again if training has made them very large.

    Args:
        model: A composition of the layers of `spikeloom.nn`. It is changed in place, and returned.
        loader: The one that feeds it. Its training nodes decide the number formats.

    Raises:
        InputError: A part of the model cannot be converted. The message names it.
    """
    builder = wire(model, loader)
    if not builder.layers:
        raise InputError(
            "the model has no Neurons to quantize; SpikingAttention trains in float, and converts as it is"
        )
    max_units = [] if builder.has_traces else [_unit_with_headroom(layer) for layer in builder.layers]
    with naming_layers(model, builder):
        round_as_wired(model, builder, _calibrated(model, builder, loader, max_units, will_train=True))
    return model


def wire(model: nn.Module, loader: Loader) -> Builder:
    """Trace the model, call each layer's `wire` in the order of `forward`, and return the filled builder."""
    if not isinstance(loader, Loader):
        raise InputError(
            f"the loader is a {type(loader).__name__}; give a TreeLoader, a GraphLoader, "
            "or SampleLoader(samples) for samples [steps, samples, ...]"
        )
    builder, inputs = loader.start_conversion()
    output = trace(model).run(inputs, partial(_wire_call, model, builder))
    if not isinstance(output, Logits):
        with _naming("the model's output"):
            builder.sum_steps(output)
    if builder.reads_sequences and not is_quantized(model) and _prefers_traces(builder):
        builder.take_traces()
    return builder


def _prefers_traces(builder: Builder) -> bool:
    """Return whether traces would hold some neuron better than relays, and would leave every weight exact."""
    has_few_taps = all(isinstance(layer.neuron, FloatNeuron) and layer.neuron.has_few_taps for layer in builder.layers)
    return not has_few_taps and all(branch.owner is not None for layer in builder.layers for branch in layer.branches)


def checkpoint_of(
    model: nn.Module,
    loader: Loader,
    keeps_units: bool = False,
    ceiling: float | None = None,
    removes_dead: bool = False,
    with_traces: bool = False,
) -> Checkpoint:
    """Convert and calibrate a model. A quantized model takes on the checkpoint's scales.

    Args:
        keeps_units: No scale becomes finer than the model has now.
        ceiling: If given, outlying weights are split off and clipped, as by `clip_outliers`.
        removes_dead: Leave out the neurons and inputs that nothing reads.
        with_traces: Give even those neurons traces whose adaptation a few relays could hold.
    """
    builder = wire(model, loader)
    if with_traces:
        builder.take_traces()
    if ceiling:
        builder.parts = [clip_outliers(part, ceiling) for part in builder.parts]
    trained = [layer.owner.unit for layer in builder.layers] if keeps_units else []
    with naming_layers(model, builder):
        checkpoint = _calibrated(model, builder, loader, trained, is_trained=keeps_units)
    if is_quantized(model):
        round_as_wired(model, builder, checkpoint)
    return replace(checkpoint, model=store_model(model, loader, is_quantized(model)), removes_dead=removes_dead)


@torch.no_grad()
def model_logits(model: nn.Module, loader: Loader, nodes: Array, batch_size: int | None = None) -> Array:
    """Return logits `[nodes, outputs]` in evaluation mode. An output that still has steps is summed over them."""
    like = next(model.parameters())
    parts = []
    with evaluating(model):
        for part in np.array_split(nodes, math.ceil(len(nodes) / (batch_size or loader.batch_size))):
            output = model(loader.inputs(part).to(like))
            if output.ndim == 4:
                output = output[:, :, 0]
            if loader.keeps_steps and output.ndim != 3:
                raise InputError(
                    f"targets for each step need outputs [steps, batch, outputs], not {list(output.shape)}"
                )
            if output.ndim == 3:
                output = output.transpose(0, 1).flatten(1) if loader.keeps_steps else output.sum(0)
            if output.ndim != 2 or len(output) != len(part):
                raise InputError(f"the model must give logits [batch, outputs], not {list(output.shape)}")
            parts.append(output.float().cpu().numpy())
    return np.concatenate(parts)


def _wire_call(model: nn.Module, builder: Builder, call: Call, arguments: Sequence[Any], keywords: Any) -> Any:
    if "operation" in call:
        with _naming(f"the model's {call['operation']} operation"):
            try:
                return OPERATIONS[call["operation"]].wire(builder, *arguments, **keywords)
            except TypeError as error:
                raise NotConvertibleError(f"has an argument that cannot be converted: {keywords}") from error
    layer = model.get_submodule(call["layer"])
    rule = rule_for(layer)
    assert rule
    with _naming(f"{python_name(call['layer'])} ({rule.kind})"):
        if not all(parameter.isfinite().all() for parameter in layer.state_dict().values()):
            raise NotConvertibleError("has weights that are not finite")
        return rule.wire(layer, builder, *arguments)


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except NotConvertibleError as error:
        raise InputError(f"{subject} {error}") from None


def _unit_with_headroom(layer: SpikingLayer) -> int | None:
    for branch in layer.branches:
        if features := branch.inputs.feature_format:
            return unit_to_train_with(branch.inputs.unit, features.graded, layer.owner.constants().drive)
    return None


def _calibrated(
    model: nn.Module,
    builder: Builder,
    loader: Loader,
    max_units: Sequence[int | None],
    is_trained: bool = False,
    will_train: bool = False,
) -> Checkpoint:
    """Return a calibrated checkpoint, in which no layer's scale exceeds its entry in `max_units`, if it has one."""
    source = loader.graph.seen
    nodes = loader.calibration_nodes

    def measure(network: Network) -> dict[str, Extent]:
        return classify(network, source, nodes)[1] if len(nodes) else defaultdict(Extent)

    checkpoint = Checkpoint(tuple(builder.parts))
    if not builder.has_traces:
        checkpoint = with_finest_units(checkpoint, len(builder.layers))
        units = (min(finest, own or finest) for finest, own in zip_longest(checkpoint.units, max_units))
        checkpoint = calibrate(replace(checkpoint, units=tuple(units)), measure, is_trained)
    elif is_trained:
        checkpoint = lowered_to_fit(replace(checkpoint, units=tuple(unit or 1 for unit in max_units)), measure)
    else:
        (chain,) = builder.parts
        assert isinstance(chain, FloatChain)
        batches = (seen for _, seen in observe(model, loader.on("train"), builder, nodes[:_OBSERVED]))
        chain, depths = with_usual_thresholds(chain, len(builder.layers), batches)
        checkpoint = lowered_to_fit(Checkpoint((chain,), finest_units(chain, depths, measure, will_train)), measure)
    coarsest: dict[Neurons, int] = {}  # one module may serve as several layers, and it has one unit
    for layer, unit in zip(builder.layers, checkpoint.units, strict=True):
        coarsest[layer.owner] = min(unit, coarsest.get(layer.owner, unit))
    if builder.has_traces and (will_train or is_quantized(model)):
        for layer in builder.layers:
            coarsest[layer.owner] = exact_unit(layer, coarsest[layer.owner]) or coarsest[layer.owner]
    return replace(checkpoint, units=tuple(coarsest[layer.owner] for layer in builder.layers))
