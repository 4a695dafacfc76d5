"""A graph that is ready to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.storage import StoredFile
from spikeloom.graphs.dataset import UNLABELLED, Conventions
from spikeloom.graphs.features import FeatureScaling
from spikeloom.graphs.lineage import Lineage
from spikeloom.graphs.source import Source
from spikeloom.graphs.splits import Split

SplitPart = Literal["train", "validation", "test", "all"]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Events in snapshots, features, labels and a split. A node is its position in `ids`.

    Attributes:
        labels: Each node's position in `classes`, or -1 if it has none. Another task has its own targets here.
        classes: The name of each of a model's outputs.
        split: The nodes for `train`, `validation` and `test`.
        whole: All events and features. This and the attributes below are not public.
        seen: What training may read. It is `whole` itself unless the split is inductive or by time.
        record: What a run stores of how it was read: `settings`, `data`, `timeline`, `date_order` and `conventions`.
        scaling: None unless the features are the user's own.
        lessons: With a teacher, the class to learn for each node, or -1.
        features_file: A file that already holds large features.
        lineage: What the snapshots and the features were made from. A stream and plain samples have none.
    """

    labels: Array
    classes: tuple[str, ...]
    split: Split
    whole: Source
    seen: Source
    record: dict[str, Any]
    scaling: FeatureScaling | None = None
    lessons: Array | None = None
    features_file: StoredFile | None = None
    lineage: Lineage | None = None

    def __repr__(self) -> str:
        return (
            f"Graph(nodes={len(self.ids)}, snapshots={self.snapshots}, "
            f"channels={self.channels}, classes={len(self.classes)})"
        )

    @property
    def ids(self) -> Sequence[str]:
        return self.whole.ids

    @property
    def snapshots(self) -> int:
        return self.whole.graph.snapshots

    @property
    def channels(self) -> int:
        """The number of features that a node has."""
        return self.whole.channels

    @property
    def conventions(self) -> Conventions:
        return Conventions.from_json(self.record.get("conventions"))

    def require_lineage(self) -> Lineage:
        assert self.lineage
        return self.lineage

    def nodes(self, part: SplitPart) -> Array:
        """With a teacher, `train` has every node that it has a lesson for."""
        if part not in get_args(SplitPart):
            raise InputError(f"part = {part!r}: choose {', '.join(get_args(SplitPart))}")
        if part == "all":
            return np.arange(len(self.ids))
        if part == "train" and self.lessons is not None:
            return np.flatnonzero(self.lessons != UNLABELLED)
        nodes: Array = getattr(self.split, part)
        return nodes

    def positions(self, ids: Sequence[object]) -> Array:
        """The nodes that have these ids."""
        for name in ids:
            if str(name) not in self._positions:
                raise InputError(f"the graph has no node {name!r}")
        return np.array([self._positions[str(name)] for name in ids], np.int64)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.ids)}
