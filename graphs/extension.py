"""Adding events and nodes that arrived after training to a stored graph and its features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.features import allocate_features, with_blank_rows
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.known_rows import row_keys
from spikeloom.graphs.later_snapshots import extend_timeline
from spikeloom.graphs.lineage import Lineage
from spikeloom.graphs.own_features import in_trained_order, unused_columns, with_own_rows, write_own_rows
from spikeloom.graphs.randomness import node_keys
from spikeloom.graphs.readers.table import counted, examples, positions
from spikeloom.graphs.rolling.choice import KnownClasses, with_fading_chosen_again
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.store import require_graph_memory
from spikeloom.graphs.stray_times import check_gaps


@dataclass(frozen=True)
class Extended:
    """`nodes` gives the position of each of the dataset's nodes. `later_events` came after the last trained time.

    `warnings` name what was given and not used. `repeated` counts the rows that the run already had, and `renewed`
    the last snapshots whose features were computed.
    """

    lineage: Lineage
    nodes: Array
    later_events: int
    warnings: tuple[str, ...]
    repeated: int = 0
    renewed: int = 0


def extend(graph: Graph, dataset: Dataset) -> Extended:
    """Known nodes keep their features. Later events, and events with no time, join the last snapshot."""
    lineage = graph.require_lineage()
    merged = _merged(lineage, lineage.timeline, dataset)
    history, nodes = merged.lineage.history, merged.nodes
    dataset, warnings = _with_trained_columns(graph, dataset, ())
    features, kept = _with_new_nodes(graph, history, dataset, nodes)
    if dataset.features and len(kept):
        names = examples([dataset.ids[node] for node in kept[:10]])
        warnings.insert(
            0,
            f"{dataset.features.origin}: the rows of {counted(len(kept), 'known node')} are not used ({names}); "
            "known nodes keep the features that they were trained with",
        )
    return replace(merged, lineage=replace(merged.lineage, tables=features), warnings=tuple(warnings))


def move_on(graph: Graph, dataset: Dataset, known: KnownClasses | None, will_train: bool) -> Extended:
    """Later events become new snapshots, the window moves on to them, and their features follow from the last.

    With `known` classes, it is chosen again whether old events fade.
    """
    lineage = graph.require_lineage()
    old = lineage.history
    _require_like_times(lineage.timeline, dataset)
    events_by_snapshot = np.bincount(old.events.step, old.counts, old.snapshots)
    gap_warnings = check_gaps(lineage.timeline, dataset, events_by_snapshot)
    timeline = extend_timeline(lineage.timeline, dataset, events_by_snapshot)
    merged = _merged(lineage, timeline, dataset)
    lineage, history, nodes = merged.lineage, merged.lineage.history, merged.nodes
    added = history.snapshots - old.snapshots
    dataset, warnings = _with_trained_columns(graph, dataset, (added, history.snapshots))
    so_far = history.first(old.snapshots)
    features, kept = _with_new_nodes(graph, so_far, dataset, nodes)
    renewed = added + int(so_far.counts.sum() > old.counts.sum())
    if lineage.recipe and renewed:
        recipe = lineage.recipe.moved_on(old, history)
        lineage = replace(lineage, recipe=with_fading_chosen_again(recipe, history, known) if known else recipe)

    if scipy.sparse.issparse(features) and graph.scaling:
        tables = with_own_rows(features, graph.scaling, dataset.features, kept, nodes) if dataset.features else features
    else:
        before = features.toarray()[None] if scipy.sparse.issparse(features) else features
        tables = _moved(before, added)
        if graph.scaling and dataset.features:
            write_own_rows(tables[-max(added, 1) :], graph.scaling, dataset.features, kept, nodes)
        elif graph.scaling and added and not lineage.recipe and len(tables) > 1:
            warnings.append("the new snapshots repeat your features' last one; give theirs with --features FILE")
        if lineage.recipe and renewed:
            computed = slice(-lineage.recipe.channels, None)
            following = lineage.recipe.later_tables(history, history.snapshots - renewed, before[-1, :, computed])
            if not will_train:
                lineage.recipe.steady(history, following, before[-1, :, computed])
            tables[-renewed:, :, computed] = following[-len(tables) :]
        if scipy.sparse.issparse(features):
            tables = scipy.sparse.csr_matrix(tables[0])
    return replace(
        merged,
        lineage=replace(lineage, tables=tables),
        warnings=(*gap_warnings, *merged.warnings, *warnings),
        renewed=renewed,
    )


def _moved(tables: Array, added: int) -> Array:
    """A copy that begins so many snapshots later. The last table stands in for those that are to come."""
    moved = allocate_features(*tables.shape)
    for step in range(len(tables)):
        moved[step] = tables[min(step + added, len(tables) - 1)]
    return moved


def _merged(lineage: Lineage, timeline: Timeline, dataset: Dataset) -> Extended:
    """Add the dataset's new rows to the history, on that timeline. The features stay as they are."""
    known = lineage.history.events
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
        is_later = dataset.time > lineage.timeline.last
    source = nodes[dataset.source]
    target = nodes[dataset.target]
    rows = replace(known, ids=ids, source=source, target=target, step=timeline.assign(time), snapshots=len(timeline))
    own_keys = node_keys(dataset.ids)
    keys = row_keys(own_keys[dataset.source], own_keys[dataset.target], time)
    is_new = is_later | ~lineage.known_rows.has(keys)
    warnings = []
    if (until := lineage.known_rows.unknown_until) is not None:
        is_doubtful = is_new & ~is_later & (time <= until) & lineage.history.has_ends(rows)
        is_new &= ~is_doubtful
        if is_doubtful.any():
            warnings.append(
                f"{counted(int(is_doubtful.sum()), 'row')} are taken for repeats, as their ends already meet in their "
                "snapshot and a run from before format version 6 has no exact times; if they are new, train afresh"
            )
    history = lineage.history.joined_by(rows, lineage.coding.encode(dataset), is_new)
    known_rows = lineage.known_rows.with_more(keys[is_new])
    merged = replace(lineage, history=history, timeline=timeline, past=history.snapshots, known_rows=known_rows)
    return Extended(merged, nodes, int(is_later.sum()), tuple(warnings), int(np.sum(~is_new)))


