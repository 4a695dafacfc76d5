"""The base class of loaders, which feed a model and tell conversion what they feed."""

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
from spikeloom.base.units import plural
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.calibration import CALIBRATION_NODES
from spikeloom.conversion.proxies import Proxy
from spikeloom.graphs.data import Data, SplitPart
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.graph import Graph


def require_graph(data: Data) -> Graph:
    if isinstance(data, EventData):
        raise InputError("this graph is a stream of events, which only an EventLoader reads")
    if not isinstance(data, Graph):
        raise InputError(f"this loader reads the nodes of a graph, not {plural(data.noun)}")
    return data


class Loader(ABC):
    """Iterates over a model's inputs and their labels, batch after batch.

    For the part `train`, each pass has another order and other random draws. Any other part comes in
    its own order, with the draws of the integer network.

    Attributes:
        keeps_steps: The model answers at every step, so its output is not summed over them.
    """

    keeps_steps = False

    def __init__(self, graph: Data, part: SplitPart, batch_size: int | None, seed: int) -> None:
        self.graph = graph
        self.part = part
        self.nodes = graph.part(part)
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
        """Return a loader like this one, for the `train`, `validation` or `test` examples, or for `all`."""
        other = copy.copy(self)
        Loader.__init__(other, self.graph, part, self._batch_size, self.seed)
        return other

    @property
    def batch_size(self) -> int:
        return self._batch_size or max(len(self.nodes), 1)

    @property
    def source(self) -> Any:
        """The integer network's inputs for this part of the split."""
        return self.graph.seen if self.part in ("train", "validation") else self.graph.whole

    @property
    def calibration_nodes(self) -> Array:
        """The examples whose potentials decide the number formats."""
        return self.graph.split.train[:CALIBRATION_NODES]

    def batches(self, epoch: int = 0) -> list[Array]:
        """Divide the examples into even batches. From epoch 1 on, they are shuffled."""
        nodes = self.nodes
        if epoch:
            nodes = np.random.default_rng(self.seed + (epoch << 32)).permutation(nodes)
        return np.array_split(nodes, len(self)) if len(nodes) else []

    def labels(self, nodes: Array) -> Tensor:
        """Return int64 classes, or float32 for a task whose targets are real."""
        learns_from_teacher = self.part == "train" and self.graph.pseudo_labels is not None
        known = self.graph.pseudo_labels if learns_from_teacher else self.graph.labels
        assert known is not None
        labels = torch.from_numpy(known[nodes] if len(known) else np.full(len(nodes), -1))
        return labels.float() if labels.is_floating_point() else labels.long()

    def other_scales(self) -> Iterable[Self]:
        """Return loaders that store the features in another scale, such as one that ignores a few huge values."""
        return []

    @classmethod
    def restore(cls, graph: Data, arguments: dict[str, Any]) -> Self:
        """Rebuild the loader that had these `arguments`, on a run's data."""
        return cls(graph, **arguments)

    @abstractmethod
    def inputs(self, nodes: Array, epoch: int = 0) -> Any:
        """Return a model's input for these examples. Epoch 0 has the integer network's draws."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments, which a run stores."""

    @abstractmethod
    def start_conversion(self) -> tuple[Builder, Proxy]:
        """Return an empty builder, and the proxy for the model's input."""
