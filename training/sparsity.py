"""Training for sparsity: pruning, penalties on spikes and operations, and removing dead neurons."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from spikeloom.training.layers.binned import BinnedLinear
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.pruning import zero_smallest
from spikeloom.training.layers.readouts import ReadoutLayer
from spikeloom.training.layers.tree_conv import TreeConv
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.settings import SparsitySettings
from spikeloom.training.tracing.converting import model_logits

_HALF_AN_OPERATION = 0.1  # a weight of this size counts as half of one, in the penalty
_EXAMPLES_FOR_PENALTIES = 64


class Traffic(NamedTuple):
    """A module's input for one example: the number of `values`, and for each channel how many are `nonzero`."""

    values: int
    nonzero: Tensor


class SparsityRegulariser:
    """Prunes weights and penalises spikes during training. Activity is measured on training examples.

    Args:
        stack: Each layer's weights, and the neurons that they feed.
    """

    def __init__(
        self,
        settings: SparsitySettings,
        model: nn.Module,
        stack: Sequence[tuple[Any, Neurons]],
        readout: ReadoutLayer,
        loader: Loader,
    ) -> None:
        self._settings = settings
        self.removes_dead = settings.remove_dead
        self._model = model
        self._synapses, self._neurons = zip(*stack, strict=True)
        self._readout = readout
        self._loader = loader
        self._traffic: dict[nn.Module, Traffic] = {}

    def prune(self, share: float) -> None:
        for synapses in self._synapses:
            if isinstance(synapses, BinnedLinear):  # its weights are computed, so it prunes them itself
                synapses.pruned = share
            else:
                zero_smallest(_matrices(synapses), share)

    def begin_epoch(self) -> None:
        settings = self._settings
        if settings.spike_penalty or settings.operation_penalty:
            self._traffic = self._measure(_EXAMPLES_FOR_PENALTIES)
            for neurons in self._neurons:
                neurons.spike_cost = settings.spike_penalty / len(self._neurons) / self._traffic[neurons].values

    def penalty(self) -> Tensor:
        """Return the penalty on synaptic operations. A weight counts for each non-zero input, and less if small."""
        left = self._readout.bias.new_zeros(())
        if not self._settings.operation_penalty:
            return left
        dense = 0.0
        for synapses in self._synapses:
            uses = self._traffic[synapses].nonzero
            for matrix in _matrices(synapses):
                sizes = matrix.abs()
                left = left + (sizes / (sizes + _HALF_AN_OPERATION)).sum(0) @ uses
                dense += len(matrix) * float(uses.sum())
        return self._settings.operation_penalty * left / max(dense, 1)

    @torch.no_grad()
    def end_epoch(self) -> None:
        """Zero the weights that read a neuron that never fires. Conversion then leaves it out."""
        if not self.removes_dead:
            return
        traffic = self._measure(None)
        for reader in *self._synapses[1:], self._readout:
            is_dead = traffic[reader].nonzero == 0
            for matrix in _matrices(reader):
                matrix.unflatten(1, (-1, len(is_dead))).masked_fill_(is_dead, 0)  # a readout has a block for each step

    def _measure(self, examples: int | None) -> dict[nn.Module, Traffic]:
        nodes = self._loader.calibration_nodes[:examples]
        traffic: dict[nn.Module, Traffic] = {}

        def count(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            nonzero = inputs[0].flatten(0, -2).count_nonzero(0) / len(nodes)
            if module in traffic:
                nonzero += traffic[module].nonzero
            traffic[module] = Traffic(inputs[0][:, 0].numel(), nonzero)

        hooks = [module.register_forward_pre_hook(count) for module in (*self._synapses, *self._neurons, self._readout)]
        try:
            model_logits(self._model, self._loader, nodes, batch_size=_EXAMPLES_FOR_PENALTIES)
        finally:
            for hook in hooks:
                hook.remove()
        return traffic


def _matrices(layer: Any) -> list[Tensor]:
    return layer.matrices() if isinstance(layer, TreeConv) else [layer.weight]
