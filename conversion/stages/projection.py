"""The stage that multiplies every node's values by a matrix, on the host."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import VALUE_MAX, divide, freeze, require_range
from spikeloom.conversion.serialization import stored
from spikeloom.conversion.stages.stage import FEATURES, Batch, Shape, Stage, Work, layer_title
from spikeloom.kernels.compiling import kernel

MULTIPLIER_BITS = 15
MAX_SHIFT = 36


@stored("project")
@dataclass(frozen=True, eq=False)
class Project(Stage):
    """A linear layer: `round(source · weights · multipliers / 2^shift)`, with int8 weights `[in, out]`.

    A row of the stored features is first divided by its length, rounded down.
    """

    name: str
    source: str
    weights: Array
    multipliers: Array
    shift: int

    reads_whole_graph = True

    def __post_init__(self) -> None:
        freeze(self.weights, np.int8, 2, f"the weights of {self.name}")
        freeze(self.multipliers, np.int64, 1, f"the multipliers of {self.name}")
        require_range(f"the shift of {self.name}", self.shift, 0, MAX_SHIFT)

    def check(self, shapes: dict[str, Shape]) -> None:
        inputs, outputs = self.weights.shape
        if self.source != FEATURES and shapes.get(self.source) != Shape(inputs):
            raise ValueError(f"the weights of {self.name} do not fit {self.source}")
        shapes[self.name] = Shape(outputs)

    def run(self, batch: Batch) -> None:
        batch.signals[self.name] = self.project(batch.signals[self.source])

    def project(self, values: Any) -> Array:
        """Apply the layer to `[nodes, in]`: an earlier stage's integers, or the stored features as a sparse matrix."""
        divisor: Array | int = 1 << self.shift
        if scipy.sparse.issparse(values):
            sums = np.zeros((values.shape[0], self.weights.shape[1]), np.int32)
            squares = np.zeros(values.shape[0], np.int64)
            _add_weight_rows(values.indptr, values.indices, values.data, self.weights, sums, squares)
            lengths = np.maximum(np.sqrt(squares).astype(np.int64), 1)
            divisor = divisor * lengths[:, None]
        else:
            sums = (values.astype(np.float64) @ self.weights).astype(np.int64)  # exact
        return divide(sums * self.multipliers, divisor).clip(-VALUE_MAX, VALUE_MAX)

    def count(self, batch: Batch) -> list[Work]:
        values = batch.signals[self.source]
        nonzero = values.getnnz(0) if scipy.sparse.issparse(values) else np.count_nonzero(values, 0)
        products = int(nonzero.astype(np.int64) @ np.count_nonzero(self.weights, 1))
        scalings = batch.signals[self.name].size
        return [Work(layer_title(self.name, "projection"), "host", {"graded": products + scalings})]


@kernel
def _add_weight_rows(start: Array, columns: Array, values: Array, weights: Array, sums: Array, squares: Array) -> None:
    for node in range(len(sums)):
        total = sums[node]
        for entry in range(start[node], start[node + 1]):
            value = np.int16(values[entry])
            row = weights[columns[entry]]
            squares[node] += value * value
            for channel in range(len(total)):
                total[channel] += np.int16(value * row[channel])
