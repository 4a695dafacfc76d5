"""What convolution, pooling, normalisation and flattening do to proxies."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import (
    Branch,
    Currents,
    NotConvertibleError,
    Values,
    require_currents,
    require_tree,
    require_values,
)
from spikeloom.conversion.windows import Axis, convolution_matrix, output_shape, pooling_matrix


def convolve(
    builder: Builder, owner: Any, inputs: object, kernel: Array, bias: Array, axes: tuple[Axis, ...], groups: int
) -> Currents:
    """Add the currents of a convolution, whose `kernel` is `[out, in / groups, ...]`."""
    values = require_values(inputs)
    shape = output_shape(values.sample_shape, axes, len(kernel))
    builder.require_channels(kernel.shape[1] * groups, values.sample_shape[0])
    matrix = convolution_matrix(kernel, values.sample_shape, axes, groups)
    area = math.prod(shape[1:])
    peaks = np.abs(kernel).reshape(len(kernel), -1).max(1).repeat(area)
    flat = replace(values, shape=None)
    return replace(builder.weigh(owner, flat, matrix, bias.repeat(area), peaks), shape=shape)


def pool(builder: Builder, owner: Any, inputs: object, axes: tuple[Axis, ...], divisor: int) -> Values | Currents:
    """Sum each window, and divide by `divisor`. The synapses of the weights before or after do it."""
    given = require_tree(inputs)
    shape = output_shape(given.sample_shape, axes, given.sample_shape[0])
    matrix = pooling_matrix(given.sample_shape, axes)
    unit = given.unit if isinstance(given, Values) and given.is_graded and given.pooling is None else None
    builder.pools.append((owner, unit))
    if isinstance(given, Values):
        pooling = _composed(matrix, given.pooling)
        given = replace(given, pools=(*given.pools, owner))
        return replace(given, channels=math.prod(shape), shape=shape, unit=given.unit * divisor, pooling=pooling)
    if np.ptp(np.diff(matrix.indptr)):
        raise NotConvertibleError(
            "has windows that reach beyond the currents, which would give the border another bias; "
            "leave out padding and ceil_mode, or pool after the neurons"
        )
    branches = (_pooled(branch, matrix, divisor)._replace(pools=(*branch.pools, owner)) for branch in given.branches)
    return replace(given, branches=tuple(branches), shape=shape)


def pool_by_max(builder: Builder, inputs: object, axes: tuple[Axis, ...]) -> Values:
    """Take the maximum of each window of spikes, with an OR gate."""
    if isinstance(inputs, Currents):
        raise NotConvertibleError("takes the maximum of currents, which no synapse can; pool after the neurons")
    values = require_values(inputs)
    shape = output_shape(values.sample_shape, axes, values.sample_shape[0])
    if values.is_graded or values.pooling is not None or values.is_sum:
        raise NotConvertibleError(
            "takes the maximum of values other than 0 and 1, which no gate can; "
            "pool directly after the neurons, or take an average or a sum"
        )
    return replace(builder.gate(values, pooling_matrix(values.sample_shape, axes)), shape=shape)


def normalise(norm: Any, inputs: object, factors: Array, shifts: Array) -> Currents:
    """Fold `currents · factors + shifts`, float32 with a value for each channel, into the weights before."""
    currents = require_currents(inputs)
    branch, *others = currents.branches
    if others or branch.norm or branch.hops[0].after is not None or currents.sample_shape[0] != len(factors):
        raise NotConvertibleError(
            f"can be folded only into a Linear or a convolution of {len(factors):,} channels directly before it"
        )
    factors, shifts = (values.repeat(currents.channels // len(values)) for values in (factors, shifts))
    hops = tuple(projection.times(factors) for projection in branch.hops)
    bias = branch.bias.astype(np.float32) * factors + shifts
    return replace(currents, branches=(branch._replace(hops=hops, bias=bias, norm=norm),))


def flatten(inputs: object, start_dim: int, end_dim: int) -> Values | Currents:
    """Merge axes of `[steps, batch, ...]`, which leaves the order of the values as it is."""
    given = require_tree(inputs)
    shape = given.sample_shape
    start, end = (dim + len(shape) if dim < 0 else dim - 2 for dim in (start_dim, end_dim))
    if given.fanouts:
        raise NotConvertibleError("flattens a tree, whose slots share their weights; keep its root with [:, :, 0]")
    if not 0 <= start <= end < len(shape):
        raise NotConvertibleError(
            f"flattens the axes {start_dim} to {end_dim} of [steps, batch, {', '.join(map(str, shape))}]; "
            "keep the steps and the batch, with start_dim=2"
        )
    return replace(given, shape=(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def _composed(outer: scipy.sparse.csr_matrix, inner: Any) -> scipy.sparse.csr_matrix:
    return outer if inner is None else outer @ inner


def _pooled(branch: Branch, matrix: scipy.sparse.csr_matrix, divisor: int) -> Branch:
    summed, divisor = branch.summed * int(matrix.indptr[1]), branch.divisor * divisor
    hops = tuple(
        replace(own, after=_composed(matrix, own.after), scale=1 / branch.inputs.unit / divisor) for own in branch.hops
    )
    bias = branch.bias[matrix.indices[matrix.indptr[:-1]]]  # it is the same throughout a channel
    return branch._replace(hops=hops, bias=bias, summed=summed, divisor=divisor)
