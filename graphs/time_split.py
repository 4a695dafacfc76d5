"""A split by time: training reads the events before a cut, and the test nodes are those that come after it."""

from dataclasses import replace

import numpy as np

from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import UNLABELLED, Dataset
from spikeloom.graphs.snapshots import Timeline
from spikeloom.graphs.splits import Split, held_out


def cut_timeline(dataset: Dataset, timeline: Timeline, share: float) -> tuple[Timeline, int]:
    """Return the timeline, and how many of its snapshots hold about that share of the events.

    Snapshots that were only counted off get a boundary at the cut. Others keep theirs, and the nearest is the cut.
    """
    if len(timeline) < 2:
        raise InputError(f"{dataset.origin}: --split time needs times and two snapshots, and there is one")
    times = np.sort(dataset.time)
    wanted = share * len(times)
    past = 1 + int(np.abs(np.searchsorted(times, timeline.starts[1:]) - wanted).argmin())
    cut = times[min(round(wanted), len(times) - 1)].item()
    following = timeline.starts[past + 1] if past + 1 < len(timeline) else np.inf
    if timeline.spacing in ("events", "time") and timeline.starts[past - 1] < cut < following:
        timeline = replace(timeline, starts=(*timeline.starts[:past], cut, *timeline.starts[past + 1 :]))
    return timeline, past


def time_split(dataset: Dataset, timeline: Timeline, past: int, validation_share: float, seed: int) -> Split:
    """Split the labelled nodes by the time of their first event. `validation_share` is of the earlier nodes."""
    is_past = timeline.assign(dataset.time) < past
    is_earlier = np.zeros(len(dataset.ids), bool)
    has_event = np.zeros(len(dataset.ids), bool)
    for end in dataset.source, dataset.target:
        is_earlier[end[is_past]] = True
        has_event[end] = True
    is_labelled = dataset.labels != UNLABELLED
    earlier = np.flatnonzero(is_labelled & is_earlier)
    later = np.flatnonzero(is_labelled & has_event & ~is_earlier)
    validation = held_out(earlier, dataset.labels, validation_share, seed)
    cut = f"{dataset.origin}: --split time cuts at {timeline.names()[past]}"
    if not len(later):
        raise InputError(f"{cut}, and no labelled node has its first event after that; lower --train-ratio")
    if len(np.unique(dataset.labels[earlier])) < 2 or not len(validation):
        raise InputError(f"{cut}, and too few nodes of two classes are labelled before that; raise --train-ratio")
    shuffle = np.random.default_rng(seed).permutation
    return Split(shuffle(np.setdiff1d(earlier, validation)), shuffle(validation), shuffle(later))
