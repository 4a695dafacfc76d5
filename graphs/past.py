"""Choosing how many of a graph's last snapshots a network steps through."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from spikeloom.base.arrays import Array
from spikeloom.graphs.features import quantize_features
from spikeloom.graphs.history import EdgeHistory
from spikeloom.graphs.label_block import PLAIN, LabelBlock
from spikeloom.graphs.probe import KnownClasses, held_out_scores, is_worth_adding, left_out_errors

FEWEST_STEPS = 4
_MAX_PERIODS = 32
_MAX_CLASSES = 32
_MAX_OWN_CHANNELS = 256
_LOG_EVENTS_IN_A_UNIT = 3


class Past(NamedTuple):
    """The `steps` that a network takes. If they `count_alike`, the early ones may say as much as the last.

    It `is_cut_short` if the user has allowed fewer steps than seem to matter.
    """

    steps: int
    count_alike: bool = False
    is_cut_short: bool = False


def choose_past(history: EdgeHistory, known: KnownClasses, spread: Array, own_rows: Array) -> Past:
    """Go back to the earliest period that says something of the classes which the graph's last state does not.

    What a period says of a node is its number of events and its own features then, and the labels that spread to it
    along that period's edges. If the last state says nothing, the order of events may, so every snapshot is kept.

    Args:
        spread: The label block's rows for `known.probed`.
        own_rows: The user's features of those nodes, for all time or for each of some last snapshots.
    """
    truth, snapshots = known.labels[known.probed], history.snapshots
    block = LabelBlock(min(len(known.weights), _MAX_CLASSES), (PLAIN,), (1, 2))

    def events(period: EdgeHistory) -> Array:
        ends = period.events.source, period.events.target
        counts = np.sum([np.bincount(end, period.counts, len(known.labels))[known.probed] for end in ends], 0)
        return quantize_features(np.log1p(counts)[:, None] / _LOG_EVENTS_IN_A_UNIT)

    with threadpool_limits(1, "blas"):
        last_state = held_out_scores(np.hstack([own_rows[-1], spread, events(history)]), truth, known.weights)
        errors = left_out_errors(last_state, truth, known.weights)
        if not is_worth_adding(left_out_errors(last_state[:, :0], truth, known.weights), errors):
            return Past(snapshots, count_alike=True)
        earlier = snapshots - FEWEST_STEPS + 1
        for steps in np.array_split(np.arange(earlier), min(earlier, _MAX_PERIODS)):
            period = history.during(steps[0], steps[-1] + 1)
            rows = np.hstack([last_state, events(period), block.probed_rows(period, known)])
            if len(own_rows) > 1:
                then = max(steps[-1] - snapshots, -len(own_rows))
                rows = np.hstack([rows, own_rows[then, :, :_MAX_OWN_CHANNELS]])
            if is_worth_adding(errors, left_out_errors(rows, truth, known.weights)):
                return Past(min(snapshots - int(steps[0]) + 1, snapshots), count_alike=True)
    return Past(FEWEST_STEPS)
