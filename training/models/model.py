"""What the built-in models share."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from spikeloom.training.layers.layer import Rebuildable


class Model(Rebuildable):
    """A built-in model. Its `forward` takes a loader's batch, and gives logits `[batch, outputs]`."""

    def cross_entropy(self, inputs: Any, labels: Tensor) -> Tensor:
        """Return the batch's mean loss, for classes `[batch]`. A model may have a faster way than `forward`."""
        logits = self(inputs)
        return functional.cross_entropy(logits, labels.to(logits.device))
