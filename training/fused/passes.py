"""Runs SpikeNet's fused kernel on a batch, across the cores, as part of PyTorch's autograd graph."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.training.fused.autograd import NO_GRADIENTS, differentiable_logits
from spikeloom.training.fused.operands import Operands, is_fusable
from spikeloom.training.fused.tree_kernel import TreeData
from spikeloom.training.fused.workspace import Workspace
from spikeloom.training.layers.layer import first_order
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.readouts import CountReadout, ReadoutLayer, StepReadout
from spikeloom.training.layers.tree_conv import TreeConv
from spikeloom.training.loaders.trees import Trees

_NODES_IN_A_PART = 64
_HOOKS = "forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks"
_NO_LABELS = np.zeros(0, np.int64)


def can_fuse(
    model: nn.Module, trees: Trees, channels: int, layers: Sequence[tuple[TreeConv, Neurons]], readout: ReadoutLayer
) -> bool:
    """Return whether the kernel would do just what the modules do. It checks no bounds, so every size must agree."""
    like = readout.bias
    if {trees.device.type, like.device.type} != {"cpu"} or {trees.dtype, like.dtype} != {torch.float32}:
        return False
    if not len(trees) or len(layers) != len(trees.fanouts) or has_hooks(model):
        return False
    for conv, neurons in layers:
        if type(conv) is not TreeConv or not is_fusable(neurons) or conv.in_channels != channels:
            return False
        if conv.aggregator == "max-after" or conv.aggregator != layers[0][0].aggregator:
            return False
        channels = 2 * conv.out_channels if conv.combine == "concat" else conv.out_channels
    if type(readout) is StepReadout:
        return (readout.in_channels, readout.steps) == (channels, trees.gather.steps)
    return type(readout) is CountReadout and readout.in_channels == channels


def has_hooks(model: nn.Module) -> bool:
    if any(getattr(nn.modules.module, f"_global_{kind}") for kind in _HOOKS):
        return True
    _, *inner = model.modules()
    return any(getattr(module, f"_{kind}") for module in inner for kind in _HOOKS)


class FusedPass:
    """One batch's pass through the kernel. The steps before a node appears run once for all, without dropout.

    Args:
        input_unit: The integer that stands for 1.0 in the trees' stored features.
        salt: Decides dropout, together with the trees' seed and each root's id.
    """

    def __init__(
        self,
        trees: Trees,
        input_unit: float,
        layers: Sequence[tuple[TreeConv, Neurons]],
        readout: ReadoutLayer,
        dropout: float,
        salt: int,
    ) -> None:
        self._trees = trees
        self._gather = replace(trees.gather, takes_max=layers[0][0].aggregator == "max")
        self._operands = Operands(self._gather, input_unit, layers, readout)
        self._dropout = dropout
        self._seed = np.uint64(trees.gather.seed ^ salt)

    def logits(self) -> Tensor:
        """Return differentiable logits, `[batch, outputs]`."""
        return differentiable_logits(lambda grad_logits: self.run(grad_logits)[:2], self._operands.tensors)

    def cross_entropy(self, labels: Tensor) -> Tensor:
        classes = np.array(labels.numpy(), np.int64)
        total: Tensor = _FusedLoss.apply(self, classes, *self._operands.tensors)  # type: ignore[no-untyped-call]
        return total / len(classes)

    def run(self, grad_logits: Array, labels: Array = _NO_LABELS) -> tuple[Array, list[Tensor], float]:
        """Return the logits and, given `grad_logits` or `labels`, each operand's gradient and the summed loss."""
        count = len(self._trees)
        logits = np.empty((count, self._operands.outputs), np.float32)
        if len(labels):
            grad_logits = np.empty_like(logits)
        learns = bool(len(grad_logits))
        source = self._trees.source
        features, nodes = source.slot_features, self._trees.nodes
        arrival = np.minimum(source.arrival[nodes], self._gather.steps).astype(np.int64)
        seeds = source.graph.keys[nodes] ^ self._seed

        def run_part(first: int, last: int) -> tuple[float, Any]:
            part = slice(first, last)
            workspace = Workspace.of_this_thread(self._operands, self._gather)
            workspace.load(self._operands, self._dropout, 1 if len(labels) else count)
            sampled = self._gather.rows(source, nodes[part]).swapaxes(0, 1)
            trees = TreeData(features, sampled, arrival[part], seeds[part], labels[part], grad_logits[part])
            loss = workspace.run(trees, logits[part])
            return loss, workspace.gradients.copy() if learns else None

        pairs_of_parts = math.ceil(count / (2 * _NODES_IN_A_PART))
        losses, gradients = zip(*in_ranges(run_part, count, math.ceil(count / (2 * pairs_of_parts))), strict=True)
        if not learns:
            return logits, [], 0.0
        return logits, list(map(torch.from_numpy, self._operands.unpad(reduce(np.add, gradients)))), sum(losses)


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fused: FusedPass, labels: Array, *_operands: Tensor) -> Tensor:
        _, context.gradients, loss = fused.run(NO_GRADIENTS, labels)
        return torch.tensor(loss)

    @staticmethod
    @first_order
    def backward(context: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * grad_loss for gradient in context.gradients)
