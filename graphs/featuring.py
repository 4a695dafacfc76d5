"""The features that a run's settings give its graph: the user's own, computed ones, or both."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.storage import StoredFile
from spikeloom.graphs.data import Examples
from spikeloom.graphs.dataset import Dataset, NodeFeatures
from spikeloom.graphs.edge_coding import EdgeCoding
from spikeloom.graphs.feature_choice import choose_features
from spikeloom.graphs.feature_cost import scaling_operations
from spikeloom.graphs.features import (
    FeatureScaling,
    allocate_features,
    fit_scaling,
    fit_snapshot_scaling,
    with_blank_rows,
)
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.known_rows import KnownRows, row_keys
from spikeloom.graphs.label_block import LabelBlock
from spikeloom.graphs.probe import KnownClasses
from spikeloom.graphs.provenance import Provenance
from spikeloom.graphs.settings import ReadingSettings
from spikeloom.graphs.source import Source
from spikeloom.graphs.sparse_features import fit_sparse_scaling, scale_sparse
from spikeloom.graphs.store import TemporalGraph
from spikeloom.graphs.windows import Window

_CLIPPED_SHARE_WORTH_A_WARNING = 0.005


class Featured(NamedTuple):
    """A graph's features. `seen` is what training may read, and `operations` is their cost per node and snapshot."""

    provenance: Provenance
    seen: Source
    operations: list[float]
    file: StoredFile | None
    notes: list[str]
    warnings: list[str]


def with_features(
    dataset: Dataset, window: Window, examples: Examples, settings: ReadingSettings, spill: Path | None
) -> Featured:
    """Scale or compute the features. Whatever is fitted or chosen here sees only what training may read."""
    step = window.timeline.assign(dataset.time)
    coding = EdgeCoding.fit(dataset, step < window.past)
    rules = len(window.timeline), settings.window, settings.directed
    rows = TemporalGraph(dataset.ids, dataset.source, dataset.target, step, *rules)
    history = EdgeHistory.of_rows(rows, coding.encode(dataset))
    hidden = examples.split.test if settings.inductive else examples.split.test[:0]
    visible = history.without(hidden)
    seen = visible.first(window.past)
    weights = examples.class_weights
    known = None if weights is None else KnownClasses(examples.labels, examples.split, weights, settings.splits_by_time)

    own = None
    scaling = None
    warnings: list[str] = []
    if dataset.features:
        unseen = examples.split.test if settings.splits_by_time else hidden
        tables = len(window.timeline) - window.first
        own, scaling = _own_features(dataset.features, tables, unseen, settings, warnings)
    recipe, labels, past = choose_features(seen, coding, own, window.steps, known, settings)
    notes = []
    if past.steps < window.steps:
        notes.append(
            f"the network steps through the last {past.steps} of {window.steps} snapshots, the first of which takes in "
            "all earlier events, as the labelled nodes show no use for more; --recent-snapshots all keeps every step"
        )
    if labels:
        notes.append("the training and validation nodes' labels are an input too; --label-input none turns that off")
    if labels and not recipe and own is None:
        notes.append("no other feature adds to them, so SpikeNet samples no tree, and has one layer for the node alone")
    if past.is_cut_short:
        warnings.append("the order of early events may tell the classes, and is lost; try --recent-snapshots all")
    window = window._replace(steps=past.steps)

    if history.values.shape[1] and not (recipe and recipe.reads_values):
        notes.append("the edges' weights and attributes are not used, as no chosen feature reads them")
        coding = EdgeCoding()
        history = replace(history, values=history.values[:, :0])
    operations = np.zeros(1)
    if own is not None:
        operations = operations + scaling_operations(own)[-window.steps :]
    computed: Any = None
    file = None
    if recipe:
        computed, file = recipe.tables(visible, window.first, spill if own is None else None)
        operations = _summed(operations, recipe.operations(visible, window.first), window.steps)
    seen_tables = whole_tables = _joined(own, computed, labels, len(dataset.ids), settings)
    if recipe and settings.inductive:
        placed = with_blank_rows(computed, len(dataset.ids))
        recipe.place_newcomers(history, placed)
        whole_tables = _joined(own, placed, labels, len(dataset.ids), settings)
    if labels and known:
        is_unseen = history.events.first_step >= window.past
        is_unseen[hidden] = True
        earlier, later = np.flatnonzero(~is_unseen), np.flatnonzero(is_unseen)
        labels.write(whole_tables, labels.rows(seen, known.labels, known.nodes, earlier), earlier, visible)
        labels.write(whole_tables, labels.rows(history, known.labels, known.nodes, later), later, history)
        if seen_tables is not whole_tables:
            seen_tables[:, :, -labels.channels :] = whole_tables[:, :, -labels.channels :]
        operations[-1] += labels.operations(history)

    known_rows = KnownRows(np.sort(row_keys(rows.keys[rows.source], rows.keys[rows.target], dataset.time)))
    provenance = Provenance(
        history=history,
        timeline=window.timeline,
        coding=coding,
        scaling=scaling,
        recipe=recipe,
        labels=labels,
        tables=whole_tables,
        steps=window.steps,
        steps_count_alike=past.count_alike,
        past=window.past,
        known_rows=known_rows,
    )
    source = provenance.training_window()
    if settings.inductive:
        source = provenance.source(visible.last(window.steps), seen_tables)
    file = file if whole_tables is computed else None
    return Featured(provenance, source, operations.tolist(), file, notes, warnings)


def _own_features(
    given: NodeFeatures, tables: int, unseen: Array, settings: ReadingSettings, warnings: list[str]
) -> tuple[Any, FeatureScaling]:
    visible = ~np.isin(np.arange(len(given.known)), unseen)
    if settings.sparse_features:
        scaling = fit_sparse_scaling(given, visible)
        features, clipped = scale_sparse(scaling, given)
    else:
        dense = given.dense().last(tables)
        by_snapshot = settings.scale_by_snapshot and dense.is_npy
        scaling = fit_snapshot_scaling(dense, visible) if by_snapshot else fit_scaling(dense, visible)
        features, clipped = scaling.apply(dense)
    if clipped > _CLIPPED_SHARE_WORTH_A_WARNING:
        warnings.append(
            f"{clipped:.1%} of the feature values lie beyond four standard deviations and were clipped; "
            "take logarithms of heavy-tailed columns"
        )
    return features, scaling


def _joined(own: Any, computed: Array | None, labels: LabelBlock | None, nodes: int, settings: ReadingSettings) -> Any:
    """Put the features side by side, with room for the labels after them."""
    parts = [part for part in (own, computed) if part is not None]
    if settings.sparse_features and computed is not None:
        return scipy.sparse.csr_matrix(computed[0])
    if len(parts) == 1 and not labels:
        return parts[0]
    starts = list(itertools.accumulate((part.shape[2] for part in parts), initial=0))
    tables = allocate_features(max(map(len, parts), default=1), nodes, starts[-1] + (labels.channels if labels else 0))
    for part, (first, last) in zip(parts, itertools.pairwise(starts), strict=True):
        tables[:, :, first:last] = part
    return tables


def _summed(for_own: Array, for_computed: list[float], steps: int) -> Array:
    """Add up the operations of each step. Earlier snapshots count towards the first, which builds on them."""
    total = np.array(for_computed[-steps:])
    total[0] += sum(for_computed[:-steps])
    total[-len(for_own) :] += for_own
    return total
