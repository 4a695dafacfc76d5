"""The features that a run's settings give its graph: the user's own, computed ones, or both."""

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
from spikeloom.graphs.provenance import Provenance
from spikeloom.graphs.recipes import FeatureRecipe, RebuiltRecipe
from spikeloom.graphs.rolling.choice import KnownClasses, choose_additions, choose_recipe
from spikeloom.graphs.settings import REBUILT_FEATURES, ReadingSettings
from spikeloom.graphs.source import Source
from spikeloom.graphs.sparse_features import fit_sparse_scaling, scale_sparse
from spikeloom.graphs.store import TemporalGraph
from spikeloom.graphs.windows import Window

_CLIPPED_SHARE_WORTH_A_WARNING = 0.005
_MAX_CHANNELS_TO_ADD_TO = 256  # beyond, the probe is slow, and a copy for each snapshot large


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

    own = None
    scaling = None
    warnings: list[str] = []
    if dataset.features:
        unseen = examples.split.test if settings.splits_by_time else hidden
        tables = len(window.timeline) - window.first
        own, scaling = _own_features(dataset.features, tables, unseen, settings, warnings)
    recipe = _recipe(visible.first(window.past), coding, own, window, examples, settings)

    notes = []
    if history.values.shape[1] and not (recipe and recipe.reads_values):
        notes.append("the edges' weights and attributes are not used, as no chosen feature reads them")
        coding = EdgeCoding()
        history = replace(history, values=history.values[:, :0])
    operations = np.zeros(1)
    if own is not None:
        operations = operations + scaling_operations(own)[-window.steps :]
    file = None
    seen_tables = whole_tables = own
    if recipe:
        computed, file = recipe.tables(visible, window.first, spill if own is None else None)
        operations = _summed(operations, recipe.operations(visible, window.first), window.steps)
        seen_tables = whole_tables = _joined(own, computed, settings)
        if settings.inductive:
            computed = with_blank_rows(computed, len(dataset.ids))
            recipe.place_newcomers(history, computed)
            whole_tables = _joined(own, computed, settings)
        if whole_tables is not seen_tables or settings.sparse_features:
            file = None

    known_rows = KnownRows(np.sort(row_keys(rows.keys[rows.source], rows.keys[rows.target], dataset.time)))
    provenance = Provenance(
        history, window.timeline, coding, scaling, recipe, whole_tables, window.steps, window.past, known_rows
    )
    seen = Source(visible.last(window.steps), seen_tables) if settings.inductive else provenance.training_window()
    return Featured(provenance, seen, operations.tolist(), file, notes, warnings)


def _recipe(
    seen: EdgeHistory, coding: EdgeCoding, own: Any, window: Window, examples: Examples, settings: ReadingSettings
) -> FeatureRecipe | None:
    has_events = len(seen.counts) > 0  # hiding the test nodes may have left none to fit blocks to
    weights = examples.class_weights
    known = None if weights is None else KnownClasses(examples.labels, examples.split, weights)
    if own is not None:
        may_add = has_events and not settings.only_own_features and not settings.sparse_features
        if not (known and may_add) or own.shape[2] > _MAX_CHANNELS_TO_ADD_TO:
            return None
        recipe = choose_additions(seen, own[: window.steps][-1, known.probed], known)
    elif (settings.features or settings.default_features) in REBUILT_FEATURES or not has_events:
        return RebuiltRecipe.of(settings.features, settings.feature_size, settings.fading)
    else:
        recipe = choose_recipe(seen, coding, settings.feature_size, settings.fading, known)
    return replace(recipe, is_aligned=settings.align_features) if recipe else None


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


def _joined(own: Array | None, computed: Array, settings: ReadingSettings) -> Any:
    if settings.sparse_features:
        return scipy.sparse.csr_matrix(computed[0])
    if own is None:
        return computed
    both = allocate_features(len(computed), computed.shape[1], own.shape[2] + computed.shape[2])
    both[:, :, : own.shape[2]] = own
    both[:, :, own.shape[2] :] = computed
    return both


def _summed(for_own: Array, for_computed: list[float], steps: int) -> Array:
    """Add up the operations of each step. Earlier snapshots count towards the first, which builds on them."""
    total = np.array(for_computed[-steps:])
    total[0] += sum(for_computed[:-steps])
    total[-len(for_own) :] += for_own
    return total
