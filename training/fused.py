"""SpikeNet's fast path on the CPU: it spreads a batch over the cores, each of which runs `tree_kernel.py`."""

import math
import threading
from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.conversion.network import TreeGather
from spikeloom.sim.host import Source, sample
from spikeloom.training.operands import Operands
from spikeloom.training.tree_kernel import Trees, run_trees
from spikeloom.training.workspace import Padded, Workspace

_NODES_IN_A_PART = 64
_POPULATIONS_COMPILED = 3  # the kernel is compiled for multiples of this many


class FusedPath:
    """It serves one model, and keeps each thread's memory from batch to batch."""

    def __init__(self, source: Source, bfloat16: bool = False) -> None:
        self._source, self._bfloat16, self._threads = source, bfloat16, threading.local()

    def logits(self, operands: Operands, tree: TreeGather, nodes: Array) -> Tensor:
        weights = Padded(operands, tree.steps)

        def score(first: int, last: int) -> Array:
            return self._run(weights, tree, nodes[first:last], None, 0.0)[0]

        return torch.from_numpy(np.concatenate(in_ranges(score, len(nodes), 4 * _NODES_IN_A_PART)))

    def gradients(
        self, operands: Operands, tree: TreeGather, nodes: Array, labels: Array, dropout: float
    ) -> tuple[float, Sequence[Tensor]]:
        weights = Padded(operands, tree.steps)

        def differentiate(first: int, last: int) -> tuple[float, Array]:
            loss = self._run(weights, tree, nodes[first:last], labels[first:last], dropout)[1]
            return loss, self._threads.space.gradients.copy()

        size = math.ceil(len(nodes) / (2 * math.ceil(len(nodes) / (2 * _NODES_IN_A_PART))))
        losses, gradients = zip(*in_ranges(differentiate, len(nodes), size), strict=True)
        return sum(losses), [torch.from_numpy(array) for array in weights.unpad(reduce(np.add, gradients))]

    def _run(
        self, weights: "Padded", tree: TreeGather, nodes: Array, labels: Array | None, dropout: float
    ) -> tuple[Array, float]:
        source, learns = self._source, labels is not None
        if not hasattr(self._threads, "space"):
            self._threads.space = Workspace(weights, tree, self._bfloat16)
        space: Workspace = self._threads.space
        space.gradients.fill(0)
        trees = Trees(
            features=source.features,
            nodes=sample(tree, source.graph, nodes).swapaxes(0, 1),
            arrival=np.minimum(source.arrival[nodes], tree.steps).astype(np.int64),
            seeds=source.graph.keys[nodes] ^ np.uint64(tree.seed),
            labels=np.array(nodes[:0] if labels is None else labels, np.int64),
        )
        populations, readout = space.loaded(weights, dropout)
        filled = populations + populations[:1] * (-len(populations) % _POPULATIONS_COMPILED)
        logits = np.empty((len(nodes), weights.classes), np.float32)
        return logits, run_trees(trees, filled, len(populations), readout, learns, space.pairs, logits)
