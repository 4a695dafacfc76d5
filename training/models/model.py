"""What the built-in models share."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from spikeloom.training.layers.layer import Rebuildable


class Model(Rebuildable):
    """A composition of layers. Its `forward` takes a loader's batch, and gives logits `[batch, outputs]`."""

    def cross_entropy(self, inputs: Any, labels: Tensor) -> Tensor:
        """The batch's mean loss, for classes `[batch]`. A model may have a faster way to it than through `forward`."""
        logits = self(inputs)
        return functional.cross_entropy(logits, labels.to(logits.device))
