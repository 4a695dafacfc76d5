"""Adding events and nodes that arrived after training to a stored graph and its features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array, distinct
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.features import allocate_features, with_blank_rows
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.ids import positions
from spikeloom.graphs.inspection import LookAlikes
from spikeloom.graphs.known_rows import row_keys
from spikeloom.graphs.later_snapshots import extend_timeline
from spikeloom.graphs.own_features import in_trained_order, unused_columns, with_own_rows, write_own_rows
from spikeloom.graphs.probe import KnownClasses
from spikeloom.graphs.provenance import Provenance
from spikeloom.graphs.randomness import node_keys
from spikeloom.graphs.rolling.choice import with_fading_chosen_again
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.store import require_graph_memory
from spikeloom.graphs.stray_times import check_gaps


@dataclass(frozen=True)
class Extended:
    """A stored graph after a dataset was added to it.

    Attributes:
        nodes: The position of each of the dataset's nodes.
        later_events: The number of events after the last trained time.
        warnings: What was given and not used.
        new_rows: The keys of the rows that the run did not have.
        repeated: The number of rows that the run already had.
        renewed: The number of last snapshots whose features were computed.
    """

    provenance: Provenance
    nodes: Array
    later_events: int
    warnings: tuple[str, ...]
    new_rows: Array
    repeated: int = 0
    renewed: int = 0


def extend(stored: Provenance, dataset: Dataset, labels: Array, labelled: Array) -> Extended:
    """Add a dataset for prediction. Known nodes keep their features, and later events join the last snapshot.

    Where `labels` are an input, those of the `labelled` nodes spread to the dataset's others along the new edges too.
    """
    merged = _merged(stored, stored.timeline, dataset)
    history, nodes = merged.provenance.history, merged.nodes
    look_alikes = _look_alikes(stored, history, dataset)
    dataset, warnings = _with_trained_columns(stored, dataset, ())
    features, kept = _with_new_nodes(stored, history, dataset, nodes)
    if stored.labels and (history.counts.sum() > stored.history.counts.sum() or len(history.events.ids) > len(labels)):
        features, asked = with_blank_rows(features, len(history.events.ids)), distinct(nodes[~np.isin(nodes, labelled)])
        stored.labels.write(features, stored.labels.rows(history, labels, labelled, asked), asked, history)
    if dataset.features and len(kept):
        names = examples([dataset.ids[node] for node in kept[:10]])
        warnings.insert(
            0,
            f"{dataset.features.origin}: the rows of {counted(len(kept), 'known node')} are not used ({names}); "
            "known nodes keep the features that they were trained with",
        )
    return replace(merged, provenance=replace(merged.provenance, tables=features), warnings=(*look_alikes, *warnings))


def move_on(stored: Provenance, dataset: Dataset, known: KnownClasses | None, will_train: bool) -> Extended:
    """Add a dataset for an update. Later events become new snapshots, and the window moves on to them.

    With `known` classes, it is chosen again whether old events fade.
    """
    provenance = stored
    old = provenance.history
    _require_like_times(provenance.timeline, dataset)
    events_by_snapshot = np.bincount(old.events.step, old.counts, old.snapshots)
    gap_warnings = check_gaps(provenance.timeline, dataset, events_by_snapshot)
    timeline = extend_timeline(provenance.timeline, dataset, events_by_snapshot)
    merged = _merged(provenance, timeline, dataset)
    provenance, history, nodes = merged.provenance, merged.provenance.history, merged.nodes
    look_alikes = _look_alikes(stored, history, dataset)
    added = history.snapshots - old.snapshots
    dataset, warnings = _with_trained_columns(stored, dataset, (added, history.snapshots))
    so_far = history.first(old.snapshots)
    features, kept = _with_new_nodes(stored, so_far, dataset, nodes)
    renewed = added + int(so_far.counts.sum() > old.counts.sum())
    if provenance.recipe and renewed:
        recipe = provenance.recipe.moved_on(old, history)
        provenance = replace(provenance, recipe=with_fading_chosen_again(recipe, history, known) if known else recipe)

    if scipy.sparse.issparse(features) and stored.scaling:
        tables = (
            with_own_rows(features, stored.scaling, dataset.features, kept, nodes) if dataset.features else features
        )
    else:
        before = features.toarray()[None] if scipy.sparse.issparse(features) else features
        tables = _moved(before, added, len(history.events.ids))
        if stored.scaling and dataset.features:
            write_own_rows(tables[-max(added, 1) :], stored.scaling, dataset.features, kept, nodes)
        elif stored.scaling and added and not provenance.recipe and len(tables) > 1:
            warnings.append("the new snapshots repeat your features' last one; give theirs with --features FILE")
        if provenance.recipe and renewed:
            computed = provenance.recipe_columns
            following = provenance.recipe.later_tables(history, history.snapshots - renewed, before[-1, :, computed])
            if not will_train:
                provenance.recipe.steady(history, following, before[-1, :, computed])
            tables[-renewed:, :, computed] = following[-len(tables) :]
        if scipy.sparse.issparse(features):
            tables = scipy.sparse.csr_matrix(tables[0])
    return replace(
        merged,
        provenance=replace(provenance, tables=tables, known_rows=stored.known_rows.with_more(merged.new_rows)),
        warnings=(*look_alikes, *gap_warnings, *merged.warnings, *warnings),
        renewed=renewed,
    )


def _moved(tables: Array, added: int, nodes: int) -> Array:
    """Return a copy that begins `added` snapshots later, with room for `nodes`. The last table fills the new places."""
    moved = allocate_features(len(tables), nodes, tables.shape[2])
    for step in range(len(tables)):
        moved[step, : tables.shape[1]] = tables[min(step + added, len(tables) - 1)]
    return moved


def _merged(provenance: Provenance, timeline: Timeline, dataset: Dataset) -> Extended:
    """Add the dataset's new rows to the history, on that timeline. The features stay as they are."""
    known = provenance.history.events
    nodes = positions(known.ids, dataset.ids)
    is_new = nodes < 0
    nodes[is_new] = len(known.ids) + np.arange(is_new.sum())
    ids = known.ids + tuple(dataset.ids[node] for node in np.flatnonzero(is_new))
    require_graph_memory(len(ids), max(len(known.source), len(dataset.source)))
    _require_like_times(timeline, dataset)
    if "none" in (timeline.kind, dataset.time_kind):
        time = np.full(len(dataset.source), timeline.last)
        is_later = np.full(len(dataset.source), timeline.kind != "none")
    else:
        time = dataset.time
        is_later = dataset.time > provenance.timeline.last
    source = nodes[dataset.source]
    target = nodes[dataset.target]
    rows = replace(known, ids=ids, source=source, target=target, step=timeline.assign(time), snapshots=len(timeline))
    own_keys = node_keys(dataset.ids)
    keys = row_keys(own_keys[dataset.source], own_keys[dataset.target], time)
    is_new = is_later | ~provenance.known_rows.has(keys)
    warnings = []
    if (until := provenance.known_rows.unknown_until) is not None:
        is_doubtful = is_new & ~is_later & (time <= until) & provenance.history.has_ends(rows)
        is_new &= ~is_doubtful
        if is_doubtful.any():
            warnings.append(
                f"{counted(int(is_doubtful.sum()), 'row')} are taken for repeats, as their ends already meet in their "
                "snapshot and the run did not store their exact times; if they are new, train afresh"
            )
    history = provenance.history.joined_by(rows, provenance.coding.encode(dataset), is_new)
    merged = replace(provenance, history=history, timeline=timeline, past=history.snapshots)
    return Extended(merged, nodes, int(is_later.sum()), tuple(warnings), keys[is_new], int(np.sum(~is_new)))


