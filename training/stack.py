"""A user's own stack of linear and neuron layers, as a checkpoint."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.settings import MAX_WIDTH
from spikeloom.conversion.calibration import FINEST_UNIT
from spikeloom.conversion.checkpoint import Checkpoint, FloatLayer
from spikeloom.conversion.network import TreeGather
from spikeloom.training.neuron import Neurons
from spikeloom.training.spikenet import as_array

Linear = nn.Linear

_SHAPE = "a stack is pairs of Linear and Neurons, and may end in one more Linear"


def stack_checkpoint(model: nn.Module, shape: tuple[int, ...], input_unit: float, graded_input: bool) -> Checkpoint:
    """For samples of `shape`. A last Linear reads out, summed over steps; without one, spikes are counted."""
    modules, (steps, _, channels), layers = list(_layers(model, "model")), shape, []
    weights: Array = np.zeros(0)
    bias: Array = np.zeros(0)
    for place, (name, module) in enumerate(modules):
        if isinstance(module, Neurons) != bool(place % 2):
            raise InputError(f"{name} ({type(module).__name__}) is out of place; {_SHAPE}")
        if isinstance(module, Neurons):
            layers.append(FloatLayer((weights,), bias, module.constants(), FINEST_UNIT))
            continue
        if module.in_features != channels or module.out_features > MAX_WIDTH:
            raise InputError(
                f"{name} maps {module.in_features:,} channels to {module.out_features:,}, but it is given "
                f"{channels:,} and may give at most {MAX_WIDTH:,}"
            )
        weights, channels = as_array(module.weight), module.out_features
        bias = np.zeros(channels, np.float32) if module.bias is None else as_array(module.bias)
        if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            raise InputError(f"{name} has weights that are not finite")
    if not layers:
        raise InputError(f"the model has no Neurons; {_SHAPE}")
    if len(modules) % 2 == 0:
        weights, bias = np.eye(channels, dtype=np.float32), np.zeros(channels, np.float32)
    tree = TreeGather(steps, (), 1.0, False, 0, False)
    return Checkpoint(tree, "sum", input_unit, graded_input, tuple(layers), weights.T[None].copy(), bias * steps)


@torch.no_grad()
def stack_predictions(model: nn.Module, samples: Array) -> Array:
    values = torch.from_numpy(samples).to(next(model.parameters()))
    for _, module in _layers(model, "model"):
        values = module(values)
    return values.sum(0).argmax(1).cpu().numpy()


def _layers(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Linear | Neurons]]:
    """Exact types only, since a subclass may compute anything. Dropout does nothing outside training."""
    if getattr(module, "_forward_hooks", None) or getattr(module, "_forward_pre_hooks", None):
        raise InputError(f"{name} has a forward hook, which cannot be converted; after pruning, call prune.remove")
    if type(module) is nn.Sequential:
        for place, child in enumerate(module):
            yield from _layers(child, f"{name}[{place}]")
    elif type(module) is nn.Linear or type(module) is Neurons:
        yield name, module
    elif type(module) not in (nn.Dropout, nn.Identity):
        raise InputError(
            f"{name} is a {type(module).__name__}, which cannot be converted; in a torch.nn.Sequential, {_SHAPE}"
        )
