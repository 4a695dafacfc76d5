"""The kernel as nodes of PyTorch's autograd graph. It spreads a batch over the cores."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.training.fused.operands import Operands, is_fusable
from spikeloom.training.fused.tree_kernel import TreeData
from spikeloom.training.fused.workspace import Workspace
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.readouts import CountReadout, ReadoutLayer, StepReadout
from spikeloom.training.layers.tree_conv import TreeConv
from spikeloom.training.loaders.trees import Trees

_NODES_IN_A_PART = 64
_HOOKS = "forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks"
_NO_LABELS = np.zeros(0, np.int64)
_NO_GRADIENTS = np.zeros((0, 0), np.float32)


def can_fuse(
    model: nn.Module, trees: Trees, channels: int, layers: Sequence[tuple[TreeConv, Neurons]], readout: ReadoutLayer
) -> bool:
    """Whether the kernel would do just what the modules do. It checks no bounds, so every size must agree."""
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
    """One batch through the kernel.

    Args:
        input_unit: The integer that stands for 1.0 in the trees' stored features.
        salt: Decides dropout, together with the trees' seed and each root's id.
        shares_silence: The steps before a node arrives run once for all, and so without dropout.
    """

    def __init__(
        self,
        trees: Trees,
        input_unit: float,
        layers: Sequence[tuple[TreeConv, Neurons]],
        readout: ReadoutLayer,
        dropout: float,
        salt: int,
        shares_silence: bool,
    ) -> None:
        self._trees = trees
        self._gather = replace(trees.gather, takes_max=layers[0][0].aggregator == "max")
        self._operands = Operands(self._gather, input_unit, layers, readout)
        self._dropout = dropout
        self._latest_arrival = self._gather.steps if shares_silence else 0
        self._seed = np.uint64(trees.gather.seed ^ salt)

    def logits(self) -> Tensor:
        """`[batch, outputs]`. The kernel stores no activity, so their backward pass runs forward again first."""
        logits: Tensor = _FusedLogits.apply(self, *self._operands.tensors)  # type: ignore[no-untyped-call]
        return logits

    def cross_entropy(self, labels: Tensor) -> Tensor:
        classes = np.array(labels.numpy(), np.int64)
        total: Tensor = _FusedLoss.apply(self, classes, *self._operands.tensors)  # type: ignore[no-untyped-call]
        return total / len(classes)

    def run(self, labels: Array = _NO_LABELS, of_logits: Array = _NO_GRADIENTS) -> tuple[Array, float, list[Tensor]]:
        """The logits and, given either argument, the summed loss and each operand's gradient."""
        count = len(self._trees)
        logits = np.empty((count, self._operands.outputs), np.float32)
        if len(labels):
            of_logits = np.empty_like(logits)
        learns = bool(len(of_logits))
        source = self._trees.source
        nodes = self._trees.nodes
        arrival = np.minimum(source.arrival[nodes], self._latest_arrival).astype(np.int64)
        seeds = source.graph.keys[nodes] ^ self._seed

        def run_part(first: int, last: int) -> tuple[float, Any]:
            part = slice(first, last)
            workspace = Workspace.of_this_thread(self._operands, self._gather)
            workspace.load(self._operands, self._dropout, 1 if len(labels) else count)
            sampled = self._gather.sample(source.graph, nodes[part]).swapaxes(0, 1)
            trees = TreeData(source.features, sampled, arrival[part], seeds[part], labels[part], of_logits[part])
            loss = workspace.run(trees, logits[part])
            return loss, workspace.gradients.copy() if learns else None

        pairs_of_parts = math.ceil(count / (2 * _NODES_IN_A_PART))
        losses, gradients = zip(*in_ranges(run_part, count, math.ceil(count / (2 * pairs_of_parts))), strict=True)
        if not learns:
            return logits, 0.0, []
        return logits, sum(losses), list(map(torch.from_numpy, self._operands.unpad(reduce(np.add, gradients))))


class _FusedLogits(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fused: FusedPass, *_operands: Tensor) -> Tensor:
        context.fused = fused
        return torch.from_numpy(fused.run()[0])

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_logits: Tensor) -> tuple[Tensor | None, ...]:
        gradients = context.fused.run(of_logits=np.array(of_logits.numpy(), np.float32, order="C"))[2]
        return None, *gradients


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fused: FusedPass, labels: Array, *_operands: Tensor) -> Tensor:
        _, loss, context.gradients = fused.run(labels=labels)
        return torch.tensor(loss)

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_loss: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * of_loss for gradient in context.gradients)
