"""Host stages that work on every node of a graph at once. Their values are integers `[nodes, channels]`."""

from dataclasses import dataclass

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import freeze, require_range

FEATURES = "features"
VALUE_MAX = 2**23 - 1  # what a graded spike carries; a stage's result stops here
MULTIPLIER_BITS = 15


@dataclass(frozen=True, eq=False)
class Project:
    """`round(source · weights · multipliers / 2^shift)`, with int8 weights `[in, out]`.

    A row of the stored features is first divided by its length, rounded down.
    """

    name: str
    source: str
    weights: Array
    multipliers: Array
    shift: int

    def __post_init__(self) -> None:
        freeze(self.weights, np.int8, 2, f"the weights of {self.name}")
        freeze(self.multipliers, np.int64, 1, f"the multipliers of {self.name}")
        require_range(f"the shift of {self.name}", self.shift, 0, 36)


@dataclass(frozen=True)
class Encode:
    """At each step a value fires with the chance `value / full`, drawn from the seed, the node's id and the place."""

    name: str
    source: str
    steps: int
    full: int
    seed: int


@dataclass(frozen=True, eq=False)
class Aggregate:
    """Sums the values of a node and its neighbours, head by head, weighted by two spike counts for each head.

        a[i, j] = first count of i + second count of j, and one more if i is j
        out[i]  = round(Σ a[i, j] · round(source[j] / sqrt(column sum j)) / sqrt(row sum i)) + bias

    An edge whose weight is zero is not visited. A hidden stage joins the heads and keeps what is positive. The last
    stage of a network adds the heads up, and `scale` turns its logits into real ones.
    """

    name: str
    source: str
    spikes: str
    heads: int
    bias: Array
    is_hidden: bool
    scale: float

    def __post_init__(self) -> None:
        freeze(self.bias, np.int64, 1, f"the bias of {self.name}")
