"""What every loader does: it feeds a model, and tells conversion what it feeds."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.calibration import CALIBRATION_NODES
from spikeloom.conversion.stand_ins import StandIn
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.graphs.graph import Graph, SplitPart
from spikeloom.graphs.source import Source


def require_nodes(graph: Graph) -> None:
    if isinstance(graph, EventGraph):
        raise InputError("this graph is a stream of events, which only an EventLoader reads")


class Loader(ABC):
    """Iterating over it gives a model's inputs and their labels, batch after batch.

    For the part `train`, each pass has another order and other random draws. Any other part comes in
    its own order, with the draws of the integer network.
    """

    def __init__(self, graph: Graph, part: SplitPart, batch_size: int | None, seed: int) -> None:
        self.graph = graph
        self.part = part
        self.nodes = graph.nodes(part)
        self.seed = seed
        self._batch_size = batch_size
        self._epoch = 0

    def __repr__(self) -> str:
        arguments = "".join(f", {name}={value!r}" for name, value in self.arguments().items())
        return f"{type(self).__name__}({self.graph!r}, {self.part!r}{arguments})"

    def __len__(self) -> int:
        return math.ceil(len(self.nodes) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, Tensor]]:
        if self.part == "train":
            self._epoch += 1
        epoch = self._epoch
        for nodes in self.batches(epoch):
            yield self.inputs(nodes, epoch), self.labels(nodes)

    def on(self, part: SplitPart) -> Self:
        """A loader like this one, for the `train`, `validation` or `test` nodes, or for `all`."""
        other = copy.copy(self)
        Loader.__init__(other, self.graph, part, self._batch_size, self.seed)
        return other

    @property
    def batch_size(self) -> int:
        return self._batch_size or max(len(self.nodes), 1)

    @property
    def source(self) -> Source:
        return self.graph.seen if self.part in ("train", "validation") else self.graph.whole

    @property
    def calibration_nodes(self) -> Array:
        """Those whose potentials decide the number formats."""
        return self.graph.split.train[:CALIBRATION_NODES]

    def batches(self, epoch: int = 0) -> list[Array]:
        """The nodes in even batches. From epoch 1 on, they are shuffled."""
        nodes = self.nodes
        if epoch:
            nodes = np.random.default_rng(self.seed + (epoch << 32)).permutation(nodes)
        return np.array_split(nodes, len(self)) if len(nodes) else []

    def labels(self, nodes: Array) -> Tensor:
        """int64 classes, or float32 for a task whose targets are real."""
        learns_from_teacher = self.part == "train" and self.graph.lessons is not None
        known = self.graph.lessons if learns_from_teacher else self.graph.labels
        assert known is not None
        labels = torch.from_numpy(known[nodes] if len(known) else np.full(len(nodes), -1))
        return labels.float() if labels.is_floating_point() else labels.long()

    def other_scales(self) -> Iterable[Self]:
        """Loaders that store the features in another scale, such as one that a few huge values do not decide."""
        return []

    @classmethod
    def restore(cls, graph: Graph, arguments: dict[str, Any]) -> Self:
        """The loader that had these `arguments`, on a stored graph."""
        return cls(graph, **arguments)

    @abstractmethod
    def inputs(self, nodes: Array, epoch: int = 0) -> Any:
        """What a model takes for these nodes. Epoch 0 has the integer network's draws."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """What a run stores of it."""

    @abstractmethod
    def start_conversion(self) -> tuple[Builder, StandIn]:
        """An empty builder, and the stand-in for the model's input."""
