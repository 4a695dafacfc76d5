"""The weights of a layer as the training kernels hold them, with its inputs for a tile of samples."""

from typing import NamedTuple

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import routine
from spikeloom.kernels.float_product import multiply
from spikeloom.kernels.integer_product import Packed

NO_CHILDREN = -1


class TileWeights(NamedTuple):
    """A weight matrix as the kernels read it. `transposed` is a copy of `matrix.T`.

    If `is_packed`, `packed · 2^exponent` takes the place of both, and the inputs are integers up to `peak`.
    """

    matrix: Array
    transposed: Array
    is_packed: bool
    packed: Packed
    exponent: int
    peak: int


class TileLinear(NamedTuple):
    """A linear layer, `inputs @ weights.matrix`, with its gradients. Its `weights` are set for each batch."""

    inputs: Array
    grad_inputs: Array
    weights: TileWeights
    grad_weights: Array


class TileWiring(NamedTuple):
    """A population's place in the tree: slots from `first` on, each with `fanout` children from `first_child` on.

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
def linear_backward(linear: TileLinear, grad_out: Array, reaches_inputs: bool) -> None:
    multiply(linear.inputs[: len(grad_out)].T, grad_out, linear.grad_weights, True)
    if reaches_inputs:
        multiply(grad_out, linear.weights.transposed, linear.grad_inputs[: len(grad_out)], False)