def _require_like_times(timeline: Timeline, dataset: Dataset) -> None:
    if "none" not in (timeline.kind, dataset.time_kind) and timeline.kind != dataset.time_kind:
        raise InputError(
            f"{dataset.origin}: its times are {dataset.time_kind}s, but the run was trained on {timeline.kind}s"
        )


def _with_trained_columns(graph: Graph, dataset: Dataset, more_steps: tuple[int, ...]) -> tuple[Dataset, list[str]]:
    """The dataset with its features in the run's order, and what differs from the run's columns."""
    lineage = graph.require_lineage()
    warnings = list(_weight_warnings(lineage, dataset))
    if not graph.scaling or not dataset.features:
        return dataset, warnings
    warnings += unused_columns(dataset.features, graph.scaling)
    tables = 1 if graph.whole.is_sparse else len(graph.whole.features)
    steps = (tables,) if tables == 1 else (tables, len(lineage.timeline) + lineage.timeline.joined, *more_steps)
    return replace(dataset, features=in_trained_order(dataset.features, graph.scaling, steps)), warnings


def _weight_warnings(lineage: Lineage, dataset: Dataset) -> Iterator[str]:
    if lineage.coding.has_weights and dataset.weights is None:
        yield f"{dataset.origin}: has no weights, which the run was trained with; its edges get the usual one"


def _with_new_nodes(graph: Graph, history: EdgeHistory, dataset: Dataset, nodes: Array) -> tuple[Any, Array]:
    """The run's features with rows for nodes that lack them, and the dataset's nodes whose own rows were not needed.

    The features are copied only if they change.
    """
    recipe = graph.require_lineage().recipe
    features = graph.whole.features
    ids = history.events.ids
    kept = nodes[:0]
    if graph.scaling and dataset.features:
        has_row = _has_own_row(graph, len(ids))[nodes]
        kept = np.flatnonzero(dataset.features.known & has_row)
        blank = np.flatnonzero(dataset.features.known & ~has_row)
        if len(blank) or len(ids) > len(graph.ids):
            features = with_own_rows(features, graph.scaling, dataset.features, blank, nodes)
    elif graph.scaling and len(ids) > len(graph.ids):
        raise InputError(
            f"{dataset.origin}: the run was trained on your own features, and {len(ids) - len(graph.ids):,} nodes are "
            f"new ({examples(ids[len(graph.ids) :])}); give theirs with --features FILE"
        )
    if recipe is None or _are_all_placed(graph, history):
        return features, kept
    tables = with_blank_rows(features.toarray()[None] if graph.whole.is_sparse else features, len(ids))
    recipe.place_newcomers(history, tables[:, :, -recipe.channels :])
    return scipy.sparse.csr_matrix(tables[0]) if graph.whole.is_sparse else tables, kept


def _are_all_placed(graph: Graph, history: EdgeHistory) -> bool:
    """No node is new or comes earlier than it did, and none was left without features."""
    first_step = history.events.first_step
    is_unchanged = np.array_equal(first_step, graph.require_lineage().history.events.first_step)
    return is_unchanged and bool(graph.whole.is_live[-1, first_step < history.snapshots].all())


def _has_own_row(graph: Graph, nodes: int) -> Array:
    assert graph.scaling
    has_row = np.zeros(nodes, bool)
    if graph.scaling.channels == graph.channels:
        has_row[: len(graph.ids)] = graph.whole.is_live.any(0)
    else:
        has_row[: len(graph.ids)] = graph.whole.features[:, :, : graph.scaling.channels].any((0, 2))
    return has_row
