"""The processes that share a command.

Under `torchrun` they are several, and only the first, the lead, writes or logs.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from spikeloom.base.arrays import Array

_Value = TypeVar("_Value")


class Workers:
    """A group of workers; this base class is a group of one.

    Every worker must make the same calls in the same order.
    """

    rank, count = 0, 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, items: Array) -> Array:
        """Return this worker's part, which may be empty. The parts in the order of their ranks are the whole."""
        return np.array_split(items, self.count)[self.rank]

    def gather(self, value: _Value) -> list[_Value]:
        """Return each worker's value."""
        return [value]

    def from_lead(self, action: Callable[[], _Value]) -> _Value:
        """Run `action` on the lead alone. All workers get its result, or its SpikeloomError."""
        return action()

    def map_shares(self, function: Callable[[Array], Array], items: Array) -> Array:
        """Return `function(items)`, with each worker doing its share."""
        own = self.share(items)
        return np.concatenate([part for parts in self.gather([function(own)] if len(own) else []) for part in parts])


ALONE = Workers()
