"""Snapshots: a graph over time, whose examples are its nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.storage import StoredFile
from spikeloom.graphs.data import Data, Examples, Extension, StandIns, StoredData
from spikeloom.graphs.dataset import Dataset, Schema
from spikeloom.graphs.description import Description
from spikeloom.graphs.extension import extend
from spikeloom.graphs.feature_cost import scaling_operations
from spikeloom.graphs.feature_warnings import feature_warnings
from spikeloom.graphs.featuring import with_features
from spikeloom.graphs.graph_files import load_provenance, save_provenance
from spikeloom.graphs.inspection import describe, untrained_class_warnings
from spikeloom.graphs.kinds import node_columns
from spikeloom.graphs.later_data import read_like
from spikeloom.graphs.provenance import Provenance
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import COMPUTED_FEATURES, EVENT_OPTIONS, READING_OPTIONS, ReadingSettings
from spikeloom.graphs.source import Source
from spikeloom.graphs.stand_ins import stand_ins
from spikeloom.graphs.store import NEVER, require_graph_memory
from spikeloom.graphs.windows import plan_window


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Graph(Data):
    """A graph in snapshots, with features, labels and a split of its nodes.

    Attributes:
        training_source: What training may read. It is `whole` itself unless the split is inductive or by time.
        features_file: A file that already holds large features.
    """

    kind = "snapshots"
    noun = "node"
    options = READING_OPTIONS - EVENT_OPTIONS

    provenance: Provenance
    training_source: Source
    features_file: StoredFile | None = None

    def __repr__(self) -> str:
        return (
            f"Graph(nodes={len(self.ids)}, snapshots={self.snapshots}, "
            f"channels={self.channels}, classes={len(self.classes)})"
        )

    @property
    def whole(self) -> Source:
        return self.provenance.latest

    @property
    def seen(self) -> Source:
        return self.training_source

    @property
    def snapshots(self) -> int:
        return self.provenance.steps

    @classmethod
    def read(cls, source: Any, settings: ReadingSettings, schema: Schema | None = None, **objects: Any) -> Dataset:
        return read_dataset(source, settings, earlier=schema, **objects)

    @classmethod
    def describe(cls, dataset: Dataset, settings: ReadingSettings) -> dict[str, Any]:
        return describe(dataset, plan_window(dataset, settings).last_timeline)

    @classmethod
    def prepare(cls, dataset: Dataset, examples: Examples, settings: ReadingSettings, spill: Path | None) -> Self:
        require_graph_memory(len(dataset.ids), len(dataset.source))
        window = plan_window(dataset, settings)
        figures = describe(dataset, window.last_timeline, examples.are_classes)
        if not examples.are_classes:
            figures |= {"classes": 0, "class_sizes": {}}
        featured = with_features(dataset, window, examples, settings, spill)
        provenance = featured.provenance
        computed = (part.describe() for part in (provenance.recipe, provenance.labels) if part)
        figures["features"] = "; and ".join(filter(None, [figures["features"], *computed]))
        figures |= {"steps": provenance.steps, "label_input": provenance.labels is not None}
        figures["feature_ops_by_snapshot"] = featured.operations
        figures["timeline"] = window.last_timeline.to_json()
        warnings = figures.pop("warnings") + featured.warnings
        if not provenance.has_only_labels:
            tables = provenance.latest.features
            others = tables[:, :, : -provenance.labels.channels] if provenance.labels else tables
            warnings += feature_warnings(others, provenance.scaling)
        if examples.are_classes:
            warnings += untrained_class_warnings(examples.labels, examples.outputs, examples.split.train)
        return cls(
            labels=examples.labels,
            classes=examples.outputs,
            split=examples.split,
            schema=dataset.full_schema,
            notes=(*figures.pop("notes"), *featured.notes),
            warnings=tuple(warnings),
            description=cast(Description, figures),
            provenance=provenance,
            training_source=featured.seen,
            features_file=featured.file,
        )

    def save(self) -> StoredData:
        return save_provenance(self.provenance)._replace(features_file=self.features_file)

    def without_computed(self) -> StoredData:
        provenance, stored = self.provenance, self.stored()
        if not provenance.recipe and not provenance.labels:
            return stored
        own = provenance.tables[:, :, : provenance.scaling.channels] if provenance.scaling else ()
        return stored._replace(features={f"table {step}": table for step, table in enumerate(own)})

    @classmethod
    def load(cls, stored: StoredData, **fields: Any) -> Self:
        provenance = load_provenance(stored)
        seen = provenance.training_window()
        if fields["settings"].inductive:
            seen = provenance.source(provenance.latest.graph.without(fields["split"].test), provenance.tables)
        return cls(provenance=provenance, training_source=seen, **fields)

    def read_later(self, source: Any, options: Mapping[str, Any]) -> Dataset:
        if self.provenance.scaling is None:
            if options["features"] is not None and str(options["features"]) not in COMPUTED_FEATURES:
                raise InputError("the run was trained on computed features, so it cannot read yours")
            options = {**options, "features": "rolling"}
        coding = self.provenance.coding
        return read_like(source, options, self.settings, self.schema, bool(coding.attributes), coding.has_weights)

    def extend(self, dataset: Dataset) -> Extension:
        """Add the dataset's nodes and edges. Known nodes keep their features."""
        extended = extend(self.provenance, dataset, self.labels, self.split.known)
        source = extended.provenance.latest
        featureless = int(np.sum(~np.asarray(source.is_live.any(0))[extended.nodes]))
        warnings = [*dataset.warnings, *extended.warnings]
        if extended.later_events:
            warnings.append(
                f"{extended.later_events:,} events are later than the run's, or untimed; they join the last snapshot. "
                "`spikeloom update` would give them snapshots of their own"
            )
        if featureless:
            reached = "labelled" if self.provenance.has_only_labels else "trained"
            cause = "have no features" if self.provenance.scaling else f"are not connected to any {reached} node"
            warnings.append(f"{featureless:,} nodes {cause}, so their classes say little")
        counts = {
            "new_nodes": len(source.ids) - len(self.ids),
            "later_events": extended.later_events,
            "featureless_nodes": featureless,
        }
        data = replace(self, provenance=extended.provenance)
        return Extension(data, extended.nodes, counts, dataset.notes, warnings, data._stand_ins(extended.nodes))

    def _stand_ins(self, nodes: Array) -> StandIns | None:
        """Find stand-ins for those of the nodes that had no edge in training."""
        is_new = ~np.isin(nodes, np.flatnonzero(self.seen.graph.first_step != NEVER))
        is_new &= self.whole.graph.first_step[nodes] != NEVER
        if not is_new.any() or not self.decision_rule.get("calibrates_newcomers"):
            return None
        return StandIns(*stand_ins(self.provenance, self.labels, self.split, nodes[is_new]), is_new)

    def feature_operations(self) -> list[float]:
        if (recorded := self.description["feature_ops_by_snapshot"]) is not None:
            return recorded
        recipe = self.provenance.recipe
        return recipe.operations(self.provenance.history, 0) if recipe else scaling_operations(self.provenance.tables)

    def id_columns(self, ids: Sequence[str]) -> dict[str, list[str]]:
        return node_columns(ids, self.schema.kinds)
