"""A trained network as plain float arrays: all that conversion knows of training."""

import math
from dataclasses import dataclass, replace

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import TreeGather

# An IF neuron's potential stops here. With no floor, a silent neuron would sink out of any number format.
IF_FLOOR = -8.0


@dataclass(frozen=True)
class FloatNeuron:
    """The real-valued twin of `neuron.Neuron`. The current is scaled by `drive`, which is 1/tau."""

    leak: float
    drive: float
    threshold: float
    decay: float
    gain: float
    rest: float
    floor: float | None
    strict: bool


@dataclass(frozen=True, eq=False)
class FloatLayer:
    """`weights` holds the `[out, in]` matrix for a node itself and, in a graph network, its neighbours'.

    `unit` is the integer that will stand for 1.0; calibration chooses it.
    """

    weights: tuple[Array, ...]
    bias: Array
    neuron: FloatNeuron
    unit: int


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Layers over a sampled tree. A tree with no hops makes them a plain stack.

    Attributes:
        aggregator: mean, sum, max or max-after.
        input_unit: The integer that stands for 1.0 in the stored features.
        readout_weights: `[steps or 1, channels, classes]`.
    """

    tree: TreeGather
    aggregator: str
    input_unit: float
    graded_input: bool
    layers: tuple[FloatLayer, ...]
    readout_weights: Array
    readout_bias: Array

    def with_units(self, units: list[int]) -> "Checkpoint":
        layers = (replace(layer, unit=unit) for layer, unit in zip(self.layers, units, strict=True))
        return replace(self, layers=tuple(layers))

    def hops(self, depth: int) -> range:
        """The hops on which layer `depth` (from 0) has neurons."""
        return range(max(len(self.tree.fanouts) - depth, 1))

    def slots(self, hop: int) -> int:
        return math.prod(self.tree.fanouts[:hop])

    def weight_scales(self, depth: int, hop: int) -> tuple[float, ...]:
        """What each matrix is multiplied by to act on stored features and on sums of neighbours."""
        own = 1 / self.input_unit if depth == 0 else 1.0
        if not self.tree.fanouts:
            return (own,)
        return own, (own / self.tree.fanouts[hop] if self.aggregator == "mean" else own)
