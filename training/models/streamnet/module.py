"""StreamNet as a composition of layers."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from spikeloom.training.fused.history_pass import ChainLayer, HistoryPass
from spikeloom.training.fused.operands import is_fusable
from spikeloom.training.fused.passes import has_hooks
from spikeloom.training.layers.binned import BinnedLinear
from spikeloom.training.layers.neurons import Neurons
from spikeloom.training.layers.readouts import StepReadout
from spikeloom.training.layers.settings import NeuronOptions
from spikeloom.training.layers.stock import RoundedLinear
from spikeloom.training.loaders.events import QueryBatch
from spikeloom.training.models.model import Model

# With PyTorch's usual first weights, hardly a neuron would fire.
_FIRST_GAIN = 3
_FIRST_BIAS = 0.3


class StreamNet(Model):
    """SpikeNet's neuron in continuous time: it takes a step for each of the latest events around a query.

        spikes = Neurons(weights · spikes of the layer below)          the first layer reads the histories
        logits = StepReadout(the last layer's spikes)

    No weight belongs to a node. On the CPU, one compiled kernel does the work of all the layers, with any loss.

    Args:
        groups: As in `loader.groups`.
        out_channels: The number of logits, as in `len(graph.classes)`.
        steps: As in `loader.steps`.
        widths: Channels of each layer.
        pruned: As for the first layer, a `BinnedLinear`.
        neuron_options: Those of `Neurons`, for every layer. `alpha` is 3 by default.

    Shapes:
        A `QueryBatch` gives `[batch, out_channels]`. The modules are `synapses[0]`, `neurons[0]`, `synapses[1]`
        and so on, and `readout`.
    """

    def __init__(
        self,
        groups: Sequence[int],
        out_channels: int,
        steps: int,
        widths: Sequence[int] = (80, 32),
        *,
        pruned: float = 0.0,
        **neuron_options: Unpack[NeuronOptions],
    ) -> None:
        super().__init__()
        self.groups = tuple(groups)
        self.out_channels = out_channels
        self.steps = steps
        self.widths = tuple(widths)
        neuron_options.setdefault("alpha", 3.0)
        first = BinnedLinear(groups, widths[0], pruned=pruned)
        later = [nn.Linear(inputs, outputs) for inputs, outputs in itertools.pairwise(widths)]
        first.bias.data += _FIRST_BIAS
        for linear in later:
            linear.weight.data *= _FIRST_GAIN
            linear.bias.data += _FIRST_BIAS
        self.synapses: Any = nn.ModuleList([first, *later])
        self.neurons: Any = nn.ModuleList(Neurons(**neuron_options) for _ in widths)
        self.readout = StepReadout(widths[-1], out_channels, steps)

    @property
    def pruned(self) -> float:
        return float(getattr(self.synapses[0], "pruned", 0.0))

    def arguments(self) -> dict[str, Any]:
        first = self.neurons[0]
        return super().arguments() | (first.arguments() if isinstance(first, Neurons) else {})

    def extra_repr(self) -> str:
        return f"steps={self.steps}"

    def forward(self, queries: QueryBatch) -> Tensor:
        if layers := self._fusable_layers(queries):
            return HistoryPass(layers, self.readout, self.steps).logits(queries.spikes)
        x = queries.features
        for synapses, neurons in zip(self.synapses, self.neurons, strict=True):
            x = neurons(synapses(x))
        logits: Tensor = self.readout(x)
        return logits

    def _fusable_layers(self, queries: QueryBatch) -> list[ChainLayer] | None:
        """Return the layers if the fused kernel would do just what the modules do, or else None.

        The kernel checks no bounds, so every size must agree.
        """
        if not isinstance(queries, QueryBatch) or not len(queries) or has_hooks(self):  # conversion passes a proxy
            return None
        like = self.readout.bias
        if {queries.device.type, like.device.type} != {"cpu"} or {queries.dtype, like.dtype} != {torch.float32}:
            return None
        layers = []
        channels = queries.channels
        for synapses, neurons in zip(self.synapses, self.neurons, strict=True):
            if type(synapses) not in (BinnedLinear, nn.Linear, RoundedLinear) or not is_fusable(neurons):
                return None
            weights = synapses.weight
            if weights.shape[1] != channels or synapses.bias is None:
                return None
            layers.append(ChainLayer(weights, synapses.bias, getattr(synapses, "rounding", None), neurons))
            channels = len(weights)
        if type(self.readout) is not StepReadout or self.readout.in_channels != channels:
            return None
        return layers if self.readout.steps == self.steps == queries.spikes.shape[1] else None
