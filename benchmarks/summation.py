"""Masked summation against the dense product in the native engine, by layer size and firing rate.

    python benchmarks/summation.py

Times are microseconds for one row of spikes through one projection and its neurons, on one thread.
"""

from functools import partial
from unittest import mock

import numpy as np
from timing import median_seconds

from spikeloom.conversion.stages.spiking import Input, Population, Projection, SpikingStage
from spikeloom.conversion.stock_neuron import StockNeuron
from spikeloom.kernels.integer_product import pack_weights, pad_weights
from spikeloom.sim import native

SIZES = (128, 16), (128, 64), (128, 128), (512, 16), (512, 128), (512, 512), (2_048, 512)
RATES = 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4
STEPS, ROWS = 8, 960


def engine(stage: SpikingStage, masked_up_to: int) -> native.Native:
    with mock.patch.object(native, "masked_summation_limit", return_value=masked_up_to):
        return native.Native(stage)


def main() -> None:
    random = np.random.default_rng(0)
    print("inputs outputs  product | masked at", *(f"{rate:>6.1%}" for rate in RATES), "| used up to")
    for inputs, outputs in SIZES:
        projection = Projection("x", random.integers(-127, 128, (outputs, inputs), np.int8), 0)
        population = Population("y", 1, 1, StockNeuron(1, 2), np.zeros(outputs, np.int32), (projection,), 1024)
        stage = SpikingStage(STEPS, (Input("x", 1, inputs, 1, graded=False),), (population,))
        spikes = {rate: {"x": (random.random((STEPS, ROWS, 1, inputs)) < rate).view(np.uint8)} for rate in RATES}
        jobs = {"product": partial(engine(stage, -1).run, spikes[0.2])}
        jobs |= {str(rate): partial(engine(stage, inputs).run, spikes[rate]) for rate in RATES}
        product, *masked = (seconds * 1e6 / (STEPS * ROWS) for seconds in median_seconds(jobs, 9).values())
        takes_bytes = pack_weights(pad_weights(projection.weights), 1, is_signed=False).takes_bytes
        limit = max(native.masked_summation_limit(inputs, outputs, takes_bytes), 0) / inputs
        print(f"{inputs:>6} {outputs:>7} {product:>8.3f} |{'':10}", *(f"{t:>6.3f}" for t in masked), f"| {limit:.1%}")


if __name__ == "__main__":
    main()
