"""Sharing weights among the classes, for a SpikeNet of one layer whose only input is known labels.

Each input channel and each neuron belongs to a class: its index modulo their number. Mostly, a class's channels speak
for it just as another's do for that one. Learning this for each class alone would take many more labels.
"""

import torch
from torch import Tensor

from spikeloom.training.models.spikenet.module import SpikeNet

_BIASES = -0.5, 0.8  # at first, so that a class's neurons fire one after another as its belief grows
_READOUT_GAIN = 4
_FIRST_SPREAD = 0.5
_LAYER_PULL, _LEAST_LAYER_PULL = 10, 0.1


@torch.no_grad()
def start_shared(model: SpikeNet) -> None:
    """Let each class read only its own channels and neurons, as label propagation would."""
    classes, conv = model.out_channels, model.layers[0].conv
    for weight, gain in (conv.weight, 1), (model.readout.weight, _READOUT_GAIN):
        own = _own_class(weight.zero_(), classes)
        receivers, senders, _ = own.shape
        own += gain * (1 / senders + _FIRST_SPREAD * torch.randn(receivers, senders, 1) / senders**0.5).to(own)
    conv.weight[:, model.in_channels :] = 0  # an encoder's off channels never fire
    biases = conv.bias.view(-1, classes)
    biases[:] = torch.linspace(*_BIASES, len(biases))[:, None]


@torch.no_grad()
def pull_to_shared(model: SpikeNet, labels: int, rate: float) -> None:
    """Decay what sets the classes' weights apart. `rate` is the learning rate as a share of its first value."""
    for weight, pull in _pulls(model, labels):
        _pull(weight, model.out_channels, min(rate * pull, 1))


def share_gradients(model: SpikeNet, labels: int) -> None:
    """Share the gradients of weights that are pulled all the way, or Adam's steps for the classes would cancel."""
    for weight, pull in _pulls(model, labels):
        if pull >= 1 and weight.grad is not None:
            _pull(weight.grad, model.out_channels, 1)


def _pulls(model: SpikeNet, labels: int) -> list[tuple[Tensor, float]]:
    """Return how hard each parameter is pulled: the harder, the fewer labels there are for a pair of classes."""
    conv, pull = model.layers[0].conv, model.out_channels**2 / labels
    layer_pull = max(_LAYER_PULL * pull, _LEAST_LAYER_PULL)
    return [(conv.weight, layer_pull), (conv.bias, layer_pull), (model.readout.weight, pull)]


def _pull(values: Tensor, classes: int, share: float) -> None:
    own = values.view(-1, classes) if values.ndim == 1 else _own_class(values, classes)
    shared = own.mean(-1, keepdim=True)
    values *= 1 - share
    own += share * shared


def _own_class(weight: Tensor, classes: int) -> Tensor:
    """Return a view `[receivers of a class, senders of a class, classes]` of the weights within each class."""
    blocks: Tensor = weight.unflatten(1, (-1, classes)).unflatten(0, (-1, classes))
    return blocks.diagonal(dim1=1, dim2=3)