def _look_alikes(stored: Provenance, history: EdgeHistory, dataset: Dataset) -> list[str]:
    known = stored.history.events.ids
    return LookAlikes.check(known, history.events.ids[len(known) :], dataset.origin)


def _require_like_times(timeline: Timeline, dataset: Dataset) -> None:
    if "none" not in (timeline.kind, dataset.time_kind) and timeline.kind != dataset.time_kind:
        raise InputError(
            f"{dataset.origin}: its times are {dataset.time_kind}s, but the run was trained on {timeline.kind}s"
        )


def _with_trained_columns(
    stored: Provenance, dataset: Dataset, more_steps: tuple[int, ...]
) -> tuple[Dataset, list[str]]:
    """Put the dataset's features in the run's order, and warn of what differs from the run's columns."""
    warnings = list(_weight_warnings(stored, dataset))
    if not stored.scaling or not dataset.features:
        return dataset, warnings
    warnings += unused_columns(dataset.features, stored.scaling)
    tables = 1 if stored.latest.is_sparse else len(stored.latest.features)
    steps = (tables,) if tables == 1 else (tables, len(stored.timeline) + stored.timeline.joined, *more_steps)
    return replace(dataset, features=in_trained_order(dataset.features, stored.scaling, steps)), warnings


def _weight_warnings(provenance: Provenance, dataset: Dataset) -> Iterator[str]:
    if provenance.coding.has_weights and dataset.weights is None and len(dataset.source):
        yield f"{dataset.origin}: has no weights, which the run was trained with; its edges get the usual one"


