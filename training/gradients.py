"""A batch's gradients, when several workers each take a share of it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from spikeloom.base.arrays import Array
from spikeloom.base.workers import Workers


class _Objective(nn.Module):
    """The model as DistributedDataParallel needs it: one whose forward pass gives what is differentiated."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class SharedGradients:
    def __init__(self, model: nn.Module, workers: Workers) -> None:
        self._model = model
        self._workers = workers
        self._objective: nn.Module = _Objective(model)
        if workers.count > 1:
            self._objective = DistributedDataParallel(self._objective)

    def set(self, batch: Array, mean_loss: Callable[[Array], Tensor]) -> float:
        """Set the gradients of the batch's mean loss in every worker.

        Returns the summed loss of this worker's share.
        """
        own = self._workers.share(batch)

        def compute() -> Tensor:
            if not len(own):  # the others wait for this worker's gradients
                return torch.stack([0 * parameter.sum() for parameter in self._model.parameters()]).sum()
            return mean_loss(own)

        self._model.zero_grad()
        loss = self._objective(compute)
        weight = len(own) * self._workers.count / len(batch)  # the workers' gradients are averaged
        (loss * weight).backward()
        return float(loss.item()) * len(own)
