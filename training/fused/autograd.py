"""A fused kernel as a function that PyTorch can differentiate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.training.layers.layer import first_order

NO_GRADIENTS = np.zeros((0, 0), np.float32)
Kernel = Callable[[Array], tuple[Array, list[Tensor]]]


def differentiable_logits(run: Kernel, operands: Sequence[Tensor]) -> Tensor:
    """Return a kernel's logits. No activity is stored, so the backward pass recomputes the forward one.

    `run(grad_logits)` returns the logits and, unless `grad_logits` is empty, the gradients of the `operands`.
    """
    logits: Tensor = _Logits.apply(run, *operands)  # type: ignore[no-untyped-call]
    return logits


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: Kernel, *_operands: Tensor) -> Tensor:
        context.run = run
        return torch.from_numpy(run(NO_GRADIENTS)[0])

    @staticmethod
    @first_order
    def backward(context: Any, grad_logits: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.run(np.array(grad_logits.numpy(), np.float32, order="C"))[1]
