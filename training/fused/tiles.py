"""The weights of a layer as the training kernels hold them, with its inputs for a tile of samples."""

from typing import NamedTuple

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import routine
from spikeloom.kernels.float_product import multiply
from spikeloom.kernels.integer_product import Packed

NO_CHILDREN = -1


class TileWeights(NamedTuple):
    """`transposed` is a copy of `matrix.T`.

    If `is_packed`, `packed · 2^exponent` takes the place of both, and the inputs are integers up to `peak`.
    """

    matrix: Array
    transposed: Array
    is_packed: bool
    packed: Packed
    exponent: int
    peak: int


class TileLinear(NamedTuple):
    """`inputs @ weights.matrix`. Its `weights` are set for each batch."""

    inputs: Array
    of_inputs: Array
    weights: TileWeights
    of_weights: Array


class TileWiring(NamedTuple):
    """A population's slots are the tree's from `first` on, and each has `fanout` children from `first_child` on.

    Above the first layer, `children` is the population whose spikes are to be pooled, unless it sums them itself.
    If they are the outermost hop, nothing else reads them.
    """

    first: int
    first_child: int
    fanout: int
    reads_features: bool
    takes_max: bool
    children: int
    children_are_outermost: bool


@routine
def linear_backward(linear: TileLinear, of_out: Array, reaches_inputs: bool) -> None:
    multiply(linear.inputs[: len(of_out)].T, of_out, linear.of_weights, True)
    if reaches_inputs:
        multiply(of_out, linear.weights.transposed, linear.of_inputs[: len(of_out)], False)
