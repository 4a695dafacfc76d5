"""Batches of sampled trees."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.builder import Builder
from spikeloom.conversion.proxies import LoaderBatch
from spikeloom.conversion.stages.trees import TreeGather
from spikeloom.graphs.data import Data, SplitPart
from spikeloom.graphs.features import FEATURE_UNIT
from spikeloom.graphs.source import Source
from spikeloom.training.loaders.device_sampler import DeviceSampler
from spikeloom.training.loaders.loader import Loader, require_graph
from spikeloom.training.loaders.settings import SamplerKind, TreeSettings

_BATCH_SIZE = 256
_HISTORY_SHARE = 0.5
_MIN_BATCHES = 8  # or a small graph would get too few optimiser steps
_ON_DEVICES: weakref.WeakKeyDictionary[Source, dict[torch.device, DeviceSampler]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Trees:
    """A batch of nodes, each with a tree of sampled neighbours at every step. A place in a tree is a *slot*.

    Attributes:
        nodes: The roots, as positions in `graph.ids`.
    """

    nodes: Array
    source: Source
    gather: TreeGather
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (it is immutable)
    dtype: torch.dtype = torch.float32

    def __repr__(self) -> str:
        return f"Trees(nodes={len(self)}, steps={self.gather.steps}, fanouts={self.fanouts}, device='{self.device}')"

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def fanouts(self) -> tuple[int, ...]:
        """The children of a slot, at each hop."""
        return self.gather.fanouts

    @cached_property
    def features(self) -> Tensor:
        """The features `[steps, batch, slots, channels]` of the root and then each hop, gathered when first read."""
        stored = self.source.slot_features
        snapshots = np.minimum(np.arange(self.gather.steps), len(stored) - 1)[:, None, None]
        if self.device.type == "cpu":
            slots = np.ascontiguousarray(self.gather.rows(self.source, self.nodes))
            integers = torch.from_numpy(stored[snapshots, slots])
        else:
            samplers = _ON_DEVICES.setdefault(self.source, {})
            if self.device not in samplers:
                samplers[self.device] = DeviceSampler(self.source, self.device)
            sampler = samplers[self.device]
            rows = self.source.slot_rows(sampler.sample(self.gather, self.nodes))
            integers = sampler.features[torch.from_numpy(snapshots), rows]
        return integers.to(self.dtype).div_(FEATURE_UNIT)

    @property
    def has_arrived(self) -> Tensor:
        """Whether the root has had an edge or features yet, `[steps, batch]`. Until then its tree is all zero."""
        return torch.from_numpy(np.arange(self.gather.steps)[:, None] >= self.source.arrival[self.nodes]).to(
            self.device
        )

    def to(self, *target: Any, **options: Any) -> "Trees":
        """Move it as a tensor moves. The first batch on a device copies the graph there, for sampling."""
        moved = torch.empty(0, device=self.device, dtype=self.dtype).to(*target, **options)
        return replace(self, device=moved.device, dtype=moved.dtype)


class TreeLoader(Loader):
    """Gives `(trees, labels)`: a `Trees`, and a tensor `[batch]`. A node's tree does not depend on its batch.

    Args:
        graph: From `spikeloom.read_graph`.
        part: `train`, `validation`, `test` or `all`. Training nodes are shuffled and sampled anew in each pass.
        fanouts: The neighbours that are sampled at each hop. Each `TreeConv` uses up one hop. With none, a
            tree is just its node.
        batch_size: The most nodes in a batch. Default: 256, or an eighth of the training nodes if that is fewer.
        history_share: The share of neighbours from the graph so far. The rest come from the step's new edges.
        sampler: `uniform`, or `walk` for the nodes that a random walk visits.
        steps: For a graph of one snapshot, how often it is sampled; by default 8. Others take a step a snapshot.
        seed: Decides the trees and the order. Default: the graph's.
    """

    def __init__(
        self,
        graph: Data,
        part: SplitPart = "train",
        *,
        fanouts: Sequence[int] = (5, 2),
        batch_size: int | None = None,
        history_share: float | None = _HISTORY_SHARE,
        sampler: SamplerKind = "uniform",
        steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        options: dict[str, Any] = {"batch_size": batch_size, "history_share": history_share, "sampler": sampler}
        options |= {} if fanouts in ((), []) else {"fanouts": fanouts}
        settings = TreeSettings.parse(options if steps is None else options | {"static_steps": steps})
        graph = require_graph(graph)
        if graph.whole.is_sparse:
            raise InputError("this graph was read for a model that takes it whole; use a GraphLoader")
        if graph.snapshots > 1 and steps not in (None, graph.snapshots):
            raise InputError(f"steps = {steps}: this graph takes one step for each of its {graph.snapshots} snapshots")
        if seed is None:
            seed = graph.settings.seed
        usual_size = min(_BATCH_SIZE, math.ceil(len(graph.part("train")) / _MIN_BATCHES))
        super().__init__(graph, part, settings.batch_size or usual_size, seed)
        self.fanouts = settings.fanouts if "fanouts" in options else ()
        self.steps = graph.snapshots if graph.snapshots > 1 else settings.static_steps
        old_share = _HISTORY_SHARE if settings.history_share is None else settings.history_share
        sampling = old_share, settings.sampler == "walk", seed
        self._gather = TreeGather(self.steps, self.fanouts, *sampling, is_node=not self.fanouts)

    def inputs(self, nodes: Array, epoch: int = 0) -> Trees:
        return Trees(nodes, self.source, replace(self._gather, seed=self.seed + (epoch << 32)))

    def arguments(self) -> dict[str, Any]:
        return {
            "fanouts": self.fanouts,
            "batch_size": self.batch_size,
            "history_share": self._gather.history_share,
            "sampler": "walk" if self._gather.walk else "uniform",
            "steps": self.steps,
            "seed": self.seed,
        }

    def start_conversion(self) -> tuple[Builder, LoaderBatch]:
        builder = Builder(self._gather)
        return builder, LoaderBatch(builder.features(self.graph.channels, FEATURE_UNIT), self.fanouts)
