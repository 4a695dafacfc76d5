"""The work lists of the training kernels. A *visit* is one sample at one step, and a *tile* a cache-sized list.

Until its first input, every sample has the same state. So those steps run only once, for a *silent* sample with no
input and no dropout, which takes the gradients of all the steps that it stands for.
"""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import routine

SAMPLE, STEP, IS_FIRST, STANDS_FOR = range(4)


def new_visits(count: int) -> Array:
    return np.zeros((count, 4), np.uint32)


def every_step(samples: int, steps: int) -> Array:
    """List the visits of samples that have input from the first step on."""
    visits = new_visits(samples * steps)
    visits[:, SAMPLE], visits[:, STEP] = np.divmod(np.arange(len(visits)), steps)
    visits[:, IS_FIRST] = visits[:, STEP] == 0
    visits[:, STANDS_FOR] = 1
    return visits


@routine
def plan_tile(arrival: Array, first: int, steps: int, visits: Array) -> tuple[int, int]:
    """List as many samples from `first` on as fit. Returns the sample after them, and the number of their visits."""
    count = 0
    for sample in range(first, len(arrival)):
        if count + steps - arrival[sample] > len(visits):
            return sample, count
        for step in range(arrival[sample], steps):
            visits[count, SAMPLE] = sample
            visits[count, STEP] = step
            visits[count, IS_FIRST] = step == arrival[sample]
            visits[count, STANDS_FOR] = 1
            count += 1
    return len(arrival), count


@routine
def plan_silence(arrival: Array, steps: int, visits: Array) -> None:
    """List every step of the silent sample."""
    for step in range(steps):
        visits[step, SAMPLE] = 0
        visits[step, STEP] = step
        visits[step, IS_FIRST] = step == 0
        visits[step, STANDS_FOR] = 0
        for sample in range(len(arrival)):
            visits[step, STANDS_FOR] += step < arrival[sample]
