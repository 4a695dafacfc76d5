"""The spike function, and its five surrogate gradients."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor


def _sigmoid(x: Tensor, alpha: float) -> Tensor:
    sigmoid = torch.sigmoid(alpha * x)
    return alpha * sigmoid * (1 - sigmoid)


def _gaussian(x: Tensor, mean: float, deviation: float) -> Tensor:
    return torch.exp(-0.5 * ((x - mean) / deviation) ** 2) / (deviation * math.sqrt(2 * math.pi))


def _multi_gaussian(x: Tensor, alpha: float) -> Tensor:
    flanks = _gaussian(x, alpha, 6 * alpha) + _gaussian(x, -alpha, 6 * alpha)
    return 1.15 * _gaussian(x, 0, alpha) - 0.15 * flanks


SLOPES: dict[str, Callable[[Tensor, float], Tensor]] = {
    "sigmoid": _sigmoid,
    "triangle": lambda x, alpha: (1 - alpha * x.abs()).clamp(min=0),
    "arctan": lambda x, alpha: 1 / (1 + alpha * x**2),
    "superspike": lambda x, alpha: 1 / (1 + alpha * x.abs()) ** 2,
    "multi-gaussian": _multi_gaussian,
}


@cache
def steepest_slope(surrogate: str, alpha: float) -> float:
    return float(SLOPES[surrogate](torch.zeros((), device="cpu"), alpha))


def surrogate_number(name: str) -> int:
    """Return the number by which the kernels know a surrogate."""
    return list(SLOPES).index(name)


class _Fire(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, margin: Tensor, strict: bool, surrogate: str, alpha: float) -> Tensor:
        context.save_for_backward(margin)
        context.slope, context.alpha = SLOPES[surrogate], alpha
        return (margin > 0 if strict else margin >= 0).to(margin.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return gradient * context.slope(*context.saved_tensors, context.alpha), None, None, None


def fire(margin: Tensor, strict: bool, surrogate: str, alpha: float) -> Tensor:
    """Return 1 where `margin`, the potential less the threshold, reaches zero. Its gradient is the surrogate's."""
    spikes: Tensor = _Fire.apply(margin, strict, surrogate, alpha)  # type: ignore[no-untyped-call]
    return spikes
