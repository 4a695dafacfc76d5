"""GCN, GAT, top-k GAT and DropEdge from PyTorch Geometric.

Each gets what GSAT gets: its features, 64 hidden channels, its optimiser, its running average, its stopping rule
and its pruning.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout, elu
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import dropout_edge, to_torch_csr_tensor

from spikeloom.graphs.graph import Graph
from spikeloom.nn import GraphLoader
from spikeloom.tasks.task import Task
from spikeloom.training.layers.sparse_product import drop_entries
from spikeloom.training.learner import Learner
from spikeloom.training.loaders.whole_graph import WholeGraph
from spikeloom.training.models.gsat.learner import AVERAGE_KEPT, GsatLearner, prune_with_average
from spikeloom.training.settings import Settings
from spikeloom.training.trainer import Trainer

BASELINES = "gcn", "gat", "top-k gat", "dropedge"
TOP_K, ATTENTION_DROPOUT, DROPPED_EDGES = 5, 0.6, 0.3


class Baseline(torch.nn.Module):
    def __init__(self, name: str, in_channels: int, classes: int) -> None:
        super().__init__()
        self.name = name
        if "gat" in name:
            layers = (
                GATConv(in_channels, 8, 8, dropout=ATTENTION_DROPOUT),
                GATConv(64, classes, dropout=ATTENTION_DROPOUT),
            )
        else:
            layers = GCNConv(in_channels, 64), GCNConv(64, classes)
        self.first, self.last = layers

    def forward(self, x: Tensor, edges: Tensor, share: float) -> Tensor:
        if self.name == "dropedge":
            edges = dropout_edge(edges, DROPPED_EDGES, force_undirected=True, training=self.training)[0]
        if "gat" not in self.name:
            edges = to_torch_csr_tensor(edges, size=len(x))
        hidden = self.first(x, self._strongest(self.first, x, edges))
        hidden = dropout(elu(hidden) if "gat" in self.name else hidden.relu(), share, self.training)
        return self.last(hidden, self._strongest(self.last, hidden, edges))

    @torch.no_grad()
    def _strongest(self, layer: GATConv, x: Tensor, edges: Tensor) -> Tensor:
        """Among one node's neighbours, GAT's scores rank as the neighbours' own terms do. Heads are summed."""
        if self.name != "top-k gat":
            return edges
        rank = (layer.lin(x) @ layer.att_src.flatten()).argsort(descending=True).argsort()
        edges = edges[:, np.argsort((edges[1] * len(x) + rank[edges[0]]).numpy())]
        return edges[
            :, torch.arange(edges.shape[1]) - torch.searchsorted(edges[1].contiguous(), edges[1].contiguous()) < TOP_K
        ]


def baseline_trainer(name: str, settings: Settings, graph: Graph, sparse_input: bool = True) -> Trainer:
    return Trainer(settings, graph, build=partial(BaselineLearner, name, sparse_input))


class BaselineLearner(Learner):
    """A baseline with GSAT's optimiser, running average and pruning."""

    converts = False
    validates_every = GsatLearner.validates_every
    schedule = "constant"

    def __init__(self, name: str, sparse_input: bool, settings: Settings, graph: Graph) -> None:
        loader = GraphLoader(graph)
        whole = loader.inputs(loader.nodes)
        self.features = whole.features
        self.sparse_input = sparse_input
        edges = np.array(whole.links.nonzero(), np.int64)
        self.edges = torch.from_numpy(edges[:, edges[0] != edges[1]])
        super().__init__(Baseline(name, self.features.shape[1], len(graph.classes)), loader, settings)
        self.average = AveragedModel(self.model, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_KEPT)).eval()
        self.state = torch.nn.ModuleDict({"model": self.model, "average": self.average})

    def new_optimiser(self) -> torch.optim.Optimizer:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        return torch.optim.Adam(self.model.parameters(), rate, weight_decay=decay, fused=True)

    def loss(self, task: Task, inputs: WholeGraph, targets: Tensor, seed: int) -> Tensor:
        torch.default_generator.manual_seed(seed)
        share = self.settings.dropout
        return cross_entropy(self.model(self._input(share, inputs.seed), self.edges, share)[inputs.nodes], targets)

    def after_step(self) -> None:
        self.average.update_parameters(self.model)

    def prune(self, share: float) -> None:
        for name in "first.lin.weight", "last.lin.weight":
            prune_with_average(self.model.get_parameter(name), self.average.module.get_parameter(name), share)

    @torch.no_grad()
    def float_logits(self, loader: GraphLoader, examples: np.ndarray) -> np.ndarray:
        return self.average(self._input(0, 0), self.edges, 0)[examples].numpy()

    def _input(self, share: float, seed: int) -> Tensor:
        kept = drop_entries(self.features, share, seed)
        if not self.sparse_input:
            return torch.from_numpy(kept.toarray())
        return torch.sparse_csr_tensor(kept.indptr, kept.indices, kept.data, kept.shape, check_invariants=False)
