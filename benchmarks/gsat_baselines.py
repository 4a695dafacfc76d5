"""GCN, GAT, top-k GAT and DropEdge from PyTorch Geometric.

Each gets what GSAT gets: its features, 64 hidden channels, its optimiser, its running average, its stopping rule
and its pruning.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout, elu
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import dropout_edge, to_torch_csr_tensor

from spikeloom.graphs.graph import SplitPart
from spikeloom.nn import GraphLoader
from spikeloom.training.layers.sparse_product import drop_entries
from spikeloom.training.loop import Assignment, TrainingLoop
from spikeloom.training.models.gsat.trainer import AVERAGE_KEPT, GsatTrainer, prune_with_average
from spikeloom.training.settings import Settings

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


class BaselineTrainer(TrainingLoop):
    validates_every = GsatTrainer.validates_every
    prunes = True

    def __init__(self, name: str, settings: Settings, assignment: Assignment, sparse_input: bool = True) -> None:
        torch.manual_seed(settings.seed)
        whole, _ = next(iter(GraphLoader(assignment.graph)))
        self.features = whole.features
        self.sparse_input = sparse_input
        edges = np.array(whole.links.nonzero(), np.int64)
        self.edges = torch.from_numpy(edges[:, edges[0] != edges[1]])
        self.model = Baseline(name, self.features.shape[1], len(assignment.graph.classes))
        self.average = AveragedModel(self.model, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_KEPT)).eval()
        optimiser = torch.optim.Adam(
            self.model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        state = torch.nn.ModuleDict({"model": self.model, "average": self.average})
        super().__init__(settings, assignment, state, optimiser)

    def train_epoch(self, epoch: int) -> float:
        share, nodes = self.settings.dropout, self.graph.split.train
        logits = self.model(self._input(share, epoch + (self.settings.seed << 32)), self.edges, share)
        loss = cross_entropy(logits[nodes], torch.from_numpy(self.graph.labels[nodes]).long())
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.average.update_parameters(self.model)
        share = self.pruned_share(epoch / self.settings.epochs)
        for name in "first.lin.weight", "last.lin.weight":
            prune_with_average(self.model.get_parameter(name), self.average.module.get_parameter(name), share)
        return loss.item()

    @torch.no_grad()
    def float_logits(self, part: SplitPart) -> np.ndarray:
        return self.average(self._input(0, 0), self.edges, 0)[self.graph.nodes(part)].numpy()

    def _input(self, share: float, seed: int) -> Tensor:
        kept = drop_entries(self.features, share, seed)
        if not self.sparse_input:
            return torch.from_numpy(kept.toarray())
        return torch.sparse_csr_tensor(kept.indptr, kept.indices, kept.data, kept.shape, check_invariants=False)
