"""Validation nodes made to look like the nodes that arrived after training, to calibrate confidence for those."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.extension import with_newcomers_placed
from spikeloom.graphs.features import with_blank_rows
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.provenance import Provenance
from spikeloom.graphs.source import Source
from spikeloom.graphs.splits import Split

_MAX_STAND_INS = 1_000


def stand_ins(provenance: Provenance, labels: Array, split: Split, newcomers: Array) -> tuple[Source, Array]:
    """Return a network's inputs in which some validation nodes are as new as the `newcomers`, and those nodes.

    They keep only as many events as the newcomers have on average, arrive as late, and get features as they did.
    """
    nodes = split.validation[:_MAX_STAND_INS]
    history = _as_young(provenance.history, nodes, newcomers)
    features = provenance.latest.features
    if provenance.recipe:
        features = with_newcomers_placed(provenance, features, history, nodes)
    if block := provenance.labels:
        features = features if provenance.recipe else with_blank_rows(features, len(history.events.ids))
        block.write(features, block.rows(history, labels, np.setdiff1d(split.known, nodes), nodes), nodes, history)
    return provenance.source(history.last(provenance.steps), features), nodes


def _as_young(history: EdgeHistory, nodes: Array, newcomers: Array) -> EdgeHistory:
    """Leave each of `nodes` the same share of its events, the latest, and none earlier than the newcomers' first."""
    events = history.events
    ends = np.stack([events.source, events.target], 1).ravel()  # in the order of time
    sizes = np.bincount(ends, minlength=len(events.ids))
    share = min(sizes[newcomers].mean() / max(sizes[nodes].mean(), 1), 1)
    places = np.flatnonzero(np.isin(ends, nodes))
    places = places[np.argsort(ends[places], kind="stable")]
    later = np.searchsorted(ends[places], ends[places], "right") - np.arange(len(places)) - 1
    is_kept = np.ones(len(events.step), bool)
    is_kept[places[later >= share * sizes[ends[places]]] // 2] = False
    step = events.step.copy()
    arrival = min(int(np.median(events.first_step[newcomers])), history.snapshots - 1)
    step[places // 2] = np.maximum(step[places // 2], arrival)
    rows = replace(events, source=events.source[is_kept], target=events.target[is_kept], step=step[is_kept])
    return EdgeHistory.of_rows(rows, history.values[is_kept], history.counts[is_kept])
