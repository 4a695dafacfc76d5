"""A whole static graph as one batch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import LoaderBatch, NodeValues
from spikeloom.conversion.stages.stage import FEATURES
from spikeloom.graphs.data import Data, SplitPart
from spikeloom.graphs.source import Source
from spikeloom.training.loaders.loader import Loader, require_graph

_EDGES_FOR_A_QUANTILE = 50_000


@dataclass(frozen=True, eq=False, repr=False)
class WholeGraph:
    """Every node and edge, for `SpikingAttention`.

    Attributes:
        nodes: Those whose logits are wanted, as positions in `graph.ids`.
        features: A SciPy matrix `[all nodes, channels]` of float32, whose rows have length 1.
        links: The same for the edges, with self-loops.
        seed: Decides dropout and the draws in training mode. With None, PyTorch's generator does.
    """

    nodes: Array
    features: scipy.sparse.csr_matrix
    links: scipy.sparse.csr_matrix
    keys: Array
    some_edges: Tensor
    seed: int | None = None

    def __repr__(self) -> str:
        return f"WholeGraph(nodes={len(self.nodes)} of {self.features.shape[0]}, channels={self.features.shape[1]})"

    def to(self, *target: Any, **options: Any) -> "WholeGraph":
        """Return itself: its matrices stay on the host, and each layer takes them to its own device."""
        return self


class GraphLoader(Loader):
    """Gives one `(graph, labels)` in each pass: a `WholeGraph`, and a tensor `[nodes of the part]`.

    Args:
        graph: From `spikeloom.read_graph(..., model="gsat")`, which keeps features sparse.
        part: `train`, `validation`, `test` or `all`.
    """

    def __init__(self, graph: Data, part: SplitPart = "train") -> None:
        graph = require_graph(graph)
        if not graph.whole.is_sparse:
            raise InputError('a GraphLoader takes a graph from read_graph(..., model="gsat")')
        super().__init__(graph, part, None, graph.settings.seed)
        self._built: dict[Source, WholeGraph] = {}

    def inputs(self, nodes: Array, epoch: int = 0) -> WholeGraph:
        if self.source not in self._built:
            self._built[self.source] = _whole_graph(self.source)
        seed = None
        if epoch:
            seed = int(np.random.default_rng([self.seed, epoch]).integers(2**62))
        return replace(self._built[self.source], nodes=nodes, seed=seed)

    def batches(self, epoch: int = 0) -> list[Array]:
        return [self.nodes]

    def arguments(self) -> dict[str, Any]:
        return {}

    def start_conversion(self) -> tuple[Builder, LoaderBatch]:
        return Builder(), LoaderBatch(NodeValues(FEATURES, self.graph.channels))


def _whole_graph(source: Source) -> WholeGraph:
    features = source.features.astype(np.float32)
    features.data /= np.repeat(scipy.sparse.linalg.norm(features, axis=1), np.diff(features.indptr))
    links = source.graph.links.astype(np.float32)
    edges = np.array(links.nonzero(), np.int64)
    edges = edges[:, edges[0] != edges[1]]
    some_edges = np.random.default_rng(0).permutation(edges, 1)[:, :_EDGES_FOR_A_QUANTILE]
    everyone = np.arange(len(source.graph.ids))
    return WholeGraph(everyone, features, links, source.graph.keys, torch.from_numpy(some_edges))