def _with_new_nodes(stored: Provenance, history: EdgeHistory, dataset: Dataset, nodes: Array) -> tuple[Any, Array]:
    """Return the features with rows for new nodes, and the dataset's nodes whose own rows were not needed.

    The features are copied only if they change.
    """
    recipe = stored.recipe
    features = stored.latest.features
    ids = history.events.ids
    known = len(stored.latest.ids)
    kept = nodes[:0]
    if stored.scaling and dataset.features:
        has_row = _has_own_row(stored, len(ids))[nodes]
        kept = np.flatnonzero(dataset.features.known & has_row)
        blank = np.flatnonzero(dataset.features.known & ~has_row)
        if len(blank) or len(ids) > known:
            features = with_own_rows(features, stored.scaling, dataset.features, blank, nodes)
    elif stored.scaling and len(ids) > known:
        raise InputError(
            f"{dataset.origin}: the run was trained on your own features, and {len(ids) - known:,} nodes are "
            f"new ({examples(ids[known:])}); give theirs with --features FILE"
        )
    if recipe is None or _are_all_placed(stored, history):
        return features, kept
    return with_newcomers_placed(stored, features, history, nodes[:0]), kept


def with_newcomers_placed(stored: Provenance, features: Any, history: EdgeHistory, renewed: Array) -> Any:
    """Return a copy of the features, with computed rows for the nodes that lack them and for the `renewed` ones."""
    assert stored.recipe
    is_sparse = scipy.sparse.issparse(features)
    tables = with_blank_rows(features.toarray()[None] if is_sparse else features, len(history.events.ids))
    tables[:, renewed, stored.recipe_columns] = 0
    stored.recipe.place_newcomers(history, tables[:, :, stored.recipe_columns])
    return scipy.sparse.csr_matrix(tables[0]) if is_sparse else tables


def _are_all_placed(stored: Provenance, history: EdgeHistory) -> bool:
    """Check that no node is new or comes earlier than it did, and that none was left without features."""
    first_step = history.events.first_step
    is_unchanged = np.array_equal(first_step, stored.history.events.first_step)
    return is_unchanged and bool(stored.latest.is_live[-1, first_step < history.snapshots].all())


def _has_own_row(stored: Provenance, nodes: int) -> Array:
    assert stored.scaling
    has_row = np.zeros(nodes, bool)
    if stored.scaling.channels == stored.latest.channels:
        has_row[: len(stored.latest.ids)] = stored.latest.is_live.any(0)
    else:
        has_row[: len(stored.latest.ids)] = stored.latest.features[:, :, : stored.scaling.channels].any((0, 2))
    return has_row
