"""Adding events and nodes that arrived after training to a stored graph and its features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Dataset, NodeFeatures
from spikeloom.graphs.diffusion import anchor_features
from spikeloom.graphs.features import FeatureScaling, quantize_features, with_blank_rows
from spikeloom.graphs.readers.table import counted, examples, listed, positions
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.sparse_features import scale_sparse
from spikeloom.graphs.store import TemporalGraph, require_graph_memory


@dataclass(frozen=True)
class Extended:
    """`nodes` gives the position of each of the dataset's nodes. `later_events` came after the last trained time.

    `warnings` name the features that were given and not used.
    """

    graph: TemporalGraph
    features: Any
    nodes: Array
    later_events: int
    warnings: tuple[str, ...] = ()


def extend(
    graph: TemporalGraph,
    features: Any,
    is_live: Array,
    scaling: FeatureScaling | None,
    timeline: Timeline,
    dataset: Dataset,
    fading: Sequence[float],
) -> Extended:
    """Known nodes keep their features. Later events, and events with no time, join the last snapshot.

    `is_live` says which rows of the features are not zero. The features are copied only if they change.
    """
    nodes = positions(graph.ids, dataset.ids)
    is_new = nodes < 0
    nodes[is_new] = len(graph.ids) + np.arange(is_new.sum())
    ids = graph.ids + tuple(dataset.ids[node] for node in np.flatnonzero(is_new))
    require_graph_memory(len(ids), max(len(graph.source), len(dataset.source)))
    steps, later = _steps(timeline, dataset)
    events = (graph.source, nodes[dataset.source]), (graph.target, nodes[dataset.target]), (graph.step, steps)
    merged = graph.with_events(ids, *(np.concatenate(both) for both in events))

    if scaling is None:
        return Extended(merged, _anchored(merged, features, is_live, fading), nodes, later)
    if is_new.any() and not dataset.features:
        raise InputError(
            f"{dataset.origin}: the run was trained on your own features, and {is_new.sum():,} nodes are new "
            f"({examples(ids[len(graph.ids) :])}); give theirs with --features FILE"
        )
    if not dataset.features:
        return Extended(merged, features, nodes, later)
    if scipy.sparse.issparse(features):
        given = scale_sparse(scaling, _in_trained_order(dataset.features, scaling, 1))[0]
        rows = np.arange(len(ids))
        is_blank = np.append(np.diff(features.indptr), np.zeros(is_new.sum()))[nodes] == 0
        rows[nodes[is_blank]] = len(graph.ids) + np.flatnonzero(is_blank)
        extended = scipy.sparse.vstack([features, given], "csr")[rows]
    else:
        own = _in_trained_order(dataset.features, scaling, len(features), timeline.joined).dense().last(len(features))
        is_blank = own.known & ~np.append(is_live.any(0), np.zeros(is_new.sum(), bool))[nodes]
        extended = with_blank_rows(features, len(ids)) if is_new.any() or is_blank.any() else features
        if is_blank.any():
            for step in range(len(features)):
                values = own.take(min(step, own.shape[0] - 1), np.flatnonzero(is_blank))
                extended[step, nodes[is_blank]] = quantize_features(scaling.standardise(values, step))
    kept = [dataset.ids[node] for node in np.flatnonzero(dataset.features.known & ~is_blank)]
    return Extended(merged, extended, nodes, later, tuple(_unused_features(dataset.features, scaling, kept)))


def _unused_features(given: NodeFeatures, scaling: FeatureScaling, kept: list[str]) -> Iterator[str]:
    if kept:
        yield (
            f"{given.origin}: the rows of {counted(len(kept), 'known node')} are not used ({examples(kept)}); "
            "known nodes keep the features that they were trained with"
        )
    trained = {name.casefold() for name in scaling.names}
    extra = [repr(name) for name in given.names if name.casefold() not in trained]
    if trained and extra:
        yield f"{given.origin}: not used, as the run was not trained on them: {listed(extra)}"


def _anchored(graph: TemporalGraph, features: Any, is_live: Array, fading: Sequence[float]) -> Any:
    nodes, steps = is_live.shape[1], np.arange(len(is_live))[:, None]
    if nodes == len(graph.ids) and (is_live | (graph.first_step > steps)).all():
        return features
    if scipy.sparse.issparse(features):
        return scipy.sparse.csr_matrix(_anchored(graph, features.toarray()[None], is_live, fading)[0])
    extended = with_blank_rows(features, len(graph.ids))
    anchor_features(graph, extended, fading)
    return extended


def _steps(timeline: Timeline, dataset: Dataset) -> tuple[Array, int]:
    if "none" in (timeline.kind, dataset.time_kind):
        return np.full(len(dataset.source), len(timeline) - 1), len(dataset.source) * (timeline.kind != "none")
    if timeline.kind != dataset.time_kind:
        raise InputError(
            f"{dataset.origin}: its times are {dataset.time_kind}s, but the run was trained on {timeline.kind}s"
        )
    return timeline.assign(dataset.time), timeline.count_later(dataset.time)


def _in_trained_order(features: NodeFeatures, scaling: FeatureScaling, snapshots: int, joined: int = 0) -> NodeFeatures:
    if scaling.names and features.names and scaling.names != features.names:
        places = {name.casefold(): place for place, name in enumerate(features.names)}
        if missing := [name for name in scaling.names if name.casefold() not in places]:
            raise InputError(f"{features.origin}: lacks columns that the run was trained on: {examples(missing)}")
        order = [places[name.casefold()] for name in scaling.names]
        features = replace(features, values=features.values[:, :, order])  # only dense tables have names
    steps, _, dimensions = features.shape
    if dimensions != scaling.offset.shape[-1] or steps not in (1, snapshots, snapshots + joined):
        raise InputError(
            f"{features.origin}: has {dimensions} dimensions for {steps} steps, but the run was trained on "
            f"{scaling.offset.shape[-1]} for {snapshots}"
        )
    return features
